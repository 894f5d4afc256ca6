// What the launcher's environment says about this job, and the usual mistakes in it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "app/runtime/world.h"

namespace simclr {

// Nothing if the variable is unset or empty.
std::optional<std::string> environment(const char* name);
int64_t environment_number(const char* name, int64_t otherwise);

// ---- Before MPI starts ----

// Open MPI's, or that of MPICH and its relatives.
bool under_mpirun();
// The tasks that srun started as this program. mpirun may itself run inside a step.
int64_t srun_tasks();

// Whether this process is the one that speaks for its job.
bool is_first_process();

// Readies a process to run alone if it has no launcher, or is a command of a shell that srun
// started. Throws InputError where MPI could not start, and returns a hint where it may not.
std::optional<std::string> prepare_launch();

// ---- With MPI ----

// Throws AgreedInputError if MPI's world is not the launcher's. Returns warnings.
std::vector<std::string> check_launch(const World& world);

// Starts and ends MPI, for `trainer --count-ranks`, with which slurm/launch.sh tries a launcher.
// Returns the line to print, which is empty on all ranks but the first. Throws as check_launch
// does.
std::string count_ranks();

// Collective. Throws AgreedInputError if some ranks can see PATH[:PART] and others cannot.
void check_seen_by_all(const World& world, const std::string& spec);

// Whether the job was given GPUs, so that running on the CPU would be a mistake.
bool gpus_allocated();

// Whether standard output ends on a person's terminal, also through mpirun.
bool output_is_terminal();

}  // namespace simclr
