#include "io/util/atomic_file.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <cerrno>
#include <string>
#include <system_error>

#include "io/util/descriptor.h"
#include "io/util/file_system.h"
#include "io/util/input_error.h"
#include "io/util/retry.h"
#include "io/util/writable_file.h"

namespace simclr {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMark = ".partial-";

// Some file systems cannot sync a folder, and say so with EINVAL.
void sync_folder(const fs::path& path, const fs::path& target) {
  const Descriptor folder(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!folder.valid() || (::fsync(folder.get()) != 0 && errno != EINVAL)) fail_to_write(target);
}

WritableFile create(const fs::path& temporary, const fs::path& target) {
  try {
    remove_file(temporary);  // of an earlier attempt
    return WritableFile(temporary, O_CREAT | O_EXCL);
  } catch (const std::system_error& error) {
    throw InputError(
        fmt::format("{}: cannot be created ({}). Choose a folder that exists and is writable.",
                    target.string(), error.code().message()));
  }
}

}  // namespace

void write_atomically(const fs::path& target, const std::function<void(const fs::path&)>& write) {
  // The rename would replace a device or a pipe, not write to it.
  if (const auto status = status_of(target);
      !target.has_filename() || (status && !S_ISREG(status->st_mode))) {
    throw InputError(fmt::format(
        "{}: is not a file, so it cannot be written. Give the name of a file.", target.string()));
  }
  const fs::path folder = target.has_parent_path() ? target.parent_path() : ".";
  remove_temporaries(folder, [&](const std::string& name) { return name == target.filename(); });
  const fs::path temporary = fmt::format("{}{}{}", target.string(), kMark, ::getpid());
  try {
    retry_io([&] {
      // Open all along, so that its sync hears of every write that was lost.
      WritableFile file = create(temporary, target);
      write(temporary);
      file.sync();
      file.close();
      rename_file(temporary, target);
      sync_folder(folder, target);
    });
  } catch (...) {
    ::unlink(temporary.c_str());
    throw;
  }
}

void write_atomically(const fs::path& target, std::string_view content) {
  write_atomically(target, [&](const fs::path& temporary) {
    WritableFile file(temporary);
    file.write(0, content);
    file.close();
  });
}

std::string target_of_temporary(const std::string& name) {
  const size_t mark = name.rfind(kMark);
  if (mark == std::string::npos || mark + kMark.size() == name.size()) return {};
  const bool numbered =
      name.find_first_not_of("0123456789", mark + kMark.size()) == std::string::npos;
  return numbered ? name.substr(0, mark) : std::string();
}

void remove_temporaries(const fs::path& folder,
                        const std::function<bool(const std::string&)>& is_ours) {
  std::error_code unlisted;
  for (const FolderEntry& entry : folder_entries(folder, unlisted)) {
    const std::string target = target_of_temporary(entry.name);
    if (target.empty() || (is_ours && !is_ours(target))) continue;
    const fs::path path = folder / entry.name;
    retry_call(path, [&] { return ::unlink(path.c_str()); });  // another user's may stay
  }
}

}  // namespace simclr
