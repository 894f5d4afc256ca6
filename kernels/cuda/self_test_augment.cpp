// The self-test of augmentation.
#include <algorithm>
#include <cmath>

#include "kernels/cuda/self_test.h"

namespace simclr::cuda {
namespace {

// No GPU has the shared memory for a whole view of this size.
constexpr int kTiledSize = 140;

// Some crops are larger than a view of 35 px, and some smaller.
void try_views(Trial& trial, DType pixels, int count, int size, int blur_size,
               AugmentKind kind = {}) {
  const Shape images{2, 40, 36, kind.rgb ? 3 : 5};
  const Shape views{count, size, size, view_channels(images.c)};
  std::vector<AugmentParams> params;
  AugmentParams aug{.brightness = 1.2F, .contrast = 0.7F, .saturation = 1.4F, .hue = 0.1F};
  for (int c = 0; c < images.c; ++c) aug.channels[c] = {0.8F + 0.1F * c, 1.3F - 0.2F * c};
  for (int i = 0; i < count; ++i) {
    aug.image = i % images.n;
    aug.top = aug.left = i % 9;
    aug.height = images.h - 3 * aug.top;
    aug.width = images.w - aug.left;
    aug.blur_sigma = i % 2 == 0 ? 1.5F : 0;
    std::next_permutation(std::begin(aug.order), std::end(aug.order));
    aug.flip = i % 3 == 0;
    aug.jitter = i % 4 != 3;
    aug.gray = i % 5 == 4;
    aug.solarize = i % 3 == 1;
    if (kind.rotates) aug.rotation = {std::cos(1.0F + i), std::sin(1.0F + i)};
    params.push_back(aug);
  }
  void* samples = trial.input(trial.random_bytes(images.elements() * size_of(pixels))).data();
  trial.backend().prepare(
      Augment{.images = {.shape = images}, .kind = kind, .views = {.shape = views}});
  trial.backend().run(Augment{.images = {samples, pixels, images},
                              .params = trial.input(params),
                              .kind = kind,
                              .blur_size = blur_size,
                              .views = trial.output("views", views)});
}

}  // namespace

std::vector<Check> augmentation_checks(int multiprocessors) {
  std::vector<Check> checks;
  for (const DType pixels : {DType::kU8, DType::kU16}) {
    checks.push_back({"augmentation",
                      [=](Trial& trial) { try_views(trial, pixels, 4 + multiprocessors, 35, 9); }});
    checks.push_back({"augmentation in tiles", [=](Trial& trial) {
                        try_views(trial, pixels, 1, kTiledSize, pixels == DType::kU8 ? 3 : 1);
                      }});
    for (const bool rgb : {true, false}) {
      const std::string name = rgb ? "rotation" : "augmentation of five channels";
      checks.push_back({name, [=](Trial& trial) {
                          try_views(trial, pixels, 2 + multiprocessors, 19, 5, {rgb, true});
                        }});
      checks.push_back({name + " in tiles", [=](Trial& trial) {
                          try_views(trial, pixels, 1, kTiledSize, 1, {rgb, true});
                        }});
    }
  }
  return checks;
}

}  // namespace simclr::cuda
