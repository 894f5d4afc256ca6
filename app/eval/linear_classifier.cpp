#include "app/eval/linear_classifier.h"

#include <algorithm>

#include "app/nn/initial_model.h"

namespace simclr {
namespace {

constexpr int64_t kRowsAtOnce = 512;

// Without the padding of the classes.
template <class HostWeights>
auto head_tensors(const Architecture& architecture, HostWeights& weights) {
  const ParameterStore store = parameters_of(architecture);
  const auto values = [&](std::string_view name) {
    const Slice& slice = store.find(name)->slice;
    return slice.of(std::span(weights.trained))
        .first(slice.shape.elements() / slice.shape.n * architecture.head.outputs);
  };
  return std::pair(values("head.weight"), values("head.bias"));
}

}  // namespace

LinearHead head_of(const TrainedModel& classifier) {
  const auto [weights, bias] = head_tensors(classifier.architecture, classifier.weights);
  return {{weights.begin(), weights.end()}, {bias.begin(), bias.end()}};
}

TrainedModel with_classifier(const TrainedModel& model, const LinearHead& head) {
  TrainedModel classifier{
      .architecture = model.architecture, .format = model.format, .head_is_classifier = true};
  Architecture& architecture = classifier.architecture;
  architecture.head = {Head::kLinear, 1, architecture.head.hidden, head.classes()};
  classifier.weights = parameters_of(architecture).zeros();
  copy_weights(model, architecture, false, classifier.weights);
  const auto [weights, bias] = head_tensors(architecture, classifier.weights);
  std::ranges::copy(head.weights, weights.begin());
  std::ranges::copy(head.bias, bias.begin());
  return classifier;
}

LinearClassifier::LinearClassifier(EvalContext& context, const LinearHead& head)
    : context_(context),
      bias_(head.bias),
      memory_(*context.device.backend),
      weights_(DeviceBuffer(memory_, std::ssize(head.weights)).upload(head.weights, head.width())),
      features_(memory_, kRowsAtOnce * head.width()),
      products_(memory_, kRowsAtOnce * padded_channels(head.classes())) {}

std::vector<float> LinearClassifier::logits(std::span<const float> features) const {
  const int classes = weights_.rows;
  std::vector<float> logits;
  std::vector<float> products;
  while (!features.empty()) {
    const size_t count = std::min<size_t>(features.size(), kRowsAtOnce * weights_.columns);
    const Matrix rows = features_.upload(features.first(count), weights_.columns);
    const Matrix out = products_.matrix(rows.rows, classes);
    multiply_transposed(memory_.backend(), rows, weights_, out);
    products.resize(out.rows * out.stride);
    products_.download(products);
    for (int row = 0; row < out.rows; ++row) {
      for (int i = 0; i < classes; ++i) logits.push_back(products[row * out.stride + i] + bias_[i]);
    }
    features = features.subspan(count);
  }
  if (std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) return logits;
  throw InputError("the classifier's scores are not finite: its weights are damaged");
}

Accuracy LinearClassifier::test(const Features& features, int all_classes) const {
  const auto score_block = [&](const FeatureBlock& block, const UseScores& use) {
    const std::vector<float> scores = logits(block.values);
    for (int row = 0; row < block.rows(); ++row) {
      if (block.labels[row] == kNoLabel) continue;
      use(block.labels[row], softmax(std::span(scores).subspan(row * bias_.size(), bias_.size())));
    }
  };
  const World& world = context_.world;
  return measure_accuracy(world, all_classes, [&](const UseScores& use) {
    for (int64_t first = 0; first < features.blocks(); first += world.size()) {
      context_.advance("Scoring images", first * features.block_rows, features.count);
      const size_t own = first / world.size();
      world.sync_errors([&] {
        if (own < features.own.size()) score_block(features.own[own], use);
      });
    }
  });
}

std::vector<double> softmax(std::span<const float> logits) {
  constexpr double kLeastExponent = -690;  // leaves a normal number after the division
  const double largest = std::ranges::max(logits);
  std::vector<double> probabilities(logits.size());
  double sum = 0;
  for (size_t i = 0; i < logits.size(); ++i)
    sum += probabilities[i] = std::exp(std::max(logits[i] - largest, kLeastExponent));
  for (double& probability : probabilities) probability /= sum;
  return probabilities;
}

}  // namespace simclr
