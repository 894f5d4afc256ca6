// A file that rank 0 writes while all ranks compute its contents.
#pragma once

#include <filesystem>
#include <functional>

#include "app/runtime/world.h"

namespace simclr {

// Collective: write_atomically() on rank 0, around a `write` that all ranks take part in.
void write_together(const World& world, const std::filesystem::path& target,
                    const std::function<void(const std::filesystem::path& temporary)>& write);

// Collective: World::sync_errors, for work on the file inside write_together().
void write_on_root(const World& world, const std::function<void()>& work);

}  // namespace simclr
