// The optimizer step: the shared formulas, vectorised by the compiler for each instruction set.
#include "kernels/cpu/workers.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/update.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace simclr::cpu::HWY_NAMESPACE {
namespace {

ChunkNorms chunk_norms(const Update& op, const UpdateChunk& chunk, double unscale) {
  const float* weights = &op.weights[chunk.offset];
  const float* gradients = &op.gradients[chunk.offset];
  const double decay = decay_of(*op.scalars, chunk);
  double weight_squares = 0;
  double gradient_squares = 0;
  double decayed_squares = 0;
  // Only LARS needs the weights, and the pass is bound by memory.
  if (op.rule.optimizer == OptimizerKind::kLars) {
#pragma omp simd reduction(+ : weight_squares, decayed_squares)
    for (int i = 0; i < chunk.count; ++i) {
      const double decayed = gradients[i] * unscale + decay * weights[i];
      weight_squares += double{weights[i]} * weights[i];
      decayed_squares += decayed * decayed;
    }
  }
#pragma omp simd reduction(+ : gradient_squares)
  for (int i = 0; i < chunk.count; ++i) gradient_squares += double{gradients[i]} * gradients[i];
  return {weight_squares, gradient_squares * unscale * unscale, decayed_squares};
}

template <OptimizerKind kOptimizer>
void update_with(const Update& op, const UpdateChunk& chunk) {
  const ChunkStep step = chunk_step(op.rule, *op.state, chunk, op.norms.data(), *op.scalars);
  const float* gradients = &op.gradients[chunk.offset];
  float* weights = &op.weights[chunk.offset];
  float* first = &op.first_moments[chunk.offset];
  float* second = has_second_moment(kOptimizer) ? &op.second_moments[chunk.offset] : first;
#pragma omp simd
  for (int i = 0; i < chunk.count; ++i) {
    weights[i] = update_element<kOptimizer>(step, weights[i], gradients[i], first[i], second[i]);
  }
}

void update_chunk(const Update& op, const UpdateChunk& chunk) {
  switch (op.rule.optimizer) {
    case OptimizerKind::kAdamW:
      return update_with<OptimizerKind::kAdamW>(op, chunk);
    case OptimizerKind::kAdam:
      return update_with<OptimizerKind::kAdam>(op, chunk);
    case OptimizerKind::kLars:
      return update_with<OptimizerKind::kLars>(op, chunk);
    case OptimizerKind::kSgd:
      return update_with<OptimizerKind::kSgd>(op, chunk);
  }
}

}  // namespace
}  // namespace simclr::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace simclr::cpu {

HWY_EXPORT(chunk_norms);
HWY_EXPORT(update_chunk);

void run(Workers& workers, const Update& op) {
  const int64_t update = op.state->updates + 1;
  const auto take_norms = [&](double unscale) {
    workers.for_each(op.chunks.size(), [&](int64_t i, float*) {
      op.norms[i] = is_frozen(*op.scalars, op.chunks[i], update)
                        ? ChunkNorms{}
                        : HWY_DYNAMIC_DISPATCH(chunk_norms)(op, op.chunks[i], unscale);
    });
  };
  take_norms(1.0 / op.state->loss_scale);
  double gradient_squares = 0;
  for (const ChunkNorms& norms : op.norms) gradient_squares += norms.gradient;
  advance(*op.state, op.rule, gradient_squares);
  if (skipped(*op.state)) return;
  if (needs_clipped_norms(op.rule)) take_norms(op.state->unscale);
  workers.for_each(op.chunks.size(), [&](int64_t i, float*) {
    const UpdateChunk& chunk = op.chunks[i];
    if (is_frozen(*op.scalars, chunk, update)) return;
    HWY_DYNAMIC_DISPATCH(update_chunk)(op, chunk);
    if (op.low_precision)
      narrow(op.weights.subspan(chunk.offset, chunk.count), op.low_precision, chunk.offset);
  });
}

}  // namespace simclr::cpu
#endif
