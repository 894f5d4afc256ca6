// Everything, beside the data, that decides what a run computes.
#pragma once

#include "app/nn/architecture.h"
#include "app/objectives/objective.h"
#include "io/image/image.h"

namespace simclr {

enum class LrScaling : uint8_t { kNone, kLinear, kSqrt };
enum class Schedule : uint8_t { kCosine, kConstant };
// What weight decay applies to: the weights of convolutions and linear layers; those and a ViT's
// token and position embeddings; or biases and norms too.
enum class Decayed : uint8_t { kWeights, kEmbeddings, kAll };

// The tensors that begin to train together; see UpdateScalars::frozen_updates.
enum UpdateGroup : uint8_t { kHeadGroup, kEncoderGroup, kPrototypesGroup, kFixedGroup };

// Options that a run records only if it uses them. Checkpoint format 1 has none of them.
inline constexpr auto kRareOptions = std::to_array<std::string_view>(
    {"zero-init-residual",       "pred-hidden",         "prototypes",       "jitter-saturation",
     "second-blur-prob",         "solarize-prob",       "local-crops",      "local-size",
     "local-min-scale",          "local-max-scale",     "teacher-momentum", "teacher-temperature",
     "teacher-warmup-epochs",    "invariance-weight",   "variance-weight",  "covariance-weight",
     "encoder-lr-scale",         "layer-decay",         "bias-lr-scale",    "freeze-encoder-epochs",
     "freeze-prototypes-epochs", "weight-decay-growth", "decay-params",     "clip-each-tensor",
     "final-lr-fraction"});

struct TrainConfig {
  // A checkpoint's record may also be that of fine-tuning.
  void declare(OptionSet& options, bool for_checkpoint = false);
  // Fills in the defaults that depend on the data or on other options. Throws InputError.
  void resolve(const OptionSet& options, const ImageFormat& data);

  // Whether an option has no effect on this run. It is then neither recorded nor compared.
  bool ignores(std::string_view option) const;
  // Whether it has none of the options that need checkpoint format 2.
  bool fits_first_format() const;
  // As a checkpoint records it. Parsing throws InputError.
  std::string to_toml() const;
  static TrainConfig from_toml(const std::string& text, const std::string& origin);
  // As in "--lr 0.1 (was 0.2)".
  std::vector<std::string> differences_from(const TrainConfig& earlier) const;

  ObjectiveConfig objective_config() const;
  std::unique_ptr<Objective> make_objective() const;
  std::optional<TeacherSpec> teacher() const { return make_objective()->spec().teacher; }

  // For the step after `steps_taken`.
  double learning_rate(int64_t steps_taken, int64_t steps_per_epoch) const;
  StepScalars scalars(const Objective& scheduled, int64_t steps_taken,
                      int64_t steps_per_epoch) const;

  Architecture architecture;
  bool inherits_head = false;  // the sizes of --init's, in place of the objective's defaults
  Scope sync_bn = Scope::kWorld;
  ViewFormat format;
  AugmentConfig augment;
  ViewOptions views;

  ObjectiveId objective{};
  LossOptions loss;
  int batch_size = 256;
  int micro_batch = 0;

  OptimizerKind optimizer = OptimizerKind::kAdamW;
  double lr = 0;
  LrScaling lr_scaling = LrScaling::kNone;
  double momentum = 0.9;
  double weight_decay = 1e-6;
  double clip_norm = 0;
  Schedule schedule = Schedule::kCosine;
  double warmup_epochs = 0;
  double final_lr_fraction = 0;
  double bias_lr_scale = 1;
  double encoder_lr_scale = 1;
  double layer_decay = 1;
  double weight_decay_growth = 1;
  Decayed decayed = Decayed::kWeights;
  bool clips_each_tensor = false;
  double freeze_encoder_epochs = 0;
  double freeze_prototypes_epochs = 0;

  int epochs = 100;
  int64_t seed = 0;

 private:
  void declare_all(OptionSet& options, bool for_checkpoint);
  void take_objective_defaults(const OptionSet& options);
  void resolve_views(const OptionSet& options);
};

// The side of the views where nobody has chosen one.
int usual_view_size(const ImageFormat& data);

inline constexpr int kLargestBatch = 1 << 20;

}  // namespace simclr
