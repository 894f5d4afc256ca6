// A step's views on the host, to look at.
#pragma once

#include <cstdint>
#include <vector>

#include "app/loader/batch_loader.h"

namespace simclr {

struct ViewSample {
  ViewFormat format;
  int images = 0;
  int views = 0;              // per image
  std::vector<float> pixels;  // [view, image, size, size, 3], as the network gets them
  std::vector<int64_t> indices;
  std::vector<ReadWarning> read_warnings;
};

// One view group of the first step. Throws InputError for damaged data.
ViewSample sample_views(Backend& backend, const Dataset& dataset, const BatchSource& source,
                        ViewFormat format, int group = 0);

// The first 32 images, eight to a row, with the views of each below one another.
struct ContactSheet {
  explicit ContactSheet(const ViewSample& sample);

  int height;
  int width;
  std::vector<uint8_t> pixels;  // [height, width, 3]
};

inline constexpr int kContactSheetImages = 32;

}  // namespace simclr
