#include "app/loader/augmentation.h"

#include <algorithm>

namespace simclr {
namespace {

constexpr double kWidestRatio = 4.0 / 3.0;

int rounded(double value) { return static_cast<int>(std::lrint(value)); }

AugmentParams centred(int height, int width, int crop_height, int crop_width) {
  return {.top = (height - crop_height) / 2,
          .left = (width - crop_width) / 2,
          .height = crop_height,
          .width = crop_width};
}

AugmentParams random_crop(double min_scale, RandomStream& random, int height, int width) {
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = random.uniform(min_scale, 1) * height * width;
    const double ratio = std::pow(kWidestRatio, random.uniform(-1, 1));
    AugmentParams params{.height = rounded(std::sqrt(area / ratio)),
                         .width = rounded(std::sqrt(area * ratio))};
    if (params.height < 1 || params.height > height || params.width < 1 || params.width > width)
      continue;
    params.top = static_cast<int>(random.below(height - params.height + 1));
    params.left = static_cast<int>(random.below(width - params.width + 1));
    return params;
  }
  return centred(height, width, std::min(height, rounded(width * kWidestRatio)),
                 std::min(width, rounded(height * kWidestRatio)));
}

}  // namespace

Augment ViewFormat::operation(const Tensor& images, std::span<const AugmentParams> params,
                              const Tensor& views) const {
  // The blur's kernel is odd, and near a tenth of the side.
  Augment op{images, params, views.shape.h / 10 | 1};
  op.views = views;
  std::copy(mean.begin(), mean.end(), op.mean.begin());
  std::copy(stddev.begin(), stddev.end(), op.stddev.begin());
  return op;
}

// Every parameter is sampled whether or not it is used, so that changing one probability does not
// shift the others' random numbers.
AugmentParams sample_augment_params(const AugmentConfig& config, RandomStream random, int height,
                                    int width) {
  AugmentParams params = random_crop(config.crop_min_scale, random, height, width);
  params.flip = random.chance(config.flip_probability);
  params.vertical_flip = random.chance(config.vertical_flip_probability);

  params.jitter = random.chance(config.jitter_probability) && config.jitter_strength > 0;
  const double spread = 0.8 * config.jitter_strength;
  for (float* factor : {&params.brightness, &params.contrast, &params.saturation}) {
    *factor = static_cast<float>(random.uniform(std::max(0.0, 1 - spread), 1 + spread));
  }
  params.hue = static_cast<float>(0.2 * config.jitter_strength * random.uniform(-1, 1));
  for (int i = kJitterSteps - 1; i > 0; --i)
    std::swap(params.order[i], params.order[random.below(i + 1)]);

  params.gray = random.chance(config.gray_probability);
  const auto sigma = static_cast<float>(random.uniform(0.1, 2));
  params.blur_sigma = random.chance(config.blur_probability) ? sigma : 0;
  return params;
}

AugmentParams center_crop_params(int height, int width) {
  const int side = std::min(height, width);
  return centred(height, width, side, side);
}

}  // namespace simclr
