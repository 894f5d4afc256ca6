// Attention in fp32, without tensor cores. forward.cu and backward.cu have the formulas.
//
// Eight lanes own a row, and walk over the head's other rows one at a time. The rows of a block
// read the same addresses, which the L1 cache serves.
#include <cmath>

#include "kernels/cuda/attention/head.cuh"
#include "kernels/cuda/group.cuh"

namespace simclr::cuda {
namespace {

constexpr int kLanes = kPlainAttentionLanes;
constexpr float kLowest = -3e38F;  // not minus infinity, which cannot be subtracted from itself

// A lane's share of a row: every eighth vector of four, and zeros past the head size.
class RowShare {
 public:
  RowShare() = default;
  SIMCLR_DEVICE RowShare(HeadRows<const float> rows, int row, int head_size) {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      if (column(i) < head_size) vectors_[i] = load_four(rows.at(row, column(i)));
    }
  }

  SIMCLR_DEVICE void store(HeadRows<float> rows, int row, int head_size) const {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      if (column(i) < head_size) store_four(rows.at(row, column(i)), vectors_[i]);
    }
  }

  // Of the whole rows, in all of their lanes.
  SIMCLR_DEVICE float dot(const RowShare& other) const {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      const float4 a = vectors_[i];
      const float4 b = other.vectors_[i];
      sum += a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
    }
#pragma unroll
    for (int distance = kLanes / 2; distance > 0; distance /= 2) {
      sum += __shfl_xor_sync(kAllLanes, sum, distance);
    }
    return sum;
  }

  SIMCLR_DEVICE void scale(float factor) {
#pragma unroll
    for (float4& a : vectors_) a = {factor * a.x, factor * a.y, factor * a.z, factor * a.w};
  }

  SIMCLR_DEVICE void add(float factor, const RowShare& other) {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      const float4 a = other.vectors_[i];
      add_to(vectors_[i], {factor * a.x, factor * a.y, factor * a.z, factor * a.w});
    }
  }

 private:
  static constexpr int kVectors = kLargestHeadSize / (4 * kLanes);

  static SIMCLR_DEVICE int column(int i) { return 4 * (i * kLanes + lane_index() % kLanes); }

  float4 vectors_[kVectors] = {};
};

// Only whole warps shuffle, so lanes past the last token repeat its work and store nothing.
struct OwnRow {
  int index;
  bool exists;

  SIMCLR_DEVICE OwnRow(const AttentionProblem& problem, const Head& head) {
    const int row = (head.block() * kPlainAttentionThreads + thread_index()) / kLanes;
    index = min(row, problem.tokens - 1);
    exists = row < problem.tokens;
  }
};

__global__ void __launch_bounds__(kPlainAttentionThreads, kPlainAttentionResident)
    attention_plain_forward_kernel(const __grid_constant__ AttentionProblem problem,
                                   const float* qkv, float* out, float* log_sums) {
  const Head head(problem);
  const OwnRow row(problem, head);
  const int size = problem.head_size;
  const RowShare q(head.rows(qkv, QkvPart::kQuery), row.index, size);
  RowShare mixed;
  float max = kLowest;
  float sum = 0;
#pragma unroll 1
  for (int key = 0; key < problem.tokens; ++key) {
    const RowShare k(head.rows(qkv, QkvPart::kKey), key, size);
    const RowShare v(head.rows(qkv, QkvPart::kValue), key, size);
    const float score = problem.scale * q.dot(k);
    if (score > max) {
      const float factor = expf(max - score);
      mixed.scale(factor);
      sum *= factor;
      max = score;
    }
    const float p = expf(score - max);
    mixed.add(p, v);
    sum += p;
  }
  if (!row.exists) return;
  mixed.scale(1.0F / sum);
  mixed.store(head.rows(out), row.index, size);
  if (lane_index() % kLanes == 0) head.log_sums(log_sums)[row.index] = max + logf(sum);
}

__global__ void __launch_bounds__(kPlainAttentionThreads, kPlainAttentionResident)
    attention_plain_query_gradient_kernel(const __grid_constant__ AttentionProblem problem,
                                          const AttentionGradients<float> tensors) {
  const Head head(problem);
  const OwnRow row(problem, head);
  const int size = problem.head_size;
  const RowShare q(head.rows(tensors.qkv, QkvPart::kQuery), row.index, size);
  const RowShare out_gradient(head.rows(tensors.out_gradient), row.index, size);
  const QueryTerms terms{head.log_sums(tensors.log_sums)[row.index],
                         out_gradient.dot({head.rows(tensors.out), row.index, size})};
  RowShare dq;
#pragma unroll 1
  for (int key = 0; key < problem.tokens; ++key) {
    const RowShare k(head.rows(tensors.qkv, QkvPart::kKey), key, size);
    const RowShare v(head.rows(tensors.qkv, QkvPart::kValue), key, size);
    const float p = expf(problem.scale * q.dot(k) - terms.log_sum);
    dq.add(p * (out_gradient.dot(v) - terms.delta), k);
  }
  if (!row.exists) return;
  dq.scale(problem.scale);
  dq.store(head.rows(tensors.qkv_gradient, QkvPart::kQuery), row.index, size);
  if (lane_index() % kLanes == 0) head.query_terms(tensors.terms)[row.index] = terms;
}

__global__ void __launch_bounds__(kPlainAttentionThreads, kPlainAttentionResident)
    attention_plain_key_value_gradient_kernel(const __grid_constant__ AttentionProblem problem,
                                              const AttentionGradients<float> tensors) {
  const Head head(problem);
  const OwnRow row(problem, head);
  const int size = problem.head_size;
  const RowShare k(head.rows(tensors.qkv, QkvPart::kKey), row.index, size);
  const RowShare v(head.rows(tensors.qkv, QkvPart::kValue), row.index, size);
  RowShare dk;
  RowShare dv;
#pragma unroll 1
  for (int query = 0; query < problem.tokens; ++query) {
    const RowShare q(head.rows(tensors.qkv, QkvPart::kQuery), query, size);
    const RowShare out_gradient(head.rows(tensors.out_gradient), query, size);
    const QueryTerms terms = head.query_terms(tensors.terms)[query];
    const float p = expf(problem.scale * q.dot(k) - terms.log_sum);
    dv.add(p, out_gradient);
    dk.add(p * (out_gradient.dot(v) - terms.delta), q);
  }
  if (!row.exists) return;
  dk.scale(problem.scale);
  dk.store(head.rows(tensors.qkv_gradient, QkvPart::kKey), row.index, size);
  dv.store(head.rows(tensors.qkv_gradient, QkvPart::kValue), row.index, size);
}

}  // namespace

void launch_plain_attention(const Queue& queue, const Attention& op) {
  const AttentionPlan plan = plan_plain_attention(op.shape);
  launch<attention_plain_forward_kernel>(queue, attention_launch(plan), plan.problem,
                                         op.qkv.as<const float>(), op.out.as<float>(),
                                         op.log_sums.data());
}

void launch_plain_attention(const Queue& queue, const AttentionBackward& op, QueryTerms* terms) {
  const AttentionPlan plan = plan_plain_attention(op.shape);
  const Launch size = attention_launch(plan);
  const AttentionGradients<float> tensors(op, terms);
  launch<attention_plain_query_gradient_kernel>(queue, size, plan.problem, tensors);
  launch<attention_plain_key_value_gradient_kernel>(queue, size, plan.problem, tensors);
}

}  // namespace simclr::cuda
