// The operations before and after a transformer's blocks against the reference.
#include <algorithm>
#include <cmath>

#include "tests/kernels/rig.h"
#include "tests/reference/transformer.h"

namespace simclr::test {
namespace {

::testing::AssertionResult equal(const Values& got, const Values& want) {
  return within(got, want, Values(want.size()));
}

TEST_P(Operation, VitPatchify) {
  struct Case {
    int views;
    int size;
    int channels;
    int patch_size;
  };
  constexpr Case kCases[] = {{1, 1, 1, 1},  {2, 5, 3, 1},   {2, 3, 13, 1},  {3, 12, 1, 4},
                             {2, 20, 3, 4}, {1, 8, 4, 4},   {2, 8, 5, 4},   {2, 21, 1, 7},
                             {2, 7, 5, 7},  {1, 14, 13, 7}, {2, 28, 3, 14}, {1, 14, 13, 14},
                             {1, 32, 3, 16}};
  for (const auto& [count, size, channels, patch_size] : kCases) {
    const Shape shape{count, size, size, view_channels(channels)};
    SCOPED_TRACE(describe_shape(shape)
                 << ", channels " << channels << ", patch size " << patch_size);
    Values views = random(shape.elements(), type());
    for (size_t i = 0; i < views.size(); ++i) {
      if (static_cast<int>(i % shape.c) >= channels) views[i] = 0;
    }
    const int grid = size / patch_size;
    const int padded = (channels * patch_size * patch_size + 7) / 8 * 8;
    const Patchify op{input(shape, type(), views), channels, patch_size,
                      output({count, grid * grid, 1, padded}, type())};
    backend().run(op);
    EXPECT_TRUE(equal(read(op.patches), reference::patchify(shape, views, channels, patch_size)));
    release_buffers();
  }
}

struct EmbeddingCase {
  Shape patches;
  int registers;
  bool prefix_positions;

