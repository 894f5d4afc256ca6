#pragma once

#include <fstream>

#include "app/comm/launch.h"
#include "app/commands/command.h"

namespace simclr {

// Writes one word on how the job ended into the file that $TRAINER_OUTCOME_FILE names, if it is
// set, and returns `status`. A launcher's own status cannot tell a diverged loss from a lost rank,
// and slurm/train.sbatch must retry only one of them. A job that leaves no word was cut off.
inline ExitStatus leave_job_note(std::string_view word, ExitStatus status) {
  const std::optional<std::string> path = environment("TRAINER_OUTCOME_FILE");
  if (path && is_first_process()) std::ofstream(*path) << word << '\n';
  return status;
}

}  // namespace simclr
