#include "app/comm/launch.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include "io/file_system.h"

namespace simclr {
namespace {

constexpr const char* kSrunCure =
    "Use srun --mpi=pmix (srun --mpi=list shows whether this Slurm has it), or mpirun";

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

bool under_mpirun() { return environment("OMPI_COMM_WORLD_SIZE").has_value(); }

int64_t srun_tasks() {
  return under_mpirun() || !environment("SLURM_STEP_ID")
             ? 0
             : environment_number("SLURM_STEP_NUM_TASKS", 0);
}

bool is_first_process() {
  for (const char* name : {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"}) {
    if (environment(name)) return environment_number(name, 0) == 0;
  }
  return srun_tasks() == 0 || environment_number("SLURM_PROCID", 0) == 0;
}

std::optional<std::string> prepare_launch() {
  if (under_mpirun() || environment("PMIX_RANK")) return std::nullopt;
  if (environment("PMI_RANK")) {
    if (srun_tasks() == 0 || !World::library().starts_with("Open MPI")) return std::nullopt;
    return fmt::format(
        "srun started this job with PMI-2, which most builds of Open MPI cannot use. {}",
        kSrunCure);
  }
  // Cray's and some other MPIs get their ranks from srun in ways of their own.
  if (srun_tasks() > 1 && World::library().starts_with("Open MPI")) {
    throw InputError(
        fmt::format("srun started {} tasks without PMIx, so they cannot find each other. {}",
                    srun_tasks(), kSrunCure));
  }
  // Otherwise Open MPI forks a daemon, or takes a shell under srun for a launch and aborts.
  setenv("OMPI_MCA_ess_singleton_isolated", "1", 0);
  // Lone processes would all share one session folder, and one that ends removes it under another
  // that is starting.
  setenv("OMPI_MCA_orte_create_session_dirs", "0", 0);
  if (srun_tasks() <= 1) unsetenv("SLURM_STEP_ID");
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
                    "would train alone. {} from the "
                    "MPI that this program was built with ({})",
                    expected, kSrunCure, World::library()));
  }
  const int64_t allocated = environment_number("SLURM_NTASKS", 1);
  if (world.size() > 1 || allocated <= 1) return {};
  return {
      fmt::format("this Slurm job has {} tasks, but the program runs as one rank. Start it with "
                  "srun --mpi=pmix or mpirun",
                  allocated)};
}

void check_seen_by_all(const World& world, const std::string& spec) {
  bool seen = false;
  world.together([&] { seen = path_exists(spec) || path_exists(spec.substr(0, spec.rfind(':'))); });
  const std::vector<std::string> blind = world.gather(seen ? "" : world.host());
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
