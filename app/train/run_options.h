// When a run stops early, logs and saves. Pre-training and fine-tuning share these options.
#pragma once

#include "app/cli/option_set.h"

namespace simclr {

enum class Outcome : uint8_t { kReachedEnd, kOutOfTime, kSignalled };

struct RunOptions {
  void declare_max_time(OptionSet& options);
  void declare_reports(OptionSet& options);

  bool saves_on_the_way() const {
    return save_every > 0 || save_every_epochs > 0 || save_every_minutes > 0;
  }

  int64_t max_steps = -1;
  double max_seconds = 0;
  int64_t log_every = 10;
  int64_t save_every = 0;
  int64_t save_every_epochs = 0;
  double save_every_minutes = 5;
  int keep = 3;
};

}  // namespace simclr
