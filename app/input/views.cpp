#include "app/input/views.h"

#include <algorithm>

namespace simclr {
namespace {

constexpr double kWidestRatio = 4.0 / 3.0;

int rounded(double value) { return static_cast<int>(std::lrint(value)); }

ViewDraw centred(int height, int width, int crop_height, int crop_width) {
  return {.top = (height - crop_height) / 2,
          .left = (width - crop_width) / 2,
          .height = crop_height,
          .width = crop_width};
}

ViewDraw random_crop(double min_scale, RandomStream& random, int height, int width) {
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = random.uniform(min_scale, 1) * height * width;
    const double ratio = std::pow(kWidestRatio, random.uniform(-1, 1));
    ViewDraw draw{.height = rounded(std::sqrt(area / ratio)),
                  .width = rounded(std::sqrt(area * ratio))};
    if (draw.height < 1 || draw.height > height || draw.width < 1 || draw.width > width) continue;
    draw.top = static_cast<int>(random.below(height - draw.height + 1));
    draw.left = static_cast<int>(random.below(width - draw.width + 1));
    return draw;
  }
  return centred(height, width, std::min(height, rounded(width * kWidestRatio)),
                 std::min(width, rounded(height * kWidestRatio)));
}

}  // namespace

Augment ViewFormat::operation(const Tensor& images, std::span<const ViewDraw> draws,
                              const Tensor& views) const {
  Augment op{.images = images, .draws = draws, .blur_size = blur_size(), .views = views};
  std::copy(mean.begin(), mean.end(), op.mean.begin());
  std::copy(deviation.begin(), deviation.end(), op.deviation.begin());
  return op;
}

// Every choice is drawn whether or not it is used, so one probability never shifts another's draw.
ViewDraw random_view(const ViewRecipe& recipe, RandomStream random, int height, int width) {
  ViewDraw draw = random_crop(recipe.crop_min_scale, random, height, width);
  draw.flip = random.chance(recipe.flip_probability);
  draw.vertical_flip = random.chance(recipe.vertical_flip_probability);

  draw.jitter = random.chance(recipe.jitter_probability) && recipe.jitter_strength > 0;
  const double spread = 0.8 * recipe.jitter_strength;
  for (float* factor : {&draw.brightness, &draw.contrast, &draw.saturation}) {
    *factor = static_cast<float>(random.uniform(std::max(0.0, 1 - spread), 1 + spread));
  }
  draw.hue = static_cast<float>(0.2 * recipe.jitter_strength * random.uniform(-1, 1));
  for (int i = kJitterSteps - 1; i > 0; --i)
    std::swap(draw.order[i], draw.order[random.below(i + 1)]);

  draw.gray = random.chance(recipe.gray_probability);
  const auto sigma = static_cast<float>(random.uniform(0.1, 2));
  draw.blur_sigma = random.chance(recipe.blur_probability) ? sigma : 0;
  return draw;
}

ViewDraw centre_view(int height, int width) {
  const int side = std::min(height, width);
  return centred(height, width, side, side);
}

}  // namespace simclr
