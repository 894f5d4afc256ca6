#include "app/comm/thread_plan.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "app/comm/host_resources.h"
#include "app/comm/launch.h"

namespace simclr {

ThreadPlan plan_threads(const World& world) {
  const std::vector<int> cores = allowed_cores();
  const std::vector<std::string> masks = world.gather(describe_cores(cores), Scope::kNode);
  const auto sharing = std::count(masks.begin(), masks.end(), describe_cores(cores));
  const int64_t share = std::min<int64_t>(static_cast<int64_t>(cores.size()) / sharing,
                                          core_quota() / world.size(Scope::kNode));
  ThreadPlan plan{
      static_cast<int>(std::max<int64_t>(environment_number("OMP_NUM_THREADS", share), 1))};

  const int64_t busy = world.sum(plan.threads, Scope::kNode);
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

}  // namespace simclr
