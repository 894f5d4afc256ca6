// The forward pass of attention on tensor cores, as in FlashAttention-2:
//
//   s_ij = scale q_i . k_j      lse_i = log sum_j exp(s_ij)      out_i = sum_j exp(s_ij - lse_i)
//   v_j
//
// A warp owns 16 queries, and folds each tile of keys and values into an online softmax. Scores and
// probabilities stay in registers.
#include <cmath>

#include "kernels/cuda/attention/mainloop.cuh"

namespace simclr::cuda {
namespace {

constexpr float kLn2 = 0.6931471805599453F;
constexpr float kLowest = -3e38F;  // not minus infinity, which cannot be subtracted from itself

// Fragments of keys between two updates of the maximum. Four would not fit in 128 registers.
constexpr int kStep = 2;

// A thread's share of two rows, in base 2. The maximum ignores a NaN score, which reaches the sums
// through its own exponential.
template <class Loop>
struct OnlineSoftmax {
  float max[2] = {kLowest, kLowest};
  float sum[2] = {};  // of 2^(score - max), over this thread's columns
  Accumulator out[Loop::kDepth] = {};

  // Takes kCount fragments of keys, of which only the first `count` keys exist if kMasked.
  template <int kCount, bool kMasked>
  SIMCLR_DEVICE void add(typename Loop::StripOperand& queries, uint32_t keys, float scale,
                         int count) {
    Accumulator scores[kCount] = {};
    Loop::template for_each_transposed<kCount, Loop::kStripBytes>(
        keys, [&](int n, int k, const Fragment& b) { queries.multiply(scores[n], k, b); });
    float best[2] = {-INFINITY, -INFINITY};
#pragma unroll
    for (int n = 0; n < kCount; ++n) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        float& score = value_at(scores[n], i);
        if (kMasked && is_past(i, count - n * kFragmentSide)) score = -INFINITY;
        best[row_half_of(i)] = fmaxf(best[row_half_of(i)], score);
      }
    }
    raise_max(best, scale);
#pragma unroll
    for (int n = 0; n < kCount; ++n) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        float& score = value_at(scores[n], i);
        score = ptx::ex2(fmaf(score, scale, -max[row_half_of(i)]));
        sum[row_half_of(i)] += score;
      }
      Loop::accumulate(out, scores[n], keys + Loop::kSecondTile + n * Loop::kStripBytes);
    }
  }

  SIMCLR_DEVICE void raise_max(const float (&best)[2], float scale) {
    float factors[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float top = fmaxf(best[half], __shfl_xor_sync(kAllLanes, best[half], 1));
      top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, 2));
      const float raised = fmaxf(max[half], top * scale);
      factors[half] = ptx::ex2(max[half] - raised);
      max[half] = raised;
      sum[half] *= factors[half];
    }
#pragma unroll
    for (int across = 0; across < Loop::kDepth; ++across) {
#pragma unroll
      for (int i = 0; i < 8; ++i) value_at(out[across], i) *= factors[row_half_of(i)];
    }
  }
};

template <class Loop>
__global__ void __launch_bounds__(Loop::kMostThreads, Loop::kResident)
    attention_forward_kernel(const __grid_constant__ AttentionProblem problem,
                             const typename Loop::Element* qkv, typename Loop::Element* out,
                             float* log_sums) {
  if constexpr (Loop::Instructions::kCompiled) {
    const Head head(problem);
    const Loop loop(problem, head, head.rows(qkv, QkvPart::kKey), head.rows(qkv, QkvPart::kValue));
    loop.start_strip_copy(0, head.rows(qkv, QkvPart::kQuery));
    loop.fill_pipeline();
    Loop::wait_for_strips();
    typename Loop::StripOperand queries(0);

    const float scale = problem.scale * kToBase2;
    OnlineSoftmax<Loop> softmax;
    loop.for_each_tile([&](uint32_t keys, int count) {
#pragma unroll 1
      for (; count >= kStep * kFragmentSide; count -= kStep * kFragmentSide) {
        softmax.template add<kStep, false>(queries, keys, scale, count);
        keys += kStep * Loop::kStripBytes;
      }
#pragma unroll 1
      for (; count > 0; count -= kFragmentSide, keys += Loop::kStripBytes) {
        softmax.template add<1, true>(queries, keys, scale, count);
      }
    });
    if (!loop.has_rows()) return;

    float factors[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float sum = sum_over_quad(softmax.sum[half]);
      factors[half] = 1.0F / sum;
      if (lane_index() % 4 == 0 && loop.own_row(half) < problem.tokens) {
        head.log_sums(log_sums)[loop.own_row(half)] = softmax.max[half] * kLn2 + logf(sum);
      }
    }
    loop.store(0, softmax.out, factors, head.rows(out));
  } else {
    ptx::trap();
  }
}

}  // namespace

void launch_mma_attention(const Queue& queue, const Attention& op) {
  constexpr AttentionPass kPass = AttentionPass::kForward;
  const AttentionPlan plan = plan_attention(queue.target(), op.shape, kPass);
  with_attention_kernel(queue.target(), op.shape, [&](auto instructions, auto size) {
    using Loop = AttentionMainloop<decltype(instructions), kPass, decltype(size)::value>;
    using Element = typename Loop::Element;
    launch<attention_forward_kernel<Loop>>(queue, attention_launch(plan), plan.problem,
                                           op.qkv.as<const Element>(), op.out.as<Element>(),
                                           op.log_sums.data());
  });
}

}  // namespace simclr::cuda
