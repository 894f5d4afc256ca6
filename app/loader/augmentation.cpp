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

AugmentParams random_crop(const AugmentConfig& config, RandomStream& random, int height,
                          int width) {
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area =
        random.uniform(config.crop_min_scale, config.crop_max_scale) * height * width;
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

Rotation random_rotation(Rotate rotate, double turns) {
  constexpr Rotation kQuarters[] = {{1, 0}, {0, 1}, {-1, 0}, {0, -1}};
  if (rotate == Rotate::kNone) return {};
  if (rotate == Rotate::kQuarter) return kQuarters[static_cast<int>(4 * turns)];
  const double angle = 2 * std::numbers::pi * turns;
  return {static_cast<float>(std::cos(angle)), static_cast<float>(std::sin(angle))};
}

}  // namespace

Augment ViewFormat::operation(const Tensor& images, AugmentKind kind,
                              std::span<const AugmentParams> params, const Tensor& views) const {
  // The blur's kernel is odd, and near a tenth of the side.
  Augment op{images, params, kind, views.shape.h / 10 | 1};
  op.views = views;
  for (int c = 0; c < images.shape.c; ++c) {
    op.mean[c] = static_cast<float>(mean[c]);
    op.stddev[c] = static_cast<float>(stddev[c]);
  }
  return op;
}

// Every parameter is sampled whether or not it is used, so that changing one probability does not
// shift the others' random numbers.
AugmentParams sample_augment_params(const AugmentConfig& config, RandomStream random, int height,
                                    int width) {
  AugmentParams params = random_crop(config, random, height, width);
  params.key = random.key();
  params.flip = random.chance(config.flip_probability);
  params.vertical_flip = random.chance(config.vertical_flip_probability);

  params.jitter = random.chance(config.jitter_probability) && config.jitter_strength > 0;
  const auto factor = [&](double share = 1) {
    const double spread = 0.8 * config.jitter_strength * share;
    return static_cast<float>(random.uniform(std::max(0.0, 1 - spread), 1 + spread));
  };
  params.brightness = factor();
  params.contrast = factor();
  params.saturation = factor(config.saturation_share);
  params.hue = static_cast<float>(0.2 * config.jitter_strength * random.uniform(-1, 1));
  for (int i = kJitterSteps - 1; i > 0; --i)
    std::swap(params.order[i], params.order[random.below(i + 1)]);

  params.gray = random.chance(config.gray_probability);
  const auto sigma = static_cast<float>(random.uniform(0.1, 2));
  params.blur_sigma = random.chance(config.blur_probability) ? sigma : 0;

  // The rest come last, so they can be left out.
  if (config.rotate == Rotate::kNone && config.jitters_colours() &&
      config.solarize_probability == 0)
    return params;
  params.rotation = random_rotation(config.rotate, random.uniform());
  for (int c = 0; !config.jitters_colours() && c < kMaxChannels; ++c) {
    const ChannelJitter drawn = config.jitter_channels == JitterChannels::kShared
                                    ? ChannelJitter{params.brightness, params.contrast}
                                    : ChannelJitter{factor(), factor()};
    if (params.jitter) params.channels[c] = drawn;
  }
  params.solarize = random.chance(config.solarize_probability);
  return params;
}

AugmentParams whole_image_params(Resize how, int height, int width) {
  if (how != Resize::kCrop) return {.height = height, .width = width};
  const int side = std::min(height, width);
  return centred(height, width, side, side);
}

AugmentKind kind_of(std::span<const ViewGroup> groups, int channels) {
  AugmentKind kind{.rgb = channels == 3};
  for (const ViewGroup& group : groups) {
    for (const AugmentConfig& view : group.views) {
      kind.rgb &= view.jitters_colours();
      kind.rotates |= view.rotate != Rotate::kNone;
    }
  }
  return kind;
}

}  // namespace simclr
