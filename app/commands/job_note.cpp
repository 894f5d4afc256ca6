#include "app/commands/job_note.h"

#include <fcntl.h>

#include "app/comm/launch.h"
#include "io/retry.h"
#include "io/writable_file.h"

namespace simclr {

ExitStatus leave_job_note(std::string_view word, ExitStatus status) {
  return is_first_process() ? leave_job_note_alone(word, status) : status;
}

ExitStatus leave_job_note_alone(std::string_view word, ExitStatus status) {
  const std::optional<std::string> path = environment("TRAINER_OUTCOME_FILE");
  if (!path) return status;
  const std::string line = std::string(word) + '\n';
  try {
    retry_io([&] {
      // Not emptied first: of several ranks that fail at once, one may kill another here.
      WritableFile file(*path, O_CREAT);
      file.write(0, line);
      file.resize(std::ssize(line));
      file.close();
    });
  } catch (const std::exception& error) {
    Console(true, false).warn(std::string("TRAINER_OUTCOME_FILE is not written: ") + error.what());
  }
  return status;
}

}  // namespace simclr
