#include "app/version.h"

#include <fmt/core.h>

#include "app/comm/world.h"

namespace simclr {

std::string version_text() {
  return fmt::format("trainer {}\nBack ends: {}\nLibraries: {}, {}\n", SIMCLR_VERSION,
                     SIMCLR_BACKENDS, World::library(), SIMCLR_LIBRARIES);
}

}  // namespace simclr
