// Where a block's head lies in the tensors of attention.
#pragma once

#include "kernels/cuda/attention/launches.h"
#include "kernels/cuda/launch.cuh"

namespace simclr::cuda {

// One head's [tokens][head_size] values.
template <class T>
struct HeadRows {
  T* first;
  int stride;

  SIMCLR_DEVICE T* at(int row, int column) const { return first + int64_t{row} * stride + column; }
};

enum class QkvPart : uint8_t { kQuery, kKey, kValue };

class Head {
 public:
  SIMCLR_DEVICE explicit Head(const AttentionProblem& problem)
      : problem_(problem),
        index_(problem.blocks_per_head.quotient(static_cast<int>(blockIdx.x))),
        view_(problem.heads.quotient(index_)) {}

  // This block's number among those of the head.
  SIMCLR_DEVICE int block() const {
    return static_cast<int>(blockIdx.x) - index_ * problem_.blocks_per_head.value();
  }

  // In `out` or its gradient.
  template <class T>
  SIMCLR_DEVICE HeadRows<T> rows(T* out) const {
    return rows_from(out, problem_.width);
  }
  template <class T>
  SIMCLR_DEVICE HeadRows<T> rows(T* qkv, QkvPart part) const {
    return rows_from(qkv + static_cast<int>(part) * problem_.width, 3 * problem_.width);
  }
  template <class T>
  SIMCLR_DEVICE T* log_sums(T* all) const {
    return all + int64_t{index_} * problem_.tokens;
  }
  template <class T>
  SIMCLR_DEVICE T* query_terms(T* all) const {
    return all + int64_t{index_} * padded_tokens(problem_.tokens);
  }

 private:
  template <class T>
  SIMCLR_DEVICE HeadRows<T> rows_from(T* start, int stride) const {
    const int column = (index_ - view_ * problem_.heads.value()) * problem_.head_size;
    return {start + int64_t{view_} * problem_.tokens * stride + column, stride};
  }

  const AttentionProblem& problem_;
  int index_;  // in [views][heads]
  int view_;
};

// The arguments of AttentionBackward.
template <class Element>
struct AttentionGradients {
  const Element* qkv;
  const Element* out;
  const float* log_sums;
  const Element* out_gradient;
  QueryTerms* terms;
  Element* qkv_gradient;

  AttentionGradients(const AttentionBackward& op, QueryTerms* scratch)
      : qkv(op.qkv.as<const Element>()),
        out(op.out.as<const Element>()),
        log_sums(op.log_sums.data()),
        out_gradient(op.out_gradient.as<const Element>()),
        terms(scratch),
        qkv_gradient(op.qkv_gradient.as<Element>()) {}
};

inline Launch attention_launch(const AttentionPlan& plan) {
  return {dim3(plan.blocks), plan.threads, plan.shared_bytes};
}

}  // namespace simclr::cuda
