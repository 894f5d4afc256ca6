// How many CPU threads a rank uses.
#pragma once

#include <optional>
#include <string>

#include "app/runtime/world.h"

namespace simclr {

struct ThreadPlan {
  int cores = 1;    // this rank's share
  int threads = 1;  // that compute: the cores, unless OMP_NUM_THREADS says otherwise
  std::optional<std::string> warning;
};
// Collective. Ranks that may run on the same cores share them equally.
ThreadPlan plan_threads(const World& world);

// Collective. A warning if this node's ranks, which have a GPU each, lack the cores to feed them.
std::optional<std::string> describe_too_few_cores_for_gpus(const World& world);

// The options that give the ranks of this launch more cores.
std::string how_to_get_cores();

}  // namespace simclr
