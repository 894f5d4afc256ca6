// What a TrainConfig changes from step to step.
#include <numbers>

#include "app/train/train_config.h"

namespace simclr {
namespace {

// From 1 to 0 as `progress` runs from 0 to 1.
double falling_cosine(double progress) { return 0.5 * (1 + std::cos(std::numbers::pi * progress)); }

}  // namespace

StepScalars TrainConfig::scalars(const Objective& scheduled, int64_t steps_taken,
                                 int64_t steps_per_epoch) const {
  const auto progress_at = [&](int64_t step) {
    return static_cast<double>(step) / static_cast<double>(steps_per_epoch) / epochs;
  };
  const double progress = progress_at(steps_taken);
  const double growth = std::lerp(weight_decay_growth, 1, falling_cosine(progress));
  StepScalars scalars{{static_cast<float>(learning_rate(steps_taken, steps_per_epoch)),
                       static_cast<float>(weight_decay * growth)}};
  const auto steps_in = [&](double count) { return std::llround(count * steps_per_epoch); };
  scalars.optimizer.frozen_updates[kEncoderGroup] = steps_in(freeze_encoder_epochs);
  scalars.optimizer.frozen_updates[kPrototypesGroup] = steps_in(freeze_prototypes_epochs);
  scalars.optimizer.frozen_updates[kFixedGroup] = INT64_MAX;
  // Every teacher moves at a step's end. For one that moves first, that move is the next step's.
  if (const std::optional<TeacherSpec> spec = scheduled.spec().teacher) {
    scalars.teacher_rate =
        static_cast<float>((1 - loss.teacher_momentum) *
                           falling_cosine(progress_at(steps_taken + (spec->moves_first ? 1 : 0))));
  }
  scheduled.schedule(progress, scalars);
  return scalars;
}

double TrainConfig::learning_rate(int64_t steps_taken, int64_t steps_per_epoch) const {
  double peak = lr;
  if (lr_scaling == LrScaling::kLinear) peak *= batch_size / 256.0;
  if (lr_scaling == LrScaling::kSqrt) peak *= std::sqrt(batch_size / 256.0);
  const auto step = static_cast<double>(steps_taken);
  const double warmup = std::round(warmup_epochs * steps_per_epoch);
  if (step < warmup) return peak * (step + 1) / warmup;
  if (schedule == Schedule::kConstant) return peak;
  const double progress =
      (step - warmup) / (static_cast<double>(epochs) * steps_per_epoch - warmup);
  return peak * (final_lr_fraction + (1 - final_lr_fraction) * falling_cosine(progress));
}

}  // namespace simclr
