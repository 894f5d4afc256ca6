#include "app/runtime/thread_plan.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "app/runtime/host_resources.h"
#include "app/runtime/launch.h"

namespace simclr {

ThreadPlan plan_threads(const World& world) {
  const std::vector<int> cores = allowed_cores();
  const std::vector<std::string> masks = world.all_gather(describe_cores(cores), Scope::kNode);
  const auto sharing = std::count(masks.begin(), masks.end(), describe_cores(cores));
  const int64_t share = std::min<int64_t>(static_cast<int64_t>(cores.size()) / sharing,
                                          core_quota() / world.size(Scope::kNode));
  ThreadPlan plan{
      static_cast<int>(std::max<int64_t>(share, 1)),
      static_cast<int>(std::max<int64_t>(environment_number("OMP_NUM_THREADS", share), 1))};

  const int64_t busy = world.all_reduce_sum(plan.threads, Scope::kNode);
  const int64_t launcher_cores = std::min<int64_t>(allowed_cores(getppid()).size(), core_quota());
  const int64_t offered = environment_number("SLURM_CPUS_ON_NODE", launcher_cores);
  if ((under_mpirun() || srun_tasks() > 0) && plan.threads == static_cast<int>(cores.size()) &&
      2 * busy <= offered) {
    plan.warning = fmt::format(
        "the launcher bound the ranks on {} to {} of its {} cores, and the rest are idle. Use {}",
        world.host(), busy, offered,
        under_mpirun() ? "mpirun --bind-to none, or --map-by slot:PE=N" : "srun --cpus-per-task=N");
  }
  return plan;
}

std::optional<std::string> describe_too_few_cores_for_gpus(const World& world) {
  std::string own;  // a byte for each core
  for (const int core : allowed_cores()) own.append(core - own.size(), '0').push_back('1');
  std::set<int> used;
  for (const std::string& mask : world.all_gather(own, Scope::kNode)) {
    for (size_t core = 0; core < mask.size(); ++core) {
      if (mask[core] == '1') used.insert(static_cast<int>(core));
    }
  }
  const int cores = std::min(count_physical_cores({used.begin(), used.end()}), core_quota());
  const int gpus = world.size(Scope::kNode);
  // The thread that launches the steps polls, and so does NCCL's proxy thread between ranks.
  const int least_cores_per_gpu = world.size() > 1 ? 4 : 2;
  if (cores >= least_cores_per_gpu * gpus) return std::nullopt;
  return fmt::format(
      "the ranks on {} have {} core{} for {} GPU{}, which is too few to keep a GPU busy. {}",
      world.host(), cores, cores == 1 ? "" : "s", gpus, gpus == 1 ? "" : "s", how_to_get_cores());
}

std::string how_to_get_cores() {
  if (!environment("SLURM_JOB_ID")) {
    return under_mpirun() ? "Use mpirun --bind-to none, or a node with more cores"
                          : "Use a node with more cores";
  }
  return fmt::format("Ask Slurm for more cores ({}){}",
                     gpus_allocated() ? "--cpus-per-gpu=8 or more" : "--cpus-per-task",
                     under_mpirun() ? ", and use mpirun --bind-to none" : "");
}

}  // namespace simclr
