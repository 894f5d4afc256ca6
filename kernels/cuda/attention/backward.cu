// The backward pass of attention on tensor cores. With do for the gradient of out:
//
//   p_ij = exp(scale q_i . k_j - lse_i)     ds_ij = p_ij (do_i . v_j - do_i . out_i)
//   dq_i = scale sum_j ds_ij k_j            dk_j = scale sum_i ds_ij q_i     dv_j = sum_i p_ij do_i
//
// In the first kernel a warp owns 16 queries, and in the second 16 keys. Both compute p and ds, 16
// by 16 at a time. That makes seven products instead of five, but every sum belongs to one thread,
// so there are no atomics and the order is fixed.
#include <cmath>

#include "kernels/cuda/attention/mainloop.cuh"

namespace simclr::cuda {
namespace {

template <class Loop>
using GradientsOf = AttentionGradients<typename Loop::Element>;

// Each of a warp's two strips times the same 16 rows of its tile.
template <class Loop>
struct ScoreTile {
  Accumulator scores = {};
  Accumulator gradients = {};  // of p

  SIMCLR_DEVICE ScoreTile(typename Loop::StripOperand& first, typename Loop::StripOperand& second,
                          uint32_t rows) {
    const auto multiply = [&](int tile, int k, const Fragment& b) {
      if (tile == 0) return first.multiply(scores, k, b);
      second.multiply(gradients, k, b);
    };
    Loop::template for_each_transposed<2, Loop::kSecondTile>(rows, multiply);
  }

  // Turns one score into p, and its gradient into ds.
  SIMCLR_DEVICE void differentiate(int i, float scale, const QueryTerms& terms) {
    const float p = ptx::ex2(fmaf(value_at(scores, i), scale, -terms.log_sum));
    value_at(scores, i) = p;
    value_at(gradients, i) = p * (value_at(gradients, i) - terms.delta);
  }
};

// Waits for the strips, and returns the terms of one thread's two rows; zeros past the last token.
template <class Loop>
SIMCLR_DEVICE void compute_query_terms(const AttentionProblem& problem, const Head& head,
                                       const Loop& loop, const GradientsOf<Loop>& tensors,
                                       QueryTerms (&terms)[2]) {
  using Chunk = Packed<typename Loop::Element>;
  constexpr int kOwnChunks = Loop::Tile::kChunks / 4;
  const auto own_chunk = [](int n) { return 4 * n + lane_index() % 4; };
  Chunk outs[2][kOwnChunks];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = loop.own_row(half);
    terms[half].log_sum = row < problem.tokens ? head.log_sums(tensors.log_sums)[row] : 0.0F;
#pragma unroll
    for (int n = 0; n < kOwnChunks; ++n) {
      outs[half][n] = {loop.source(head.rows(tensors.out), row, own_chunk(n)).fetch()};
    }
  }
  Loop::wait_for_strips();
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float delta = 0;
#pragma unroll
    for (int n = 0; n < kOwnChunks; ++n) {
      const uint32_t offset = Loop::Tile::offset(lane_index() / 4 + 8 * half, own_chunk(n));
      const Group gradient = ptx::load_shared<Chunk>(Loop::strip(1) + offset).unpacked();
      const Group out = outs[half][n].unpacked();
#pragma unroll
      for (int i = 0; i < kGroup; ++i) delta += gradient[i] * out[i];
    }
    terms[half] = {terms[half].log_sum * kToBase2, sum_over_quad(delta)};
    if (loop.has_rows() && lane_index() % 4 == 0) {
      head.query_terms(tensors.terms)[loop.own_row(half)] = terms[half];
    }
  }
}

