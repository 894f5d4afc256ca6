#include "app/cli/commands/job_note.h"

#include <fcntl.h>
#include <fmt/format.h>

#include "app/runtime/launch.h"
#include "io/util/retry.h"
#include "io/util/writable_file.h"

namespace simclr {
namespace {

void write_note(const char* variable, std::string_view text) {
  const std::optional<std::string> path = environment(variable);
  if (!path) return;
  const std::string line = std::string(text) + '\n';
  try {
    retry_io([&] {
      // Not emptied first: of several ranks that fail at once, one may kill another here.
      WritableFile file(*path, O_CREAT);
      file.write(0, line);
      file.resize(std::ssize(line));
      file.close();
    });
  } catch (const std::exception& error) {
    Console(true, false).warn(fmt::format("{} is not written: {}", variable, error.what()));
  }
}

}  // namespace

ExitStatus leave_job_note(std::string_view word, ExitStatus status) {
  return is_first_process() ? leave_job_note_alone(word, status) : status;
}

ExitStatus leave_job_note(Outcome outcome) {
  if (outcome == Outcome::kReachedEnd) return leave_job_note("finished", kFinished);
  return leave_job_note(outcome == Outcome::kOutOfTime ? "out-of-time" : "signalled",
                        kStoppedEarly);
}

ExitStatus leave_job_note_alone(std::string_view word, ExitStatus status) {
  write_note("TRAINER_OUTCOME_FILE", word);
  return status;
}

void leave_run_folder_note(const std::string& folder) {
  write_note("TRAINER_RUN_FOLDER_FILE", folder);
}

}  // namespace simclr
