#include "app/loader/view_options.h"

#include <algorithm>

namespace simclr {

void ViewOptions::declare(OptionSet& options) {
  options.number("second-blur-prob", second_blur_probability, kProbability,
                 "Upper limit on --blur-prob for an image's second view");
  options.number("solarize-prob", solarize_probability, kProbability,
                 "Probability of solarising an image's second view, which inverts the values from "
                 "0.5 up");
  options.number("local-crops", local_crops, at_least(0, kMostLocalViews),
                 "Number of small views of each image beside the two large ones (multi-crop), for "
                 "dino, simclr and dcl");
  options
      .number("local-size", local_size, at_least(1, kLargestView),
              "Side length in pixels of the local crops")
      .by_default("3/7 of --image-size, as 96 is of 224");
  options.number("local-min-scale", local_min_scale, above(0, 1),
                 "Smallest fraction of the image area that a local crop may cover");
  options.number("local-max-scale", local_max_scale, above(0, 1),
                 "Largest fraction of the image area that a local crop may cover");
}

std::vector<ViewGroup> ViewOptions::groups(int size, const AugmentConfig& augment) const {
  constexpr double kMostLocalBlur = 0.5;
  AugmentConfig second = augment;
  second.blur_probability = std::min(augment.blur_probability, second_blur_probability);
  second.solarize_probability = solarize_probability;
  std::vector<ViewGroup> all{{size, {augment, second}}};
  if (local_crops == 0) return all;

  AugmentConfig local = augment;
  local.crop_min_scale = local_min_scale;
  local.crop_max_scale = local_max_scale;
  local.blur_probability = std::min(augment.blur_probability, kMostLocalBlur);
  all.push_back({local_size, std::vector(local_crops, local)});
  return all;
}

}  // namespace simclr
