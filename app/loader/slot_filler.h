// Fills the host's buffers for one step with images and the draws of their views.
//
// Images of one moderate size go whole, one a slot. Files, whose sizes are known only once they are
// read, and large images get a slot a view, which holds the view's crop of the full image: as it is
// if it fits, and otherwise resized to the view's size.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "io/dataset/parallel_reader.h"
#include "kernels/math/augment_params.h"

namespace simclr {

class SlotFiller {
 public:
  // On any of the reader's threads.
  using SampleParams = std::function<AugmentParams(int64_t image, int view, int height, int width)>;

  SlotFiller(const Dataset& dataset, int view_size, int views_per_image);

  const ImageFormat& slot_format() const { return slot_; }
  int slots_per_image() const { return whole_images_ ? 1 : views_per_image_; }

  std::vector<ReadWarning> fill(std::span<const int64_t> indices, const SampleParams& sample_params,
                                std::span<std::byte> slots, std::span<AugmentParams> params);

 private:
  void crop_into_slot(const Image& image, AugmentParams& aug, std::span<std::byte> slot) const;

  ParallelReader reader_;
  int view_size_;
  int views_per_image_;
  bool whole_images_;
  ImageFormat slot_;
};

}  // namespace simclr
