#include "app/train/run_options.h"

namespace simclr {

void RunOptions::declare_max_time(OptionSet& options) {
  options.duration("max-time", max_seconds, "Save and exit 75 after 90s, 45m, 2h or HH:MM:SS")
      .optional();
}

void RunOptions::declare_reports(OptionSet& options) {
  options.number("log-every", log_every, at_least(1), "Steps between rows of the log");
  options.number("save-every", save_every, at_least(0), "Steps between checkpoints; 0 is off");
  options.number("save-every-epochs", save_every_epochs, at_least(0, 1e6),
                 "Epochs between checkpoints; 0 is off");
  options.number("save-every-minutes", save_every_minutes, at_least(0),
                 "Minutes between checkpoints; 0 is off");
  options.number("keep", keep, at_least(1, 1e6), "Checkpoints to keep");
}

}  // namespace simclr
