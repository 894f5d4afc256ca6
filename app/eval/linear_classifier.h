// A linear head on an encoder's features, as the probe and fine-tuning leave it.
#pragma once

#include "app/eval/accuracy.h"
#include "app/eval/device_matrix.h"
#include "app/nn/trained_model.h"

namespace simclr {

// logits = weights . features + bias
struct LinearHead {
  int classes() const { return static_cast<int>(bias.size()); }
  int width() const { return static_cast<int>(weights.size() / bias.size()); }

  std::vector<float> weights;  // [classes, padded features]
  std::vector<float> bias;
};

// Of a model whose head is a classifier.
LinearHead head_of(const TrainedModel& classifier);
// The encoder of `model`, with this head as its classifier.
TrainedModel with_classifier(const TrainedModel& model, const LinearHead& head);

// The head on the device. An image's scores do not depend on which others it comes with.
class LinearClassifier {
 public:
  LinearClassifier(EvalContext& context, const LinearHead& head);

  // [rows, classes]. Throws InputError if they are not finite.
  std::vector<float> logits(std::span<const float> features) const;
  // Collective. The test set has `all_classes`, of which those after ours are never the answer.
  Accuracy test(const Features& features, int all_classes) const;

 private:
  EvalContext& context_;
  std::vector<float> bias_;
  Memory memory_;
  Matrix weights_;
  DeviceBuffer features_;
  DeviceBuffer products_;
};

// In double precision, so that confident answers still differ. No probability is 0.
std::vector<double> softmax(std::span<const float> logits);

}  // namespace simclr
