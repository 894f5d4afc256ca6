#pragma once

#include "app/cli/console.h"
#include "app/objectives/objective.h"
#include "app/train/metrics.h"

namespace simclr {

// Warns when the mean of a metric over some steps sits at one of its objective's collapsed values.
class CollapseWatch {
 public:
  explicit CollapseWatch(std::span<const Collapse> collapses);

  void record(Console& console, int64_t step, const Metrics& metrics);

 private:
  struct Watched {
    Collapse collapse;
    double sum = 0;
    bool warned = false;
  };

  std::vector<Watched> watched_;
  int steps_ = 0;
};

}  // namespace simclr
