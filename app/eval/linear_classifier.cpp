#include "app/eval/linear_classifier.h"

#include <algorithm>

namespace simclr {

std::vector<float> LinearClassifier::logits(const EvalContext& context,
                                            const FeatureBlock& block) const {
  std::vector<float> logits(block.rows() * bias.size());
  context.dot_products(block.values, weights, static_cast<int>(weights.size() / bias.size()),
                       logits);
  for (size_t row = 0; row < logits.size(); row += bias.size()) {
    for (int i = 0; i < classes; ++i) logits[row + i] += bias[i];
  }
  return logits;
}

Accuracy LinearClassifier::test(const EvalContext& context, const Features& features,
                                int all_classes) const {
  Accuracy accuracy(all_classes);
  for (const FeatureBlock& block : features.own) {
    const std::vector<float> scores = logits(context, block);
    for (int row = 0; row < block.rows(); ++row) {
      if (block.labels[row] != kNoLabel)
        accuracy.add(std::span(scores).subspan(row * bias.size(), classes), block.labels[row]);
    }
  }
  accuracy.sum_over_ranks(context.world);
  return accuracy;
}

double cross_entropy(std::span<float> logits, int32_t label) {
  const float largest = *std::max_element(logits.begin(), logits.end());
  const double margin = double{largest} - logits[label];
  double sum = 0;
  for (float& value : logits) {
    // Any smaller chance could be a subnormal number, which slows the products after it.
    constexpr float kLeastExponent = -50;
    value = std::exp(std::max(value - largest, kLeastExponent));
    sum += value;
  }
  for (float& value : logits) value = static_cast<float>(value / sum);
  logits[label] -= 1;
  return margin + std::log(sum);
}

}  // namespace simclr
