// Passes over the rows of DINO's last layer: weight normalisation both ways, and the centre. These
// are bound by memory, so the build's baseline instruction set will do.
#include <numeric>

#include "kernels/cpu/element.h"
#include "kernels/cpu/workers.h"
#include "kernels/math/weight_norm.h"

namespace simclr::cpu {
namespace {

constexpr int kTaskRows = 128;
// The columns that are converted at once, on the stack.
constexpr int kPiece = 256;

// The count is a multiple of 8.
float dot(const float* a, const float* b, int count) {
  float sums[kChannelMultiple] = {};
  for (int i = 0; i < count; i += kChannelMultiple) {
#pragma GCC unroll 8
    for (int lane = 0; lane < kChannelMultiple; ++lane) sums[lane] += a[i + lane] * b[i + lane];
  }
  return std::accumulate(std::begin(sums), std::end(sums), 0.0F);
}

// Calls visit(the index of a row's first element).
template <class Visit>
void for_each_row(const Workers& workers, int64_t elements, int columns, const Visit& visit) {
  const Blocks blocks(elements / columns, kTaskRows);
  workers.for_each(blocks.count, [&](int64_t block, float*) {
    for (int i = 0; i < blocks.length(block); ++i) visit((blocks.first(block) + i) * columns);
  });
}

}  // namespace

void run(Workers& workers, const WeightNorm& op) {
  const int columns = op.normalized.shape.c;
  for_each_row(workers, op.normalized.shape.elements(), columns, [&](int64_t start) {
    const float* v = &op.weights[start];
    const float scale = inverse_norm(dot(v, v, columns), kSmallestNorm);
    float piece[kPiece];
    for (int first = 0; first < columns; first += kPiece) {
      const int count = std::min(kPiece, columns - first);
#pragma omp simd
      for (int j = 0; j < count; ++j) piece[j] = v[first + j] * scale;
      narrow(std::span(piece, count), op.normalized, start + first);
    }
  });
}

void run(Workers& workers, const WeightNormBackward& op) {
  const int columns = op.columns;
  for_each_row(workers, op.weights.size(), columns, [&](int64_t start) {
    const float* v = &op.weights[start];
    float* g = &op.gradient[start];
    const WeightNormGradient gradient(dot(v, v, columns), dot(v, g, columns), kSmallestNorm);
#pragma omp simd
    for (int j = 0; j < columns; ++j) g[j] = gradient(v[j], g[j]);
  });
}

void run(Workers& workers, const UpdateCenter& op) {
  const int columns = op.prototypes.shape.c;
  const Blocks blocks(op.prototypes.shape.n, kTaskRows);
  workers.for_each(blocks.count, [&](int64_t block, float*) {
    float outputs[kTaskRows] = {};
    float mean[kPiece];
    float piece[kPiece];
    for (int first = 0; first < columns; first += kPiece) {
      const int count = std::min(kPiece, columns - first);
      for (int j = 0; j < count; ++j) mean[j] = static_cast<float>(op.sums[first + j] / op.count);
      for (int i = 0; i < blocks.length(block); ++i) {
        widen(op.prototypes, (blocks.first(block) + i) * columns + first, std::span(piece, count));
        outputs[i] += dot(piece, mean, count);
      }
    }
    float* center = &op.center[blocks.first(block)];
    for (int i = 0; i < blocks.length(block); ++i) center[i] += op.rate * (outputs[i] - center[i]);
  });
}

}  // namespace simclr::cpu
