// Fills the host's buffers for one step with images and their augmentation parameters.
//
// Images of one moderate size go whole, one per slot. Files, whose sizes are known only once they
// are read, and large images get a slot per view, which holds the view's crop of the full image: as
// it is if it fits, and otherwise resized to the view's size. Of a JPEG, only the rectangle around
// the crops is decoded, and at a reduced scale if every view allows it.
// Images that need black margins to be square get a slot per view too, and are padded here.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "app/loader/augmentation.h"
#include "io/dataset/parallel_reader.h"

namespace simclr {

class SlotFiller {
 public:
  // On any of the reader's threads. Views are numbered through all groups.
  using Random = std::function<RandomStream(int64_t image, int view)>;

  // `resize` is for views that are not random.
  SlotFiller(const Dataset& dataset, std::vector<ViewGroup> groups, Resize resize = Resize::kCrop);

  const ImageFormat& slot_format() const { return slot_; }
  int views_per_image() const { return views_per_image_; }
  int slots_per_image() const { return whole_images_ ? 1 : views_per_image_; }

  // `params` come group by group, and within a group image by image. Without `random`, every view
  // is of the whole image.
  std::vector<ReadWarning> fill(std::span<const int64_t> indices, const Random& random,
                                std::span<std::byte> slots, std::span<AugmentParams> params);

 private:
  void crop_into_slot(const Image& image, int view_size, AugmentParams& crop,
                      std::span<std::byte> slot) const;
  void pad_into_slot(const Image& image, int view_size, AugmentParams& crop,
                     std::span<std::byte> slot) const;

  ParallelReader reader_;
  std::vector<ViewGroup> groups_;
  Resize resize_;
  int views_per_image_ = 0;
  bool whole_images_ = false;
  bool reduces_ = true;
  ImageFormat slot_;
};

}  // namespace simclr
