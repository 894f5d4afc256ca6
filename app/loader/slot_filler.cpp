#include "app/loader/slot_filler.h"

#include <algorithm>
#include <limits>

#include "io/image/resize.h"

namespace simclr {
namespace {

// Beyond this, uploading an image costs more than resizing its crops here.
bool is_moderate(const ImageFormat& format, int view_size) {
  const int64_t side = std::max(512, 2 * view_size);
  return !format.mixed_sizes() && int64_t{format.height} * format.width <= side * side;
}

// By how much an image's sides can be divided before this crop has fewer pixels than its view.
int most_reduction(const AugmentParams& crop, int view_size) {
  return std::max(std::min(crop.height, crop.width) / view_size, 1);
}

}  // namespace

SlotFiller::SlotFiller(const Dataset& dataset, std::vector<ViewGroup> groups, Resize resize)
    : reader_(dataset), groups_(std::move(groups)), resize_(resize), slot_(dataset.format()) {
  int view_size = 0;
  for (const ViewGroup& group : groups_) {
    views_per_image_ += group.count();
    view_size = std::max(view_size, group.size);
    reduces_ &= std::ranges::all_of(group.views, &AugmentConfig::reduce_jpegs);
  }
  const bool pads = resize == Resize::kPad && slot_.height != slot_.width;
  if (pads) slot_.height = slot_.width = std::max(slot_.height, slot_.width);
  whole_images_ = is_moderate(slot_, view_size) && !dataset.sizes_may_vary() && !pads;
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
  // Calls `visit` with the number, size and parameters of each view of one image.
  const auto for_views = [&](int64_t position, int height, int width, auto visit) {
    int first_view = 0;
    for (const ViewGroup& group : groups_) {
      for (int view = 0; view < group.count(); ++view) {
        visit(first_view * std::ssize(indices) + position * group.count() + view, group.size,
              random ? sample_augment_params(group.views[view],
                                             random(indices[position], first_view + view), height,
                                             width)
                     : whole_image_params(resize_, height, width));
      }
      first_view += group.count();
    }
  };
  const auto use = [&](int64_t position, int64_t /*used*/, const Image& image) {
    if (whole_images_) std::copy(image.pixels.begin(), image.pixels.end(), slot(position).begin());
    const ImageSize full =
        image.reduced_from.value_or(ImageSize{image.format.height, image.format.width});
    for_views(position, full.height, full.width, [&](int64_t number, int size, AugmentParams view) {
      view.image = static_cast<int32_t>(whole_images_ ? position : number);
      if (resize_ == Resize::kPad && full.height != full.width) {
        pad_into_slot(image, size, view, slot(number));
      } else if (!whole_images_) {
        crop_into_slot(image, size, view, slot(number));
      }
      params[number] = view;
    });
  };
  const auto around_crops = [&](int64_t position, int height, int width) {
    int top = height;
    int left = width;
    int bottom = 0;
    int right = 0;
    int reduction = reduces_ ? std::numeric_limits<int>::max() : 1;
    for_views(position, height, width, [&](int64_t, int size, const AugmentParams& view) {
      reduction = std::min(reduction, most_reduction(view, size));
      top = std::min(top, view.top);
      left = std::min(left, view.left);
      bottom = std::max(bottom, view.top + view.height);
      right = std::max(right, view.left + view.width);
    });
    return Need{{top, left, bottom - top, right - left}, reduction};
  };
  return reader_.read(indices, use, whole_images_ ? ParallelReader::Needed() : around_crops);
}

// The back end resizes whichever axis is not resized here.
void SlotFiller::crop_into_slot(const Image& image, int view_size, AugmentParams& crop,
                                std::span<std::byte> slot) const {
  Crop part{crop.top, crop.left, crop.height, crop.width};
  if (image.reduced_from) {
    part = rescaled(part, *image.reduced_from, {image.format.height, image.format.width});
  }
  const ImageFormat kept = slot_.with_size(part.height <= slot_.height ? part.height : view_size,
                                           part.width <= slot_.width ? part.width : view_size);
  resize_crop(image, part, kept, slot_.width, slot);
  crop.top = crop.left = 0;
  crop.height = kept.height;
  crop.width = kept.width;
}

void SlotFiller::pad_into_slot(const Image& image, int view_size, AugmentParams& crop,
                               std::span<std::byte> slot) const {
  const int side = std::max(image.format.height, image.format.width);
  crop.height = crop.width = side <= std::min(slot_.height, slot_.width) ? side : view_size;
  resize_whole(image, Resize::kPad, slot_.with_size(crop.height, crop.width), slot_.width, slot);
}

}  // namespace simclr
