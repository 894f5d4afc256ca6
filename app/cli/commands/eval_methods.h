// The three ways in which `eval` makes a classifier of an encoder, and tests it.
#pragma once

#include "app/eval/knn.h"
#include "app/eval/report.h"
#include "app/eval/task.h"
#include "app/train/fine_tuning.h"

namespace simclr {

enum class Method : uint8_t { kKnn, kLinear, kFineTune };
inline constexpr std::array<std::string_view, 3> kMethodNames = {"knn", "linear", "finetune"};

struct MethodOptions {
  Method method = Method::kKnn;
  KnnOptions knn;
  double l2 = 0;
  FineTuningOptions tuning;
  std::string out;  // for the classifier, if the task has one trial
};

// Both are collective, give a result per trial, and throw FineTuningStopped.
std::vector<TrialResult> evaluate(EvalContext& context, const TrainedModel& model, EvalTask& task,
                                  const MethodOptions& options);
// The model's architecture, with the weights that a run of each trial's seed starts from.
std::vector<TrialResult> evaluate_untrained(EvalContext& context, const TrainedModel& model,
                                            EvalTask& task, const MethodOptions& options);

}  // namespace simclr
