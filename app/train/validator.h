// Measures a model while it trains, on copies of its weights and with random numbers of its own.
#pragma once

#include <deque>
#include <optional>

#include "app/eval/knn.h"
#include "app/train/metrics.h"
#include "app/train/train_config.h"
#include "app/train/validation_options.h"

namespace simclr {

struct Validation {
  // The objective's, over whole batches of the training size. NaN if the features were not finite.
  Metrics metrics;
  std::optional<double> knn_top1;
  double effective_rank = NAN;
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

  // Collective. All ranks have the same weights. The teacher's are empty if there is none.
  Validation run(const Weights& weights, Weights teacher, int64_t step, int64_t steps_per_epoch);

 private:
  void measure_loss(const StepScalars& scalars, const PrototypeTensors& prototypes,
                    Metrics& metrics);
  std::optional<double> measure_knn(Features queries);

  EvalContext& context_;
  const ValidationImages& images_;
  TrainConfig config_;  // with the batch size of a validation
  ObjectiveSpec spec_;
  std::vector<int64_t> loss_images_;
  std::deque<InferenceNetwork> networks_;  // one per view group, and then any teacher
  std::deque<FeatureReader> embedders_;    // likewise
  std::optional<FeatureReader> sample_;    // for the effective rank, if the queries are too few
  std::optional<FeatureReader> queries_;
  std::optional<FeatureReader> references_;
  std::optional<KnnClassifier> knn_;
  bool warned_ = false;
  bool warned_of_classes_ = false;
};

}  // namespace simclr