  int prefix() const { return 1 + registers; }
  Shape tokens() const { return {patches.n, prefix() + patches.h, 1, patches.c}; }
};

constexpr EmbeddingCase kEmbeddingCases[] = {
    {{1, 1, 1, 8}, 0, true},   {{3, 4, 1, 24}, 0, false}, {{2, 36, 1, 72}, 4, false},
    {{5, 9, 1, 200}, 1, true}, {{37, 4, 1, 8}, 3, true},  {{2, 129, 1, 24}, 0, true}};

::testing::Message describe(const EmbeddingCase& c) {
  return describe_shape(c.patches)
         << ", registers " << c.registers << ", prefix positions " << c.prefix_positions;
}

TEST_P(Operation, VitEmbedTokens) {
  for (const EmbeddingCase& c : kEmbeddingCases) {
    SCOPED_TRACE(describe(c));
    const int width = c.patches.c;
    const Values patches = random(c.patches.elements(), type());
    const Values prefix = random(c.prefix() * width, DType::kF32);
    const Values prefix_positions =
        c.prefix_positions ? random(prefix.size(), DType::kF32) : Values(prefix.size());
    const Values patch_positions = random(c.patches.h * width, DType::kF32);
    EmbedTokens op{input(c.patches, type(), patches),
                   {.class_token = input<float>(part(prefix, 0, width)),
                    .patch_positions = input<float>(patch_positions)},
                   output(c.tokens(), DType::kF32)};
    if (c.registers > 0)
      op.tables.registers = input<float>(part(prefix, width, c.registers * width));
    if (c.prefix_positions) op.tables.prefix_positions = input<float>(prefix_positions);
    backend().run(op);
    const Values positions = joined(prefix_positions, patch_positions);
    EXPECT_TRUE(close(read(op.tokens),
                      reference::embed_tokens(c.patches, patches, prefix, positions), DType::kF32));
    release_buffers();
  }
}

TEST_P(Operation, VitEmbedTokensBackward) {
  for (const EmbeddingCase& c : kEmbeddingCases) {
    SCOPED_TRACE(describe(c));
    const int width = c.patches.c;
    const Values gradient = random(c.tokens().elements(), DType::kF32);
    EmbedTokensBackward op{input(c.tokens(), DType::kF32, gradient),
                           output(c.patches, type()),
                           {.class_token = output<float>(width),
                            .patch_positions = output<float>(c.patches.h * width)}};
    if (c.registers > 0) op.gradients.registers = output<float>(c.registers * width);
    if (c.prefix_positions) op.gradients.prefix_positions = output<float>(c.prefix() * width);
    backend().run(op);

    const auto of = [&](TokenRange range) {
      return reference::select_tokens(c.tokens(), gradient, range);
    };
    const auto sums = [&](std::span<float> table, TokenRange range) {
      if (table.empty()) return ::testing::AssertionSuccess();
      return close_sums(read(table), of(range), DType::kF32);
    };
    EXPECT_TRUE(close(read(op.patches_gradient), of({c.prefix(), c.patches.h}), type()));
    EXPECT_TRUE(sums(op.gradients.class_token, {0, 1}));
    EXPECT_TRUE(sums(op.gradients.registers, {1, c.registers}));
    EXPECT_TRUE(sums(op.gradients.prefix_positions, {0, c.prefix()}));
    EXPECT_TRUE(sums(op.gradients.patch_positions, {c.prefix(), c.patches.h}));
    release_buffers();
  }
}

TEST_P(Operation, VitResizeAxis) {
  constexpr std::pair<Shape, int> kCases[] = {{{1, 1, 1, 8}, 1},   {{3, 1, 1, 8}, 5},
                                              {{5, 5, 1, 24}, 1},  {{7, 14, 1, 72}, 6},
                                              {{2, 37, 1, 8}, 65}, {{1, 5, 1, 1400}, 7}};
  for (const auto& [shape, to] : kCases) {
    SCOPED_TRACE(describe_shape(shape) << " to " << to);
    const Values in = random(shape.elements(), DType::kF32);
    const Values weights = random(to * shape.h, DType::kF32);
    const ResizeAxis op{input(shape, DType::kF32, in), input<float>(weights),
                        output({shape.n, to, 1, shape.c}, DType::kF32)};
    backend().run(op);
    EXPECT_TRUE(close(read(op.out), reference::resize_axis(shape, in, weights), DType::kF32));
    release_buffers();
  }
}

constexpr std::pair<Shape, TokenRange> kPoolCases[] = {
    {{1, 1, 1, 8}, {0, 1}},     {{3, 5, 1, 24}, {0, 1}},  {{2, 37, 1, 72}, {1, 36}},
    {{2, 65, 1, 200}, {5, 49}}, {{37, 5, 1, 72}, {4, 1}}, {{3, 130, 1, 8}, {0, 130}}};

TEST_P(Operation, VitPoolTokens) {
  for (const auto& [shape, range] : kPoolCases) {
    for (const DType stored : {DType::kF32, type()}) {
      SCOPED_TRACE(describe_shape(shape) << ", bytes per value " << size_of(stored));
      const Values tokens = random(shape.elements(), stored);
      const PoolTokens op{input(shape, stored, tokens), range,
                          output({shape.n, 1, 1, shape.c}, stored)};
      backend().run(op);
      EXPECT_TRUE(close(read(op.pooled), reference::pool_tokens(shape, tokens, range), stored));
      release_buffers();
    }
  }
}

TEST_P(Operation, VitPoolTokensBackward) {
  for (const auto& [shape, range] : kPoolCases) {
    for (const DType stored : {DType::kF32, type()}) {
      SCOPED_TRACE(describe_shape(shape) << ", bytes per value " << size_of(stored));
      const Values gradient = random(shape.n * shape.c, stored);
      const PoolTokensBackward op{input({shape.n, 1, 1, shape.c}, stored, gradient), range,
                                  output(shape, stored)};
      backend().run(op);
      EXPECT_TRUE(close(read(op.tokens_gradient),
                        reference::pool_tokens_gradient(shape, gradient, range), stored));
      release_buffers();
    }
  }
}

std::vector<AugmentParams> with_keys(const std::vector<uint64_t>& keys) {
  std::vector<AugmentParams> params(keys.size());
  for (size_t view = 0; view < keys.size(); ++view) params[view].key = keys[view];
  return params;
}

// A branch is kept at a rate equal to its draw, and dropped at the next higher one.
TEST_P(Operation, VitDropPathDrawsFromSplitMix64) {
  const std::pair<uint64_t, std::vector<uint64_t>> sequences[] = {
      {0, {0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F}},
      {1234567, {6457827717110365317U, 3203168211198807973U, 9817491932198370423U}}};
  for (const auto& [key, outputs] : sequences) {
    for (const bool dropped : {false, true}) {
      SCOPED_TRACE(::testing::Message() << "key " << key << ", dropped " << dropped);
      Values rates;
      Values want;
      for (const uint64_t bits : outputs) {
        rates.push_back(std::ldexp((bits >> 40) + (dropped ? 1 : 0), -24));
        want.push_back(dropped ? 0 : 1 / (1 - rates.back()));
      }
      const DropPathScales op{input<AugmentParams>(with_keys({key})), input<float>(rates),
                              output<float>(rates.size())};
      backend().run(op);
      EXPECT_TRUE(close(read(op.scales), want, DType::kF32));
    }
  }
}

TEST_P(Operation, VitDropPathScales) {
  constexpr int kViews = 1001;
  // Consecutive in both halves, which is the hardest case for the generator.
  std::vector<uint64_t> keys(kViews);
  for (int view = 0; view < kViews; ++view) keys[view] = view * uint64_t{0x100000001};
  const Values rates = {0, 0.125, 0.5, 0.5, 0.875};
  const DropPathScales op{input<AugmentParams>(with_keys(keys)), input<float>(rates),
                          output<float>(rates.size() * kViews)};
  backend().run(op);

  const Values got = read(op.scales);
  EXPECT_TRUE(close(got, reference::drop_path_scales(keys, rates), DType::kF32));
  const auto branch = [&](size_t index) { return part(got, index * kViews, kViews); };
  const auto expect_dropped = [&](const Values& scales, double rate) {
    EXPECT_NEAR(std::ranges::count(scales, 0.0), rate * kViews,
                4 * std::sqrt(rate * (1 - rate) * kViews));
  };
  for (size_t i = 0; i < rates.size(); ++i) expect_dropped(branch(i), rates[i]);
  // Two branches are dropped independently.
  expect_dropped(plus(branch(2), branch(3)), rates[2] * rates[3]);
}

}  // namespace
}  // namespace simclr::test
