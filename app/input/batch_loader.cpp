#include "app/input/batch_loader.h"

namespace simclr {

BatchLoader::BatchLoader(Memory& memory, const Dataset& dataset, BatchSource source)
    : backend_(memory.backend()),
      source_(std::move(source)),
      filler_(dataset, source_.format.size, source_.views_an_image) {
  const ImageFormat& format = filler_.slot_format();
  const Shape shape{source_.most_images * filler_.slots_an_image(), format.height, format.width, 3};
  const DType type = format.bits == 8 ? DType::kU8 : DType::kU16;
  const int views = source_.most_images * source_.views_an_image;
  for (Slot& slot : host_) {
    slot.images = {memory.pinned<std::byte>(shape.n * format.bytes()).data(), type, shape};
    slot.draws = memory.pinned<ViewDraw>(views);
  }
  for (Slot& slot : device_) {
    slot.images = memory.tensor(Use::kInput, shape, type);
    slot.draws = memory.array<ViewDraw>(Use::kInput, views);
  }
  backend_.prepare_views(shape, {views, source_.format.size, source_.format.size, kViewChannels});
}

void BatchLoader::start(int64_t first_step, int64_t end_step) {
  prefetcher_.emplace(kHostSlots, first_step, end_step,
                      [this](int64_t step, int slot) { fill(step, host_[slot]); });
}

void BatchLoader::fill(int64_t step, Slot& slot) {
  slot.indices = source_.images(step);
  slot.images.shape.n = static_cast<int>(slot.indices.size()) * filler_.slots_an_image();
  // This thread is one of the readers, and stands for them all.
  slot.read_time = time_reading([&] {
    slot.incidents = filler_.fill(slot.indices, std::bind_front(source_.draw, step),
                                  slot.images.bytes(), slot.draws);
  });
}

Batch BatchLoader::next() {
  const Slot& host = host_[prefetcher_->take()];
  const int slot = next_slot_;
  next_slot_ = (slot + 1) % kDeviceSlots;
  const Tensor images = device_[slot].images.reshaped(host.images.shape);
  const std::span<ViewDraw> draws =
      device_[slot].draws.first(host.indices.size() * source_.views_an_image);
  backend_.start_upload(images.bytes(), host.images.bytes());
  backend_.start_upload(std::as_writable_bytes(draws),
                        std::as_bytes(host.draws.first(draws.size())));
  return {images, draws, host.indices, slot, host.incidents, host.read_time};
}

}  // namespace simclr
