// The result of `eval`, for people and for programs.
#pragma once

#include <string>
#include <vector>

#include "app/cli/console.h"
#include "app/eval/accuracy.h"
#include "app/eval/task.h"

namespace simclr {

struct TrialResult {
  Trial trial;
  int64_t train_images = 0;
  Accuracy accuracy;
  std::vector<std::pair<std::string, double>> settings;  // of the method
};

// Over several trials, each figure is the mean of theirs.
struct Report {
  void print(Console& console) const;
  std::string json() const;

  std::string_view method;
  std::vector<std::string> class_names;
  int32_t positive_class = kNoLabel;
  std::vector<TrialResult> trials;    // at least one
  std::vector<TrialResult> baseline;  // as many, or none
};

}  // namespace simclr
