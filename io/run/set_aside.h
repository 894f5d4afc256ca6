// Keeps what a new run finds under the names that it is about to write.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "io/run/run_folder.h"

namespace simclr {

// `path` if nothing is there, or else the first of PATH-2, PATH-3... that is free.
std::filesystem::path unused_path(const std::filesystem::path& path);

// Copies the folder's config.toml to config.toml.original, unless it equals `config` or has such a
// copy already. It stays in place, since a job that is started again may need it as its --config.
// Returns the copy, or an empty path.
std::filesystem::path keep_config(const RunFolder& folder, const std::string& config);

// These move files to names with "original" in them, and return those. The first takes the log and
// our TensorBoard files, and the second what would be taken for the run's own temporaries.
std::vector<std::filesystem::path> set_aside_logs(const RunFolder& folder);
std::vector<std::filesystem::path> set_aside_temporaries(const RunFolder& folder);

}  // namespace simclr
