#include "app/loader/batch_loader.h"

namespace simclr {

BatchLoader::BatchLoader(Memory& memory, const Dataset& dataset, BatchSource source)
    : backend_(memory.backend()),
      source_(std::move(source)),
      filler_(dataset, source_.format.size, source_.views_per_image) {
  const ImageFormat& format = filler_.slot_format();
  const Shape shape{source_.most_images * filler_.slots_per_image(), format.height, format.width,
                    3};
  const DType type = format.bits == 8 ? DType::kU8 : DType::kU16;
  const int views = source_.most_images * source_.views_per_image;
  for (Slot& slot : host_) {
    slot.images = {memory.pinned<std::byte>(shape.n * format.bytes()).data(), type, shape};
    slot.params = memory.pinned<AugmentParams>(views);
  }
  for (Slot& slot : device_) {
    slot.images = memory.tensor(Use::kInput, shape, type);
    slot.params = memory.array<AugmentParams>(Use::kInput, views);
  }
  backend_.prepare(Augment{
      .images = {.shape = shape},
      .views = {.shape = {views, source_.format.size, source_.format.size, kViewChannels}}});
}

void BatchLoader::start(int64_t first_step, int64_t end_step) {
  prefetcher_.emplace(kHostSlots, first_step, end_step,
                      [this](int64_t step, int slot) { fill(step, host_[slot]); });
}

void BatchLoader::fill(int64_t step, Slot& slot) {
  slot.indices = source_.images(step);
  slot.images.shape.n = static_cast<int>(slot.indices.size()) * filler_.slots_per_image();
  // This thread is one of the readers, and stands for them all.
  slot.read_time = time_reading([&] {
    slot.read_warnings = filler_.fill(slot.indices, std::bind_front(source_.sample_params, step),
                                      slot.images.bytes(), slot.params);
  });
}

Batch BatchLoader::next() {
  const Slot& host = host_[prefetcher_->take()];
  const int slot = next_slot_;
  next_slot_ = (slot + 1) % kDeviceSlots;
  const Tensor images = device_[slot].images.reshaped(host.images.shape);
  const std::span<AugmentParams> params =
      device_[slot].params.first(host.indices.size() * source_.views_per_image);
  backend_.start_upload(images.bytes(), host.images.bytes());
  backend_.start_upload(std::as_writable_bytes(params),
                        std::as_bytes(host.params.first(params.size())));
  return {images, params, host.indices, slot, host.read_warnings, host.read_time};
}

}  // namespace simclr
