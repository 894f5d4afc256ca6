#pragma once

#include "app/eval/accuracy.h"
#include "app/eval/feature_reader.h"

namespace simclr {

// logits = weights . features + bias. Both have rows of zeros up to a multiple of 8 classes.
struct LinearClassifier {
  // [rows, padded classes]
  std::vector<float> logits(const EvalContext& context, const FeatureBlock& block) const;
  // Collective. The test set has `all_classes`, of which those after ours are never the answer.
  Accuracy test(const EvalContext& context, const Features& features, int all_classes) const;

  int classes = 0;
  std::vector<float> weights;
  std::vector<float> bias;
};

// Returns the cross-entropy, and replaces the logits by its gradient.
double cross_entropy(std::span<float> logits, int32_t label);

}  // namespace simclr
