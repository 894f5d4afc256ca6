// The update against the reference, where tensors differ: in when they begin to train, in their
// learning rates, and in how far they are clipped.
#include <algorithm>
#include <cmath>

#include "kernels/update_chunks.h"
#include "tests/kernels/rig.h"

namespace simclr::test {
namespace {

struct TensorCase {
  int size;
  bool decays;
  uint8_t group;
  float lr_scale;
};

// A limit of 30 clips the second and third gradients by themselves, and not the others.
constexpr TensorCase kTensors[] = {{8, false, 0, 1},
                                   {kUpdateChunkElements + 40, true, 1, 0.5F},
                                   {1000, true, 0, 2},
                                   {24, true, kUpdateGroups - 1, 1}};
constexpr UpdateScalars kScalars{0.05F, 0.01F, {0, 1, 0, 2}};
constexpr float kLossScale = 16;

std::vector<UpdateRule> rules() {
  using enum OptimizerKind;
  return {{kAdamW, 0.8F, false, 30, true},
          {kLars, 0.8F, false, 30, true},
          {kSgd, 0.8F, false, 30, true},
          {kLars, 0.8F, false, 30, false},
          {kAdam, 0.8F, false, 0, true}};
}

TEST_P(Operation, UpdateOfGroups) {
  for (const UpdateRule& rule : rules()) {
    SCOPED_TRACE(::testing::Message() << "optimizer " << static_cast<int>(rule.optimizer)
                                      << (rule.clips_each_tensor ? ", each tensor" : ""));
    std::vector<reference::Parameter> parameters;
    std::vector<UpdateChunk> chunks;
    std::vector<size_t> offsets;
    Values weights;
    for (const auto& [size, decays, group, lr_scale] : kTensors) {
      offsets.push_back(weights.size());
      append_update_chunks(chunks, weights.size(), size, decays, group, lr_scale);
      // The moments would decay if a frozen tensor only had a zero gradient.
      parameters.push_back(
          {random(size, DType::kF32), Values(size, 0x1p-10), Values(size, 0x1p-12), decays});
      weights = joined(weights, parameters.back().weights);
    }
    const int size = weights.size();
    const std::span<UpdateState> state =
        input<UpdateState>(std::vector{UpdateState{.loss_scale = kLossScale}});
    Update op{.rule = rule,
              .chunks = input<UpdateChunk>(chunks),
              .norms = output<ChunkNorms>(chunks.size()),
              .scalars = input<UpdateScalars>(std::vector{kScalars}).data(),
              .state = state.data(),
              .weights = input<float>(weights),
              .first_moments = input<float>(Values(size, 0x1p-10))};
    if (has_second_moment(rule.optimizer)) op.second_moments = input<float>(Values(size, 0x1p-12));
    if (type() != DType::kF32) op.low_precision = input({1, 1, 1, size}, type(), Values(size, 7));

    int updates = 0;
    // A skipped step brings no group closer to training.
    for (const bool overflows : {false, true, false, false}) {
      const auto own_step = [&](size_t i) {
        return updates + 1 - static_cast<int>(kScalars.frozen_updates[kTensors[i].group]);
      };
      // Kept from zero, where Adam's direction would hang on the last bit of the decay.
      Values gradient = random(size, DType::kF32);
      for (double& value : gradient) value += std::copysign(1, value);
      Values stored = scaled(gradient, kLossScale);
      for (size_t i = 0; i < parameters.size(); ++i) {
        if (own_step(i) > 0) continue;
        std::fill_n(&gradient[offsets[i]], kTensors[i].size, 0);
        std::fill_n(&stored[offsets[i]], kTensors[i].size, NAN);
      }
      if (overflows) stored[0] = INFINITY;
      op.gradients = input<float>(stored);
      backend().run(op);
      const UpdateState after = fetch(state)[0];
      ASSERT_EQ(skipped(after), overflows);
      if (overflows) continue;
      EXPECT_TRUE(
          close({after.gradient_norm}, {std::sqrt(total(times(gradient, gradient)))}, DType::kF32));
      const std::vector<ChunkNorms> norms = fetch(op.norms);
      for (size_t i = 0; i < chunks.size(); ++i) {
        EXPECT_EQ(norms[i].weight + norms[i].gradient + norms[i].decayed_gradient == 0,
                  updates < kScalars.frozen_updates[chunks[i].group]);
      }

      if (!rule.clips_each_tensor) gradient = reference::clip_norm(gradient, rule.clip_norm);
      const Values rounded = op.low_precision ? read(op.low_precision) : Values();
      for (size_t i = 0; i < parameters.size(); ++i) {
        SCOPED_TRACE(::testing::Message() << "tensor " << i << " after update " << updates + 1);
        const size_t count = kTensors[i].size;
        const bool trains = own_step(i) > 0;
        const auto own = [&](std::span<float> all) { return read(all.subspan(offsets[i], count)); };
        if (trains) {
          reference::update(rule, {kScalars.lr * kTensors[i].lr_scale, kScalars.weight_decay},
                            own_step(i),
                            reference::clip_norm(part(gradient, offsets[i], count),
                                                 rule.clips_each_tensor ? rule.clip_norm : 0),
                            parameters[i]);
        }
        const double error = trains ? kArithmeticError : 0;
        EXPECT_TRUE(close(own(op.weights), parameters[i].weights, DType::kF32, error / 5));
        EXPECT_TRUE(close(own(op.first_moments), parameters[i].first, DType::kF32, error));
        if (has_second_moment(rule.optimizer)) {
          EXPECT_TRUE(close(own(op.second_moments), parameters[i].second, DType::kF32, error));
        }
        if (op.low_precision) {
          EXPECT_TRUE(close(part(rounded, offsets[i], count),
                            trains ? own(op.weights) : Values(count, 7), type(), 1e-7));
        }
      }
      EXPECT_EQ(after.updates, ++updates);
    }
    release_buffers();
  }
}

}  // namespace
}  // namespace simclr::test
