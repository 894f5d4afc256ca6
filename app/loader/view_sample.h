// A step's views on the host, to look at.
#pragma once

#include <cstdint>
#include <vector>

#include "app/loader/batch_loader.h"

namespace simclr {

struct ViewSample {
  // With the views of another group after its own, each in the corner of a square of this size.
  ViewSample followed_by(const ViewSample& other) const;

  ViewFormat format;
  int images = 0;
  int views = 0;  // per image
  int channels = 3;
  bool rgb = true;
  std::vector<float> pixels;  // [view, image, size, size, channels], as the network gets them
  std::vector<float> angles;  // [view, image], in degrees counter-clockwise; none without --rotate
  std::vector<int64_t> indices;
  std::vector<ReadWarning> read_warnings;
};

// One view group of the first step. Throws InputError for damaged data.
ViewSample sample_views(Backend& backend, const Dataset& dataset, const BatchSource& source,
                        ViewFormat format, int group = 0);

// The first images, with the views of each below one another. Channels that are not RGB stand side
// by side in grey. A row has eight squares, or as many as one image needs.
struct ContactSheet {
  explicit ContactSheet(const ViewSample& sample);

  // How many it shows of this data.
  static int most_images(const Dataset& dataset);

  int height;
  int width;
  std::vector<uint8_t> pixels;  // [height, width, 3]
};

}  // namespace simclr
