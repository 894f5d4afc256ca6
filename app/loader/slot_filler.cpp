#include "app/loader/slot_filler.h"

#include <algorithm>

#include "io/image/resize.h"

namespace simclr {
namespace {

// Beyond this, uploading an image costs more than resizing its crops here.
bool is_moderate(const ImageFormat& format, int view_size) {
  const int64_t side = std::max(512, 2 * view_size);
  return !format.mixed_sizes() && int64_t{format.height} * format.width <= side * side;
}

}  // namespace

SlotFiller::SlotFiller(const Dataset& dataset, int view_size, int views_per_image)
    : reader_(dataset),
      view_size_(view_size),
      views_per_image_(views_per_image),
      whole_images_(is_moderate(dataset.format(), view_size) && !dataset.sizes_may_vary()),
      slot_(dataset.format()) {
  if (whole_images_) return;
  // Every crop of files of one size fits, so that they give the views of their packed copy.
  if (!is_moderate(slot_, view_size)) slot_.height = slot_.width = 0;
  slot_.height = std::max(slot_.height, view_size);
  slot_.width = std::max(slot_.width, view_size);
}

std::vector<ReadWarning> SlotFiller::fill(std::span<const int64_t> indices,
                                          const SampleParams& sample_params,
                                          std::span<std::byte> slots,
                                          std::span<AugmentParams> params) {
  const auto slot = [&](int64_t number) {
    return slots.subspan(number * slot_.bytes(), slot_.bytes());
  };
  return reader_.read(indices, [&](int64_t position, int64_t /*used*/, const Image& image) {
    if (whole_images_) std::copy(image.pixels.begin(), image.pixels.end(), slot(position).begin());
    for (int view = 0; view < views_per_image_; ++view) {
      const int64_t number = position * views_per_image_ + view;
      params[number] =
          sample_params(indices[position], view, image.format.height, image.format.width);
      params[number].image = static_cast<int32_t>(whole_images_ ? position : number);
      if (!whole_images_) crop_into_slot(image, params[number], slot(number));
    }
  });
}

// The back end resizes whichever axis is not resized here.
void SlotFiller::crop_into_slot(const Image& image, AugmentParams& aug,
                                std::span<std::byte> slot) const {
  const ImageFormat kept{aug.height <= slot_.height ? aug.height : view_size_,
                         aug.width <= slot_.width ? aug.width : view_size_, slot_.bits};
  resize_crop(image, {aug.top, aug.left, aug.height, aug.width}, kept, slot_.width, slot);
  aug.top = aug.left = 0;
  aug.height = kept.height;
  aug.width = kept.width;
}

}  // namespace simclr
