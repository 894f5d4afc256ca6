// The views against the reference.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "tests/kernels/rig.h"

namespace simclr::test {
namespace {

TEST_P(Operation, Augment) {
  for (const auto& [shape, pixels, size, blur_size, views, kind] : view_cases()) {
    SCOPED_TRACE(::testing::Message()
                 << shape.h << "x" << shape.w << "x" << shape.c << " to " << size);
    const double white = pixels == DType::kU8 ? 255 : 65535;
    Values images(shape.elements());
    for (double& value : images)
      value = std::clamp(std::round(uniform(-0.1, 1.1) * white), 0.0, white);

    std::vector<AugmentParams> params(views + 1);
    AugmentParams aug{.height = shape.h, .width = shape.w};
    params[views] = aug;
    for (int i = 0; i < views; ++i) {
      aug.image = i % shape.n;
      aug.height = static_cast<int>(uniform(1, shape.h + 1));
      aug.width = static_cast<int>(uniform(1, shape.w + 1));
      aug.top = static_cast<int>(uniform(0, shape.h - aug.height + 1));
      aug.left = static_cast<int>(uniform(0, shape.w - aug.width + 1));
      aug.brightness = uniform(0.2, 1.8);
      aug.contrast = uniform(0.2, 1.8);
      aug.saturation = uniform(0.2, 1.8);
      aug.hue = uniform(-0.5, 0.5);
      aug.blur_sigma = i % 2 == 0 ? uniform(0.1, 2) : 0;
      if (i == 0) aug.blur_sigma = kLargestBlurSigma;
      std::next_permutation(std::begin(aug.order), std::end(aug.order));
      aug.flip = i % 3 == 0;
      aug.vertical_flip = i % 5 == 0;
      aug.jitter = uniform(0, 1) < 0.85 || i < 2;
      aug.gray = uniform(0, 1) < 0.2;
      for (int c = 0; !kind.rgb && c < shape.c; ++c) {
        aug.channels[c].brightness = uniform(0.2, 1.8);
        aug.channels[c].contrast = uniform(0.2, 1.8);
      }
      if (kind.rotates) {
        const int quarters = i / 4;
        const double angle = i % 4 == 3 ? quarters * std::numbers::pi / 2 : uniform(-4, 4);
        aug.rotation = {static_cast<float>(std::cos(angle)), static_cast<float>(std::sin(angle))};
      }
      params[i] = aug;
    }
    Augment op{.images = input(shape, pixels, images),
               .params = input<AugmentParams>(params),
               .kind = kind,
               .blur_size = blur_size,
               .mean = {0.4F, 0.5F, 0.3F},
               .stddev = {0.5F, 1, 2},
               .views = output({views + 1, size, size, view_channels(shape.c)}, type())};
    for (int c = 3; c < shape.c; ++c) {
      op.mean[c] = uniform(0.3, 0.5);
      op.stddev[c] = uniform(0.5, 2);
    }
    backend().prepare(
        Augment{.images = {.shape = shape}, .kind = kind, .views = {.shape = op.views.shape}});
    backend().run(op);

    Values want;
    for (const AugmentParams& each : params) {
      const Values view =
          reference::view(shape, scaled(images, 1 / white), each, size, blur_size, kind.rgb);
      for (size_t i = 0; i < view.size(); ++i) {
        want.push_back((view[i] - op.mean[i % shape.c]) / op.stddev[i % shape.c]);
        if ((i + 1) % shape.c == 0) want.insert(want.end(), op.views.shape.c - shape.c, 0);
      }
    }
    // The jitter's factors can magnify the resize's fp32 error sixfold.
    EXPECT_TRUE(close(read(op.views), want, type(), 6 * kArithmeticError));
  }
}

TEST_P(Operation, AugmentSolarizes) {
  // The last is made in tiles on a T4.
  const ViewCase cases[] = {{{1, 9, 11, 3}, DType::kU8, 13, 3, 4},
                            {{1, 9, 11, 1}, DType::kU8, 7, 3, 4, {false, false}},
                            {{1, 9, 11, 5}, DType::kU8, 7, 3, 4, {false, true}},
                            {{1, 30, 30, 3}, DType::kU8, 75, 3, 1}};
  for (const auto& [shape, pixels, size, blur_size, views, kind] : cases) {
    SCOPED_TRACE(::testing::Message() << shape.c << " channels, " << size << " px");
    Values images(shape.elements());
    for (double& value : images) value = std::floor(uniform(0, 256));
    std::vector<AugmentParams> params(views, {.height = shape.h, .width = shape.w});
    for (int i = 0; i < views; ++i) {
      params[i].solarize = i < 2;
      params[i].blur_sigma = i % 2 == 0 ? 1 : 0;
    }
    Augment op{.images = input(shape, pixels, images),
               .params = input<AugmentParams>(params),
               .kind = kind,
               .blur_size = blur_size,
               .views = output({views, size, size, view_channels(shape.c)}, type())};
    op.mean.fill(0.25F);
    op.stddev.fill(0.5F);
    backend().prepare(op);
    backend().run(op);

    Values want;
    for (const AugmentParams& each : params) {
      const Values view =
          reference::view(shape, scaled(images, 1 / 255.0), each, size, blur_size, kind.rgb);
      for (size_t i = 0; i < view.size(); ++i) {
        want.push_back((view[i] - 0.25) / 0.5);
        if ((i + 1) % shape.c == 0) want.insert(want.end(), op.views.shape.c - shape.c, 0);
      }
    }
    EXPECT_TRUE(close(read(op.views), want, type()));
  }
}

}  // namespace
}  // namespace simclr::test
