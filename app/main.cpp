// Picks the command, starts MPI, and turns what the command throws into one message and a status.
#include <fmt/format.h>

#include <algorithm>
#include <thread>

#include "app/cli/command_line.h"
#include "app/cli/commands/command.h"
#include "app/cli/commands/job_note.h"
#include "app/cli/commands/version.h"
#include "app/runtime/agreed_io_error.h"
#include "app/runtime/describe_failure.h"
#include "app/runtime/device.h"
#include "app/runtime/launch.h"
#include "app/runtime/stop_signals.h"
#include "app/runtime/tuning_worker.h"
#include "io/hdf5/start.h"
#include "io/util/retry.h"

namespace simclr {
namespace {

std::vector<CommandEntry> all_commands() {
  return {train_command(),   preview_command(), tune_command(),   eval_command(),
          predict_command(), embed_command(),   export_command(), compare_command(),
          pack_command(),    inspect_command(), doctor_command()};
}

// Takes the command's name off the arguments. Throws InputError.
CommandEntry pick_command(std::vector<std::string>& arguments) {
  if (arguments.empty() || arguments.front().starts_with('-')) return train_command();
  const std::string name = arguments.front();
  arguments.erase(arguments.begin());
  std::vector<std::string_view> names;
  for (const CommandEntry& entry : all_commands()) {
    if (entry.name == name) return entry;
    names.push_back(entry.name);
  }
  const std::string_view meant = nearest(name, names);
  throw InputError(fmt::format("unknown command '{}'; {}", name,
                               meant.empty()
                                   ? "--help lists the commands, and images go after --data"
                                   : fmt::format("did you mean {}?", meant)));
}

std::string help_text(const CommandEntry& entry, const OptionSet& options) {
  std::string text = fmt::format("{}.\n\nUsage: trainer {}", entry.summary, entry.name);
  for (const Option& option : options.all())
    text += option.is_positional ? " " + option.placeholder : "";
  text += " [options]\n\n";
  if (entry.name == "train") {
    text += "Commands, each with its own --help:\n";
    for (const CommandEntry& other : all_commands())
      text += fmt::format("  {:<9}{}\n", other.name, other.summary);
    text += '\n';
  }
  return text + fmt::format(
                    "{}\nExamples:\n{}\nExit status: 0 finished, 2 bad option or input, 75 stopped "
                    "early (run it again), 1 anything else.\n",
                    describe_options(options), entry.examples);
}

// Any other failure leaves no word, so the batch script retries it as it does a lost rank.
ExitStatus note_lone_failure(const std::exception& error) {
  if (dynamic_cast<const LastingIoError*>(&error) != nullptr)
    return leave_job_note_alone("io-error", kStoppedEarly);
  if (dynamic_cast<const InputError*>(&error) != nullptr)
    return leave_job_note_alone("bad-input", kBadInput);
  if (dynamic_cast<const ConnectionError*>(&error) != nullptr)
    return leave_job_note_alone("not-connected", kFailed);
  return kFailed;
}

ExitStatus run_on_all_ranks(std::unique_ptr<Command> command, OptionSet& options,
                            std::span<const std::string> arguments) {
  start_hdf5();
  const World world;
  // Where each process is a world of its own by mistake, still only one of them speaks.
  Console console(world.is_root() && is_first_process(), output_is_terminal());
  ExitStatus status = kFinished;
  try {
    for (const std::string& warning : check_launch(world)) console.warn(warning);
    world.sync_errors([&] { parse_command_line(options, arguments); });
    status = command->run(world, console, options);
    if (status == kFinished) world.sync_errors([&] { console.check_written(); });
  } catch (const AgreedInputError& error) {
    console.error(error.what());
    status = leave_job_note("bad-input", kBadInput);
  } catch (const AgreedIoError& error) {
    console.error(error.what());
    status = leave_job_note("io-error", kStoppedEarly);
  } catch (const AgreedFailure& error) {
    console.error(error.what());
    status = leave_job_note("failed", kFailed);
  } catch (const std::exception& error) {
    // The other ranks know nothing of this, and may be waiting for this one.
    Console(true, false)
        .error(
            fmt::format("rank {} on {}: {}", world.rank(), world.host(), describe_failure(error)));
    world.abort(note_lone_failure(error));
  }
  // A launcher kills all ranks when the first one exits, so everything is finished before any may.
  command.reset();
  world.all_reduce_max(0);
  return status;
}

// Without MPI to wait in, the others give the first process time to speak before they fail. mpirun
// ends them as soon as it has.
void let_first_process_speak() {
  if (!is_first_process())
    std::this_thread::sleep_for(std::chrono::seconds(environment("OMPI_COMM_WORLD_SIZE") ? 20 : 1));
}

int run(std::vector<std::string> arguments) {
  guard_standard_streams();
  if (arguments.size() == 1 && arguments[0] == kTuningWorkerArgument) return serve_tuner();
  Console console(is_first_process(), false);
  const auto has = [&](const char* word) {
    return std::find(arguments.begin(), arguments.end(), word) != arguments.end();
  };
  try {
    const CommandEntry entry = pick_command(arguments);
    std::unique_ptr<Command> command = entry.make();
    OptionSet options;
    command->declare(options);
    if (has("--help") || has("-h") || has("--version")) {
      console.result(has("--version") ? version_text() : help_text(entry, options));
      console.check_written();
      return kFinished;
    }
    if (entry.name == "train") catch_stop_signals();
    if (const std::optional<std::string> hint = prepare_launch()) {
      console.warn(*hint);
      let_first_process_speak();  // MPI_Init is likely to abort
    }
    if (has("--count-ranks")) {
      console.result(count_ranks());
      console.check_written();
      return kFinished;
    }
    return run_on_all_ranks(std::move(command), options, arguments);
  } catch (const InputError& error) {
    console.error(error.what());
    let_first_process_speak();
    return leave_job_note("bad-input", kBadInput);
  } catch (const std::exception& error) {
    console.error(describe_failure(error));
    return kFailed;
  }
}

}  // namespace
}  // namespace simclr

int main(int count, char** arguments) { return simclr::run({arguments + 1, arguments + count}); }
