// The subcommands. Each is a file of this folder, and main.cpp lists them.
#pragma once

#include <memory>
#include <string_view>

#include "app/cli/console.h"
#include "app/cli/option_set.h"
#include "app/runtime/world.h"

namespace simclr {

enum ExitStatus : int { kFinished = 0, kFailed = 1, kBadInput = 2, kStoppedEarly = 75 };

class Command {
 public:
  virtual ~Command() = default;

  // Binds the options to the command's own fields.
  virtual void declare(OptionSet& options) = 0;
  // On every rank. Errors that all ranks must hear of come from World::sync_errors.
  virtual ExitStatus run(const World& world, Console& console, const OptionSet& options) = 0;
};

// For the Watchdog of a command other than train.
struct StallTimeout {
  void declare(OptionSet& options) {
    options.duration("stall-timeout", seconds,
                     "Abort the command if it makes no progress for this long");
  }

  double seconds = 1800;
};

struct CommandEntry {
  std::string_view name;
  std::string_view summary;
  std::string_view examples;  // indented lines
  std::unique_ptr<Command> (*make)();
};

template <class Concrete>
std::unique_ptr<Command> make_command() {
  return std::make_unique<Concrete>();
}

CommandEntry train_command();
CommandEntry preview_command();
CommandEntry tune_command();
CommandEntry export_command();
CommandEntry embed_command();
CommandEntry eval_command();
CommandEntry predict_command();
CommandEntry compare_command();
CommandEntry pack_command();
CommandEntry inspect_command();
CommandEntry doctor_command();

}  // namespace simclr
