#include "io/run/set_aside.h"

#include <fmt/format.h>

#include "io/run/event_log.h"
#include "io/util/atomic_file.h"
#include "io/util/file_system.h"
#include "io/util/retry.h"

namespace simclr {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSuffix = ".original";

// A link that leads nowhere also takes a name.
bool is_taken(const fs::path& path) {
  struct stat status {};
  return retry_call(path, [&] { return ::lstat(path.c_str(), &status); }) == 0;
}

bool has_content(const fs::path& path) {
  const auto status = status_of(path);
  return status && S_ISREG(status->st_mode) && status->st_size > 0;
}

fs::path numbered(const fs::path& path, int number) {
  return number == 1 ? path : fs::path(fmt::format("{}-{}", path.string(), number));
}

fs::path move_aside(const fs::path& path) {
  fs::path kept = unused_path(path.string() + kSuffix);
  rename_file(path, kept);
  return kept;
}

}  // namespace

fs::path unused_path(const fs::path& path) {
  int number = 1;
  while (is_taken(numbered(path, number))) ++number;
  return numbered(path, number);
}

fs::path keep_config(const RunFolder& folder, const std::string& config) {
  if (!is_file(folder.config())) return {};
  const std::string found = read_text(folder.config());
  if (found == config) return {};
  for (int number = 1;; ++number) {
    fs::path copy = numbered(folder.config().string() + kSuffix, number);
    if (!is_taken(copy)) {
      write_atomically(copy, found);
      return copy;
    }
    // A link to config.toml would change with it.
    if (is_file(copy) && !is_same_file(copy, folder.config()) && read_text(copy) == found)
      return {};
  }
}

std::vector<fs::path> set_aside_logs(const RunFolder& folder) {
  std::vector<fs::path> kept;
  if (has_content(folder.metrics())) kept.push_back(move_aside(folder.metrics()));
  std::vector<fs::path> events = event_files(folder.tensorboard());
  std::erase_if(events, [](const fs::path& path) { return !has_content(path); });
  if (events.empty()) return kept;
  // TensorBoard reads a file whatever its suffix, but shows a subfolder as a run of its own.
  const fs::path& subfolder = kept.emplace_back(unused_path(folder.tensorboard() / "original"));
  if (const std::error_code error = make_folders(subfolder))
    throw std::system_error(error, "cannot make " + subfolder.string());
  for (const fs::path& path : events) rename_file(path, subfolder / path.filename());
  return kept;
}

std::vector<fs::path> set_aside_temporaries(const RunFolder& folder) {
  std::vector<fs::path> kept;
  for (const auto& [name, type] : folder_entries(folder.path())) {
    if (target_of_temporary(name).starts_with(folder.config().filename().string()))
      kept.push_back(move_aside(folder.path() / name));
  }
  for (const auto& [name, type] : folder_entries(folder.checkpoint_folder())) {
    if (is_checkpoint_name(target_of_temporary(name)))
      kept.push_back(move_aside(folder.checkpoint_folder() / name));
  }
  return kept;
}

}  // namespace simclr
