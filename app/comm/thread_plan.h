// How many CPU threads a rank uses.
#pragma once

#include <optional>
#include <string>

#include "app/comm/world.h"

namespace simclr {

struct ThreadPlan {
  int threads = 1;
  std::optional<std::string> warning;
};
// Collective. Ranks that may run on the same cores share them equally.
ThreadPlan plan_threads(const World& world);

}  // namespace simclr
