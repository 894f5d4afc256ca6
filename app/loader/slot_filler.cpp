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

SlotFiller::SlotFiller(const Dataset& dataset, std::vector<ViewGroup> groups)
    : reader_(dataset), groups_(std::move(groups)), slot_(dataset.format()) {
  int view_size = 0;
  for (const ViewGroup& group : groups_) {
    views_per_image_ += group.count();
    view_size = std::max(view_size, group.size);
  }
  whole_images_ = is_moderate(slot_, view_size) && !dataset.sizes_may_vary();
  if (whole_images_) return;
  // Every crop of files of one size fits, so that they give the views of their packed copy.
  if (!is_moderate(slot_, view_size)) slot_.height = slot_.width = 0;
  slot_.height = std::max(slot_.height, view_size);
  slot_.width = std::max(slot_.width, view_size);
}

std::vector<ReadWarning> SlotFiller::fill(std::span<const int64_t> indices, const Random& random,
                                          std::span<std::byte> slots,
                                          std::span<AugmentParams> params) {
  const auto slot = [&](int64_t number) {
    return slots.subspan(number * slot_.bytes(), slot_.bytes());
  };
  return reader_.read(indices, [&](int64_t position, int64_t /*used*/, const Image& image) {
    if (whole_images_) std::copy(image.pixels.begin(), image.pixels.end(), slot(position).begin());
    const ImageFormat& own = image.format;
    int first_view = 0;
    for (const ViewGroup& group : groups_) {
      for (int view = 0; view < group.count(); ++view) {
        const int64_t number = first_view * std::ssize(indices) + position * group.count() + view;
        params[number] = random
                             ? sample_augment_params(group.views[view],
                                                     random(indices[position], first_view + view),
                                                     own.height, own.width)
                             : center_crop_params(own.height, own.width);
        params[number].image = static_cast<int32_t>(whole_images_ ? position : number);
        if (!whole_images_) crop_into_slot(image, group.size, params[number], slot(number));
      }
      first_view += group.count();
    }
  });
}

// The back end resizes whichever axis is not resized here.
void SlotFiller::crop_into_slot(const Image& image, int view_size, AugmentParams& crop,
                                std::span<std::byte> slot) const {
  const ImageFormat kept{crop.height <= slot_.height ? crop.height : view_size,
                         crop.width <= slot_.width ? crop.width : view_size, slot_.bits};
  resize_crop(image, {crop.top, crop.left, crop.height, crop.width}, kept, slot_.width, slot);
  crop.top = crop.left = 0;
  crop.height = kept.height;
  crop.width = kept.width;
}

}  // namespace simclr
