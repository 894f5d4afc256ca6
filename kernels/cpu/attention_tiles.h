// Attention's passes between its matrix products.
//
// A tile of scores has a row for each key and a column for each query, so that a softmax runs down
// a column and never adds the lanes of a vector. Rows, and the arrays with a value for each query,
// are read and written up to a whole vector.
#pragma once

#include "kernels/cpu/panels.h"

namespace simclr::cpu {

inline constexpr int kMostQueries = 128;  // of a tile

struct ScoreTile {
  int keys;
  int queries;
  int64_t stride;
  float scale;  // which the scores still lack
  DType type;   // of the words that a pass leaves for gemm.h
};

// Each query's softmax over the keys so far.
struct OnlineSoftmax {
  float largest[kMostQueries];      // score, before scaling; -infinity at first
  float sums[kMostQueries];         // of exp((score - largest) * scale); 0 at first
  float corrections[kMostQueries];  // what the last tile multiplied the earlier terms by
};

// Replaces the scores with their terms of the sums, as words whose k counts the keys.
void exponentiate_scores(const ScoreTile& tile, float* scores, OnlineSoftmax& softmax);

struct SoftmaxGradient {
  const float* log_sums;
  const float* deltas;  // out . out_gradient
  // In: the scores, and the gradient of the probabilities. Out: the probabilities, and the gradient
  // of the unscaled scores, as words whose k counts the queries.
  float* scores;
  float* gradient;
  // Out: the latter as words whose k counts the keys. In fp32 this must be `gradient`.
  float* gradient_by_key;
};
void backpropagate_softmax(const ScoreTile& tile, const SoftmaxGradient& pass);

// out[i] = the dot product of the two rows i.
void dot_rows(const Rows& a, const Rows& b, float* out);

// Multiplies fp32 row i by factors[i], if there are any, and stores it in the tensor's row i.
void store_rows(const Rows& rows, const float* factors, const Tensor& out);

}  // namespace simclr::cpu
