// How an image's views differ from each other.
#pragma once

#include "app/cli/option_set.h"
#include "app/loader/augmentation.h"

namespace simclr {

struct ViewOptions {
  void declare(OptionSet& options);
  // Two global views of this size, of which the first is `augment`, and then any local crops.
  std::vector<ViewGroup> groups(int size, const AugmentConfig& augment) const;

  double second_blur_probability = 1;  // or the first view's, if that is lower
  double solarize_probability = 0;
  int local_crops = 0;
  int local_size = 0;
  double local_min_scale = 0.05;
  double local_max_scale = 0.4;
};

}  // namespace simclr
