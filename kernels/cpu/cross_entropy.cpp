// Softmax cross-entropy, with one task per row.
#include <cmath>

#include "kernels/cpu/workers.h"

namespace simclr::cpu {
namespace {

// Zero where the result would be lost in any sum, and could slow a product down as a denormal.
float flushed_exp(float x) { return x < -50 ? 0 : std::exp(x); }

}  // namespace

void prepare(Workers& workers, const CrossEntropy& op) {
  workers.partial_sums(op.labels.size() * kLossTotals);
}

void run(Workers& workers, const CrossEntropy& op) {
  const std::span<double> totals = workers.partial_sums(op.labels.size() * kLossTotals);
  std::fill(op.gradient.begin(), op.gradient.end(), 0.0F);
  workers.for_each(op.rows(), [&](int64_t row, float*) {
    const int label = op.labels[row];
    if (label < 0) return;
    const float* logits = &op.logits[row * op.width()];
    const float target = label < op.classes ? logits[label] : NAN;
    float best_other = -INFINITY;
    for (int i = 0; i < op.classes; ++i) {
      if (i != label) best_other = std::max(best_other, logits[i]);
    }
    const float largest = std::max(target, best_other);
    double sum = 0;
    for (int i = 0; i < op.classes; ++i) sum += flushed_exp(logits[i] - largest);
    totals[row * kLossTotals + kLossSum] = double{largest} - target + std::log(sum);
    totals[row * kLossTotals + kCorrectCount] = target > best_other ? 1 : 0;

    if (op.gradient.empty()) return;
    const double scale = double{op.state->loss_scale} * op.weight;
    float* gradient = &op.gradient[row * op.width()];
    for (int i = 0; i < op.classes; ++i) {
      const double probability = flushed_exp(logits[i] - largest) / sum;
      gradient[i] = static_cast<float>((probability - (i == label ? 1 : 0)) * scale);
    }
  });
  std::fill(op.totals.begin(), op.totals.end(), 0);
  for (size_t i = 0; i < totals.size(); ++i) op.totals[i % kLossTotals] += totals[i];
}

}  // namespace simclr::cpu
