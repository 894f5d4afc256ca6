// Measures a model while it trains, on copies of its weights and with random draws of its own.
#pragma once

#include <optional>

#include "app/eval/knn.h"
#include "app/train/train_config.h"
#include "app/train/validation_options.h"

namespace simclr {

struct Validation {
  // Of NT-Xent, over whole batches of the training size. NaN if the features were not finite.
  double loss = NAN;
  double top1 = NAN;
  std::optional<double> knn_top1;
};

// The images that every validation of a run uses.
struct ValidationImages {
  // Collective. Says where the k-NN monitor's references come from, or why it is off.
  ValidationImages(const World& world, Console& console, const Dataset& training,
                   Dataset validation, const ValidationOptions& options);
  ValidationImages(const ValidationImages&) = delete;
  ValidationImages& operator=(const ValidationImages&) = delete;

  Dataset dataset;
  EvalData data;
  EvalData training_data;
  int64_t most_images;
  LabelledImages queries;     // none if there are too few labels or classes
  LabelledImages references;  // in the training data; none if the queries are each other's
  int classes = 0;
};

class Validator {
 public:
  // Allocates all that it needs on the device.
  Validator(EvalContext& context, ValidationImages& images, const TrainConfig& config);

  int64_t device_bytes() const;
  // Of the features that a rank holds while it validates.
  int64_t host_bytes() const;

  // Collective. All ranks have the same weights.
  Validation run(const Weights& weights);

 private:
  void measure_loss(const Weights& weights, Validation& result);
  std::optional<double> measure_knn();

  EvalContext& context_;
  ModelLayout layout_;
  float temperature_;
  int classes_;
  int batch_size_;
  Memory memory_;
  FoldedEncoder encoder_;
  std::optional<FeatureReader> pairs_;
  std::optional<FeatureReader> queries_;
  std::optional<FeatureReader> references_;
  bool warned_ = false;
  bool warned_of_classes_ = false;
};

}  // namespace simclr
