#include "app/runtime/launch.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "io/util/file_system.h"

namespace simclr {
namespace {

bool built_with_open_mpi() { return World::library().starts_with("Open MPI"); }

bool under_open_mpi_mpirun() { return environment("OMPI_COMM_WORLD_SIZE").has_value(); }

// Hydra is the mpirun of MPICH, Intel MPI and MVAPICH.
bool under_hydra() { return environment("MPI_LOCALNRANKS").has_value(); }

// The launches that suit the MPI of this build.
std::string working_launches() {
  const std::string library = World::library();
  if (library.find("CRAY") != std::string::npos) return "srun --mpi=cray_shasta";
  return fmt::format(
      "srun --mpi={}{}, or the mpirun of the MPI that this program was built with ({})",
      built_with_open_mpi() ? "pmix" : "pmi2",
      library.starts_with("Intel") ? " with I_MPI_PMI_LIBRARY set to libpmi2.so" : "", library);
}

// Whether this process is a command typed into a shell that srun started. A script that wraps each
// rank is no such shell: an interactive one has a terminal, and gives each command a process group.
bool typed_into_srun_shell() {
  const auto task = static_cast<pid_t>(environment_number("SLURM_TASK_PID", 0));
  const pid_t task_group = task > 0 ? getpgid(task) : -1;
  if (task_group <= 0 || task_group == getpgrp()) return false;
  const int terminal = open("/dev/tty", O_RDONLY | O_CLOEXEC);
  if (terminal < 0) return false;
  close(terminal);
  return true;
}

// Hides the step from MPI. A task can join its step only once, and waits there for all the others.
void leave_step() {
  std::vector<std::string> names{"SLURM_STEP_ID"};
  const bool has_pmi2 = environment("PMI_FD").has_value();  // Cray's own PMI_ variables stay
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (text.starts_with("PMIX_") || (has_pmi2 && text.starts_with("PMI_")))
      names.emplace_back(text.substr(0, text.find('=')));
  }
  for (const std::string& name : names) unsetenv(name.c_str());
}

}  // namespace

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

int64_t environment_number(const char* name, int64_t otherwise) {
  const std::optional<std::string> text = environment(name);
  return text ? std::strtoll(text->c_str(), nullptr, 10) : otherwise;
}

bool under_mpirun() { return under_open_mpi_mpirun() || under_hydra(); }

int64_t srun_tasks() {
  return under_mpirun() || !environment("SLURM_STEP_ID")
             ? 0
             : environment_number("SLURM_STEP_NUM_TASKS", 0);
}

bool is_first_process() {
  // Hydra's ranks inherit PMIX_RANK from a shell that srun started.
  if (under_hydra()) return environment_number("PMI_RANK", 0) == 0;
  for (const char* name : {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"}) {
    if (environment(name)) return environment_number(name, 0) == 0;
  }
  return srun_tasks() == 0 || environment_number("SLURM_PROCID", 0) == 0;
}

std::optional<std::string> prepare_launch() {
  // Otherwise MVAPICH binds a rank and all its threads to one core, under any launcher.
  for (const char* name : {"MV2_ENABLE_AFFINITY", "MVP_ENABLE_AFFINITY"}) setenv(name, "0", 0);
  if (srun_tasks() == 1 || (srun_tasks() > 1 && typed_into_srun_shell())) leave_step();

  // The other MPIs start as worlds of one rank under a wrong launcher, which check_launch finds.
  if (!built_with_open_mpi() || under_open_mpi_mpirun()) return std::nullopt;
  if (under_hydra())
    return fmt::format("this mpirun belongs to another MPI. Use {}", working_launches());
  if (environment("PMIX_RANK")) return std::nullopt;
  if (environment("PMI_RANK")) {
    if (srun_tasks() == 0) return std::nullopt;
    return fmt::format(
        "srun started this job with PMI-2, which most builds of Open MPI cannot use. Use {}",
        working_launches());
  }
  if (srun_tasks() > 1) {
    throw InputError(
        fmt::format("srun started {} tasks without PMIx, so they cannot find each other. Use {}",
                    srun_tasks(), working_launches()));
  }
  // Otherwise Open MPI forks a daemon, or takes a shell under srun for a launch and aborts.
  setenv("OMPI_MCA_ess_singleton_isolated", "1", 0);
  // Lone processes would all share one session folder, and one that ends removes it under another
  // that is starting.
  setenv("OMPI_MCA_orte_create_session_dirs", "0", 0);
  unsetenv("SLURM_STEP_ID");
  return std::nullopt;
}

std::vector<std::string> check_launch(const World& world) {
  const int64_t launched =
      std::max(environment_number("OMPI_COMM_WORLD_SIZE", 0), environment_number("PMI_SIZE", 0));
  // Another MPI's mpiexec runs its own helpers as a step, with fewer tasks than ranks.
  const int64_t expected = launched > 0 ? launched : srun_tasks();
  if (world.size() == 1 && expected > 1) {
    throw AgreedInputError(
        fmt::format("the launcher started {} processes, but each is an MPI world of one rank and "
                    "would train alone. Use {}",
                    expected, working_launches()));
  }
  const int64_t allocated = environment_number("SLURM_NTASKS", 1);
  if (world.size() > 1 || allocated <= 1) return {};
  return {
      fmt::format("this Slurm job has {} tasks, but the program runs as one rank. Start it with {}",
                  allocated, working_launches())};
}

std::string count_ranks() {
  const World world;
  check_launch(world);
  const int64_t ranks = world.all_reduce_sum(1);
  return world.is_root() ? fmt::format("MPI ranks: {}\n", ranks) : "";
}

void check_seen_by_all(const World& world, const std::string& spec) {
  bool seen = false;
  world.sync_errors(
      [&] { seen = path_exists(spec) || path_exists(spec.substr(0, spec.rfind(':'))); });
  const std::vector<std::string> blind = world.all_gather(seen ? "" : world.host());
  const auto seeing = std::count(blind.begin(), blind.end(), "");
  if (seeing == 0 || seeing == world.size()) return;
  const auto first = std::find_if(blind.begin(), blind.end(),
                                  [](const std::string& host) { return !host.empty(); });
  throw AgreedInputError(
      fmt::format("{} exists for {} of {} ranks, but not for rank {} on {}; every node must see "
                  "the same files at the same paths",
                  spec, seeing, world.size(), first - blind.begin(), *first));
}

bool gpus_allocated() {
  return environment("SLURM_JOB_GPUS") || environment("SLURM_STEP_GPUS") ||
         environment_number("SLURM_GPUS_ON_NODE", 0) > 0;
}

bool output_is_terminal() {
  // The Python package shows progress itself; see app/cli/console.cpp.
  if (environment("TRAINER_TAGGED_LINES")) return true;
  // A notebook runs commands on a terminal of its own making.
  if (isatty(STDOUT_FILENO) == 0 || environment("JPY_PARENT_PID") ||
      environment("TERM").value_or("dumb") == "dumb")
    return false;
  if (!under_mpirun()) return true;
  // mpirun always gives its ranks a terminal, so ask where its own output goes.
  std::error_code error;
  const std::string target =
      std::filesystem::read_symlink(fmt::format("/proc/{}/fd/1", getppid()), error).string();
  return target.starts_with("/dev/pts/") || target.starts_with("/dev/tty");
}

}  // namespace simclr
