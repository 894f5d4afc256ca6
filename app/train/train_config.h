// Everything, beside the data, that decides what a run computes.
#pragma once

#include "app/objectives/objective.h"
#include "io/image/image.h"

namespace simclr {

enum class LrScaling : uint8_t { kNone, kLinear, kSqrt };
enum class Schedule : uint8_t { kCosine, kConstant };

struct TrainConfig {
  // A checkpoint's record may also be that of fine-tuning.
  void declare(OptionSet& options, bool for_checkpoint = false);
  // Fills in the defaults that depend on the data or on other options. Throws InputError.
  void resolve(const OptionSet& options, const ImageFormat& data);

  // Whether it has none of the options that need checkpoint format 2.
  bool fits_first_format() const;
  // As a checkpoint records it. Parsing throws InputError.
  std::string to_toml() const;
  static TrainConfig from_toml(const std::string& text, const std::string& origin);
  // As in "--lr 0.1 (was 0.2)".
  std::vector<std::string> differences_from(const TrainConfig& earlier) const;

  std::unique_ptr<Objective> make_objective() const;
  // For the step after `steps_taken`.
  double learning_rate(int64_t steps_taken, int64_t steps_per_epoch) const;
  StepScalars scalars(const Objective& scheduled, int64_t steps_taken,
                      int64_t steps_per_epoch) const;

  Architecture architecture;
  Scope sync_bn = Scope::kWorld;
  ViewFormat format;
  AugmentConfig augment;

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

  int epochs = 100;
  int64_t seed = 0;
};

// The side of the views where nobody has chosen one.
int usual_view_size(const ImageFormat& data);

inline constexpr int kLargestBatch = 1 << 20;

}  // namespace simclr