template <class Loop>
__global__ void __launch_bounds__(Loop::kMostThreads, Loop::kResident)
    attention_query_gradient_kernel(const __grid_constant__ AttentionProblem problem,
                                    const __grid_constant__ GradientsOf<Loop> tensors) {
  if constexpr (Loop::Instructions::kCompiled) {
    const Head head(problem);
    const Loop loop(problem, head, head.rows(tensors.qkv, QkvPart::kKey),
                    head.rows(tensors.qkv, QkvPart::kValue));
    loop.start_strip_copy(0, head.rows(tensors.qkv, QkvPart::kQuery));
    loop.start_strip_copy(1, head.rows(tensors.out_gradient));
    loop.fill_pipeline();
    QueryTerms terms[2];
    compute_query_terms(problem, head, loop, tensors, terms);
    typename Loop::StripOperand queries(0);
    typename Loop::StripOperand out_gradients(1);

    const float scale = problem.scale * kToBase2;
    Accumulator dq[Loop::kDepth] = {};
    loop.for_each_tile([&](uint32_t keys, int count) {
#pragma unroll 1
      for (; count > 0; count -= kFragmentSide, keys += Loop::kStripBytes) {
        ScoreTile<Loop> tile(queries, out_gradients, keys);
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          tile.differentiate(i, scale, terms[row_half_of(i)]);
          // A padding key is zero, but its p = exp(-lse) can be infinite.
          if (is_past(i, count)) value_at(tile.gradients, i) = 0;
        }
        Loop::accumulate(dq, tile.gradients, keys);
      }
    });
    loop.store(0, dq, {problem.scale, problem.scale},
               head.rows(tensors.qkv_gradient, QkvPart::kQuery));
  } else {
    ptx::trap();
  }
}

// Its tiles of scores are transposed. Padding queries need no mask: they have p = 1 and do = 0.
template <class Loop>
__global__ void __launch_bounds__(Loop::kMostThreads, Loop::kResident)
    attention_key_value_gradient_kernel(const __grid_constant__ AttentionProblem problem,
                                        const __grid_constant__ GradientsOf<Loop> tensors) {
  if constexpr (Loop::Instructions::kCompiled) {
    const Head head(problem);
    const Loop loop(problem, head, head.rows(tensors.qkv, QkvPart::kQuery),
                    head.rows(tensors.out_gradient), head.query_terms(tensors.terms));
    loop.start_strip_copy(0, head.rows(tensors.qkv, QkvPart::kKey));
    loop.start_strip_copy(1, head.rows(tensors.qkv, QkvPart::kValue));
    loop.fill_pipeline();
    Loop::wait_for_strips();
    typename Loop::StripOperand keys(0);
    typename Loop::StripOperand values(1);

    const float scale = problem.scale * kToBase2;
    Accumulator dk[Loop::kDepth] = {};
    Accumulator dv[Loop::kDepth] = {};
    loop.for_each_tile([&](uint32_t stage, int count) {
#pragma unroll 1
      for (int first = 0; first < count; first += kFragmentSide) {
        const uint32_t queries = stage + first * Loop::Tile::kRowBytes;
        ScoreTile<Loop> tile(keys, values, queries);
#pragma unroll
        for (int i = 0; i < 8; i += 4) {
          const auto pair = ptx::load_shared<float4>(stage + Loop::kTerms +
                                                     (first + column_of(i)) * sizeof(QueryTerms));
          const QueryTerms terms[2] = {{pair.x, pair.y}, {pair.z, pair.w}};
#pragma unroll
          for (int j = 0; j < 4; ++j) tile.differentiate(i + j, scale, terms[j % 2]);
        }
        Loop::accumulate(dv, tile.scores, queries + Loop::kSecondTile);
        Loop::accumulate(dk, tile.gradients, queries);
      }
    });
    loop.store(0, dk, {problem.scale, problem.scale},
               head.rows(tensors.qkv_gradient, QkvPart::kKey));
    loop.store(1, dv, {1.0F, 1.0F}, head.rows(tensors.qkv_gradient, QkvPart::kValue));
  } else {
    ptx::trap();
  }
}

}  // namespace

void launch_mma_attention(const Queue& queue, const AttentionBackward& op, QueryTerms* terms) {
  constexpr AttentionPass kFirst = AttentionPass::kQueryGradient;
  constexpr AttentionPass kSecond = AttentionPass::kKeyValueGradient;
  const AttentionPlan first = plan_attention(queue.target(), op.shape, kFirst);
  const AttentionPlan second = plan_attention(queue.target(), op.shape, kSecond);
  with_attention_kernel(queue.target(), op.shape, [&](auto instructions, auto size) {
    using Instructions = decltype(instructions);
    constexpr int kSize = decltype(size)::value;
    const AttentionGradients<typename Instructions::Element> tensors(op, terms);
    launch<attention_query_gradient_kernel<AttentionMainloop<Instructions, kFirst, kSize>>>(
        queue, attention_launch(first), first.problem, tensors);
    launch<attention_key_value_gradient_kernel<AttentionMainloop<Instructions, kSecond, kSize>>>(
        queue, attention_launch(second), second.problem, tensors);
  });
}

}  // namespace simclr::cuda
