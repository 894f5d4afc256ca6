#include "app/train/run_options.h"

namespace simclr {

void RunOptions::declare_max_time(OptionSet& options) {
  options
      .duration("max-time", max_seconds,
                "Save a checkpoint and exit with status 75 after this much wall-clock time, such "
                "as 90s, 45m, 2h or HH:MM:SS")
      .optional();
}

void RunOptions::declare_reports(OptionSet& options) {
  options.number("log-every", log_every, at_least(1),
                 "Write a row to the metrics log every N steps");
  options.number("save-every", save_every, at_least(0),
                 "Save a checkpoint every N steps; 0 disables this");
  options.number("save-every-epochs", save_every_epochs, at_least(0, 1e6),
                 "Save a checkpoint every N epochs; 0 disables this");
  options.number("save-every-minutes", save_every_minutes, at_least(0),
                 "Save a checkpoint this many minutes after the previous one; 0 disables this");
  options.number("keep", keep, at_least(1, 1e6),
                 "Number of most recent checkpoints to keep. Older ones are deleted");
}

}  // namespace simclr
