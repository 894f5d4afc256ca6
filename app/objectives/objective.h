// The interface of a training objective. Each is one file of this folder, listed in list.cpp.
#pragma once

#include <cmath>
#include <memory>

#include "app/loader/view_options.h"
#include "app/nn/mlp.h"

namespace simclr {

// The options that only objectives read.
struct LossOptions {
  void declare(OptionSet& options);

  double temperature = 0.2;
  double teacher_momentum = 0.996;
  double teacher_temperature = 0.04;
  double teacher_warmup_epochs = 0;
  double invariance_weight = 1;
  double variance_weight = 0;
  double covariance_weight = 0;
};

// What an objective is made from.
struct ObjectiveConfig {
  std::vector<ViewGroup> view_groups() const { return views.groups(view_size, augment); }

  LossOptions loss;
  int batch_size = 0;  // over all ranks
  int outputs = 0;     // of the head, without padding
  int view_size = 0;
  AugmentConfig augment;
  ViewOptions views;
  int prototypes = 0;
  int epochs = 1;
};

// Values of a metric at which the model has learned nothing, so that staying there deserves a
// warning.
struct Collapse {
  size_t metric = 0;
  double value = 0;
  double below = 0;  // how far a mean may lie under the value, and over it
  double above = 0;
  std::string state;  // as in "the loss has stayed at chance"
  std::string cures;  // follows "If that lasts, "
};

// A loss that is within this fraction of chance, or over it.
Collapse loss_at_chance(double chance, std::string_view formula, double margin);

// A moving average of the encoder and the projector, which embeds the first view group.
struct TeacherSpec {
  bool starts_as_copy = true;  // or else from a random draw of its own, unless there is --init
  bool moves_first = false;    // before a step's forward pass, and not after its update
  bool is_evaluated = false;   // and exported, in the student's place
};

struct ObjectiveSpec {
  std::vector<ViewGroup> views;  // the first has the run's --image-size
  Purpose random_purpose = Purpose::kViews;
  bool normalizes = false;  // embeddings are L2-normalised
  bool needs_labels = false;
  std::optional<TeacherSpec> teacher;
  std::vector<std::string> metrics{"loss", "top1"};  // their names in the log; the loss is first
  std::vector<Collapse> collapses;
  std::string divergence_advice = "Lower --lr";
};

// What may change at every step. It lives in the back end's memory, so a captured graph sees the
// current values.
struct StepScalars {
  UpdateScalars optimizer;
  float teacher_rate = 0;  // 1 - its momentum
  float objective[4]{};    // NOLINT(*-c-arrays): the host takes addresses in the device's copy
};

// Rank r owns images [bounds[r], bounds[r + 1]) of a global batch.
struct BatchShares {
  int images() const { return static_cast<int>(bounds.back()); }
  int first() const { return static_cast<int>(bounds[rank]); }
  int owned() const { return static_cast<int>(bounds[rank + 1] - bounds[rank]); }
  int most_owned() const { return static_cast<int>(bounds[1]); }
  int ranks() const { return static_cast<int>(bounds.size()) - 1; }
  // The bounds of an all-gather of so many values per image.
  std::vector<int64_t> scaled(int64_t values) const {
    std::vector<int64_t> result = bounds;
    for (int64_t& bound : result) bound *= values;
    return result;
  }
  // Throws InputError.
  void require_image_on_each_rank() const;

  std::vector<int64_t> bounds;
  int rank = 0;
};

// Where an objective takes its inputs and leaves its results, in the back end's memory.
struct LossBuffers {
  // For each view group, this rank's rows. A rank that owns no image still has those of one.
  std::vector<Embeddings> embeddings;
  std::span<const double> totals;       // sums over all ranks, from which the metrics follow
  double terms = 0;                     // in each of those sums
  std::span<const float> unit_vectors;  // of all ranks, for the log's embedding_spread; or empty
  Embeddings targets;                   // the teacher's rows
};

// The tensors of a head's Prototypes.
struct PrototypeTensors {
  std::span<const float> student;
  std::span<const float> teacher;
  std::span<float> center;
  std::span<float> gradient;  // out: this rank's share of the student's
};

struct LossContext {
  Backend& backend;
  Collectives& collectives;
  std::span<const int32_t> labels;  // of this rank's images, if they are needed; negative for none
  const StepScalars* scalars = nullptr;
  const UpdateState* state = nullptr;  // for its loss scale; null if no gradient is wanted
  PrototypeTensors prototypes;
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
  // From the host's copy of the totals. Unless it is overridden, each total is one metric's sum.
  virtual std::vector<double> metrics(std::span<const double> totals, double terms) const;
};

// Options, as a user would type them.
using Defaults = std::vector<std::pair<std::string_view, std::string>>;

struct ObjectiveEntry {
  // Of all three lists, for an encoder of this kind.
  Defaults defaults_for(bool is_vit) const;
  bool has_default(std::string_view option) const;
  // An option that only some objectives read is read by those that have a default for it.
  bool ignores(std::string_view option) const;

  std::string_view name;
  std::string_view summary;  // for --help
  std::unique_ptr<Objective> (*make)(const ObjectiveConfig&);
  // Those that differ from SimCLR's: for any encoder, for a ResNet and for a ViT.
  Defaults defaults;
  Defaults resnet_defaults;
  Defaults vit_defaults;
  HeadStyle head;
  bool takes_local_crops = false;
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
// For --help: what each objective that it offers is.
std::string describe_objectives();

}  // namespace simclr
