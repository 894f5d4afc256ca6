// Everything, beside the data, that decides what a run computes.
#pragma once

#include "app/cli/option_set.h"
#include "app/loader/augmentation.h"
#include "app/nn/architecture.h"
#include "app/runtime/world.h"
#include "io/image/image.h"

namespace simclr {

enum class LrScaling : uint8_t { kNone, kLinear, kSqrt };
enum class Schedule : uint8_t { kCosine, kConstant };

struct TrainConfig {
  void declare(OptionSet& options);
  // Fills in the defaults that depend on the data or on other options. Throws InputError.
  void resolve(const OptionSet& options, const ImageFormat& data);

  // As a checkpoint records it. Parsing throws InputError.
  std::string to_toml() const;
  static TrainConfig from_toml(const std::string& text, const std::string& origin);
  // As in "--lr 0.1 (was 0.2)".
  std::vector<std::string> differences_from(const TrainConfig& earlier) const;

  // For the step after `steps_taken`.
  double learning_rate(int64_t steps_taken, int64_t steps_per_epoch) const;

  Architecture architecture;
  Scope sync_bn = Scope::kWorld;
  ViewFormat format;
  AugmentConfig views;

  double temperature = 0.2;
  int batch_size = 256;
  int micro_batch = 0;

  OptimizerKind optimizer = OptimizerKind::kAdamW;
  double lr = 0;
  LrScaling lr_scaling = LrScaling::kNone;
  double momentum = 0.9;
  double weight_decay = 1e-6;
  Schedule schedule = Schedule::kCosine;
  double warmup_epochs = 0;

  int epochs = 100;
  int64_t seed = 0;
};

// The side of the views where nobody has chosen one.
int usual_view_size(const ImageFormat& data);

inline constexpr int kLargestBatch = 1 << 20;
inline constexpr int kLargestView = 2048;

}  // namespace simclr
