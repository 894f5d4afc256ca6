#include "app/cli/commands/version.h"

#include <fmt/format.h>

#include "app/runtime/device.h"
#include "commit.h"

namespace simclr {

std::string version_text() {
  std::string libraries = fmt::format("{}, {}", World::library(), SIMCLR_LIBRARIES);
  if (const std::optional<std::string> more = gpu_libraries()) libraries += ", " + *more;
  return fmt::format("trainer {}\nBack ends: {}\nLibraries: {}\nCommit: {}\nCompiler: {}\n",
                     SIMCLR_VERSION, SIMCLR_BACKENDS, libraries, SIMCLR_COMMIT, SIMCLR_COMPILER);
}

}  // namespace simclr
