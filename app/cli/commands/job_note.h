#pragma once

#include <string>
#include <string_view>

#include "app/cli/commands/command.h"
#include "app/train/run_options.h"

namespace simclr {

// Writes one word on how the job ended into the file that $TRAINER_OUTCOME_FILE names, if it is
// set, and returns `status`. A launcher's own status cannot tell a diverged loss from a lost rank,
// and slurm/train.sbatch must retry only one of them. A job that leaves no word was cut off.
// All ranks call this, and the first writes.
ExitStatus leave_job_note(std::string_view word, ExitStatus status);
ExitStatus leave_job_note(Outcome outcome);

// For a rank that is about to abort the others.
ExitStatus leave_job_note_alone(std::string_view word, ExitStatus status);

// Writes the run folder's path into the file that $TRAINER_RUN_FOLDER_FILE names, if it is set.
// After a lost rank slurm/train.sbatch looks there for a new checkpoint.
void leave_run_folder_note(const std::string& folder);

}  // namespace simclr
