#include "app/loader/batch_loader.h"

#include "app/loader/read_warning_log.h"

namespace simclr {

BatchLoader::BatchLoader(Memory& memory, const Dataset& dataset, BatchSource source)
    : backend_(memory.backend()),
      dataset_(dataset),
      source_(std::move(source)),
      filler_(dataset, source_.views, source_.random ? Resize::kCrop : source_.resize) {
  const ImageFormat& format = filler_.slot_format();
  const Shape shape{source_.most_images * filler_.slots_per_image(), format.height, format.width,
                    format.channels};
  const DType type = format.bits == 8 ? DType::kU8 : DType::kU16;
  const int views = source_.most_images * filler_.views_per_image();
  for (Slot& slot : host_) {
    slot.images = {memory.pinned<std::byte>(shape.n * format.bytes()).data(), type, shape};
    slot.params = memory.pinned<AugmentParams>(views);
    if (source_.with_labels) slot.labels = memory.pinned<int32_t>(source_.most_images);
  }
  for (Slot& slot : device_) {
    slot.images = memory.tensor(Use::kInput, shape, type);
    slot.params = memory.array<AugmentParams>(Use::kInput, views);
    if (source_.with_labels) slot.labels = memory.array<int32_t>(Use::kInput, source_.most_images);
  }
  for (const ViewGroup& group : source_.views) {
    const Shape made{source_.most_images * group.count(), group.size, group.size,
                     view_channels(format.channels)};
    backend_.prepare(Augment{.images = {.shape = shape},
                             .kind = kind_of(source_.views, format.channels),
                             .views = {.shape = made}});
  }
}

void BatchLoader::start(int64_t first_step, int64_t end_step) {
  prefetcher_.emplace(kHostSlots, first_step, end_step,
                      [this](int64_t step, int slot) { fill(step, host_[slot]); });
}

void BatchLoader::fill(int64_t step, Slot& slot) {
  slot.indices = source_.images(step);
  slot.images.shape.n = static_cast<int>(slot.indices.size()) * filler_.slots_per_image();
  const SlotFiller::Random random =
      source_.random ? std::bind_front(source_.random, step) : SlotFiller::Random();
  // This thread is one of the readers, and stands for them all.
  slot.read_time = time_reading([&] {
    slot.read_warnings = filler_.fill(slot.indices, random, slot.images.bytes(), slot.params);
  });
  for (size_t i = 0; source_.with_labels && i < slot.indices.size(); ++i) {
    const int64_t image = slot.indices[i];
    slot.labels[i] =
        is_replaced(slot.read_warnings, image) ? kNoLabel : dataset_.labels().values[image];
  }
}

Batch BatchLoader::device_batch(int slot, int images) const {
  const Slot& device = device_[slot];
  Batch batch{
      .images = device.images, .slot = slot, .kind = kind_of(source_.views, device.images.shape.c)};
  batch.images.shape.n = images * filler_.slots_per_image();
  std::span<const AugmentParams> rest = device.params;
  for (const ViewGroup& group : source_.views) {
    batch.params.push_back(rest.first(int64_t{images} * group.count()));
    rest = rest.subspan(batch.params.back().size());
  }
  if (source_.with_labels) batch.labels = device.labels.first(images);
  return batch;
}

Batch BatchLoader::next() {
  const Slot& host = host_[prefetcher_->take()];
  const size_t images = host.indices.size();
  Batch batch = device_batch(next_slot_, static_cast<int>(images));
  const Slot& device = device_[next_slot_];
  next_slot_ = (next_slot_ + 1) % kDeviceSlots;

  const auto upload = [&](auto to, auto from, size_t count) {
    backend_.start_upload(std::as_writable_bytes(to.first(count)),
                          std::as_bytes(from.first(count)));
  };
  backend_.start_upload(batch.images.bytes(), host.images.bytes());
  upload(device.params, host.params, images * filler_.views_per_image());
  if (source_.with_labels) upload(device.labels, host.labels, images);
  batch.indices = host.indices;
  batch.read_warnings = host.read_warnings;
  batch.read_time = host.read_time;
  return batch;
}

}  // namespace simclr
