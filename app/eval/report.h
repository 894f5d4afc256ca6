// The result of `eval`, for people and for programs.
#pragma once

#include <string>
#include <vector>

#include "app/cli/console.h"
#include "app/eval/accuracy.h"

namespace simclr {

struct FoldResult {
  int64_t train_images = 0;
  Accuracy accuracy;
  std::vector<std::pair<std::string, double>> settings;  // of the method
};

// Over several folds, each accuracy is their mean.
struct Report {
  void print(Console& console) const;
  std::string json() const;

  std::string_view method;
  std::vector<std::string> class_names;
  std::vector<FoldResult> folds;  // at least one
};

}  // namespace simclr
