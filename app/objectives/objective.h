// The interface of a training objective. Each is one file of this folder, listed in list.cpp.
#pragma once

#include <cmath>
#include <memory>

#include "app/loader/augmentation.h"
#include "app/nn/mlp.h"

namespace simclr {

// The options that only objectives read.
struct LossOptions {
  void declare(OptionSet& options);

  double temperature = 0.2;
};

// What an objective is made from.
struct ObjectiveConfig {
  LossOptions loss;
  int batch_size = 0;  // over all ranks
  int outputs = 0;     // of the head, without padding
  int view_size = 0;
  AugmentConfig augment;
};

struct ObjectiveSpec {
  std::vector<ViewGroup> views;  // the first has the run's --image-size
  Purpose random_purpose = Purpose::kViews;
  bool normalizes = false;  // embeddings are L2-normalised
  bool needs_labels = false;
  std::vector<std::string> metrics{"loss", "top1"};  // their names in the log; the loss is first

  // The loss of a model that has learned nothing, if staying there deserves a warning.
  double chance_loss = NAN;
  std::string chance_formula;
  double chance_margin = 0.01;  // a loss within this fraction of it counts as at chance
  std::string divergence_advice = "Lower --lr";
};

// What may change at every step. It lives in the back end's memory, so a captured graph sees the
// current values.
struct StepScalars {
  UpdateScalars optimizer;
  float objective[4]{};  // NOLINT(*-c-arrays): the host takes addresses in the device's copy
};

// Rank r owns images [bounds[r], bounds[r + 1]) of a global batch.
struct BatchShares {
  int images() const { return static_cast<int>(bounds.back()); }
  int first() const { return static_cast<int>(bounds[rank]); }
  int owned() const { return static_cast<int>(bounds[rank + 1] - bounds[rank]); }
  int ranks() const { return static_cast<int>(bounds.size()) - 1; }
  // The bounds of an all-gather of so many values per image.
  std::vector<int64_t> scaled(int64_t values) const {
    std::vector<int64_t> result = bounds;
    for (int64_t& bound : result) bound *= values;
    return result;
  }

  std::vector<int64_t> bounds;
  int rank = 0;
};

// Where an objective takes its inputs and leaves its results, in the back end's memory.
struct LossBuffers {
  // For each view group, this rank's rows. A rank that owns no image still has those of one.
  std::vector<Embeddings> embeddings;
  std::span<const double> totals;       // for each metric, its sum over all ranks
  double terms = 0;                     // in each of those sums
  std::span<const float> unit_vectors;  // of all ranks, for the log's embedding_spread; or empty
};

struct LossContext {
  Backend& backend;
  Collectives& collectives;
  std::span<const int32_t> labels;  // of this rank's images, if they are needed; negative for none
  const StepScalars* scalars = nullptr;
  const UpdateState* state = nullptr;  // for its loss scale; null if no gradient is wanted
};

class Objective {
 public:
  virtual ~Objective() = default;

  virtual ObjectiveSpec spec() const = 0;
  // On the host before each step; `progress` runs from 0 to 1. The optimizer's are already set.
  virtual void schedule(double /*progress*/, StepScalars& /*scalars*/) const {}

  // Allocates for embeddings of this padded width. Throws InputError for shares that it cannot use.
  virtual LossBuffers plan(Memory& memory, const BatchShares& shares, int width) = 0;
  // Queues the work from all of a step's embeddings to the totals and the embeddings' gradients.
  // Those are of the mean loss over all ranks, times the loss scale: ranks' parameter gradients are
  // summed, never averaged.
  virtual void forward_backward(const LossContext& context) const = 0;
};

struct ObjectiveEntry {
  std::string_view name;
  std::string_view summary;  // for --help
  std::unique_ptr<Objective> (*make)(const ObjectiveConfig&);
  // Options, as a user would type them, whose defaults differ from SimCLR's.
  std::vector<std::pair<std::string_view, std::string>> defaults;
};

template <class Concrete>
std::unique_ptr<Objective> make_objective(const ObjectiveConfig& config) {
  return std::make_unique<Concrete>(config);
}

enum class ObjectiveId : uint8_t {};  // a place in the list

const ObjectiveEntry& objective_entry(ObjectiveId id);
// By ObjectiveId. The last is fine-tuning's cross-entropy, which --objective does not offer.
std::span<const std::string_view> objective_names();
ObjectiveId fine_tuning_objective();
// For --help: what each objective that it offers is, and the defaults that it changes.
std::string describe_objectives();

}  // namespace simclr
