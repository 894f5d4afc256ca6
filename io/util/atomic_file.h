// Files that are either whole or absent, whenever the process or the machine stops.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

namespace simclr {

// Has `write` fill and close TARGET.partial-PID, which exists and is empty; then syncs it, renames
// it and syncs the folder. On any exception the temporary is removed and the target is as it was.
// Temporaries that a killed process left for the same target are removed first. A target that
// cannot be created throws InputError; a later failure throws std::system_error.
//
// After a TransientIoError, from `write` or from any of these steps, it all starts again on a new
// temporary. So `write` may be called several times.
void write_atomically(const std::filesystem::path& target,
                      const std::function<void(const std::filesystem::path& temporary)>& write);

void write_atomically(const std::filesystem::path& target, std::string_view content);

// The name that a temporary was to take, or nothing for any other file.
std::string target_of_temporary(const std::string& name);

// Removes what killed processes left in a folder where nobody is writing now: with `is_ours`, only
// the temporaries of the names that it accepts.
void remove_temporaries(const std::filesystem::path& folder,
                        const std::function<bool(const std::string& target)>& is_ours = {});

}  // namespace simclr
