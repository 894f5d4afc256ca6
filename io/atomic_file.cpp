#include "io/atomic_file.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <cerrno>
#include <string>
#include <system_error>

#include "io/descriptor.h"
#include "io/input_error.h"

namespace simclr {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMark = ".partial-";

[[noreturn]] void fail(const fs::path& target) {
  throw std::system_error(errno, std::generic_category(), "cannot write " + target.string());
}

// The name that a temporary was to take, or nothing for any other file.
std::string target_of(const std::string& name) {
  const size_t mark = name.rfind(kMark);
  if (mark == std::string::npos || mark + kMark.size() == name.size()) return {};
  const bool numbered =
      name.find_first_not_of("0123456789", mark + kMark.size()) == std::string::npos;
  return numbered ? name.substr(0, mark) : std::string();
}

void remove_temporaries_of(const fs::path& folder, const std::string& target_or_any) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const std::string target = target_of(entry.path().filename());
    if (!target.empty() && (target_or_any.empty() || target == target_or_any)) {
      fs::remove(entry.path(), ignored);
    }
  }
}

// Some file systems cannot sync a folder, and say so with EINVAL.
void sync(const fs::path& path, const fs::path& target) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid() || (::fsync(file.get()) != 0 && errno != EINVAL)) fail(target);
}

}  // namespace

void write_atomically(const fs::path& target, const std::function<void(const fs::path&)>& write) {
  std::error_code ignored;
  // The rename would replace a device or a pipe, not write to it.
  if (!target.has_filename() ||
      (fs::exists(target, ignored) && !fs::is_regular_file(target, ignored))) {
    throw InputError(fmt::format(
        "{}: is not a file, so it cannot be written. Give the name of a file.", target.string()));
  }
  const fs::path folder = target.has_parent_path() ? target.parent_path() : ".";
  remove_temporaries_of(folder, target.filename());
  const fs::path temporary = fmt::format("{}{}{}", target.string(), kMark, ::getpid());
  if (!Descriptor(::open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666))
           .valid()) {
    const std::string cause = std::generic_category().message(errno);
    throw InputError(
        fmt::format("{}: cannot be created ({}). Choose a folder that exists and is writable.",
                    target.string(), cause));
  }
  try {
    write(temporary);
    sync(temporary, target);
    if (::rename(temporary.c_str(), target.c_str()) != 0) fail(target);
  } catch (...) {
    fs::remove(temporary, ignored);
    throw;
  }
  sync(folder, target);
}

void write_atomically(const fs::path& target, std::string_view content) {
  write_atomically(target, [&](const fs::path& temporary) {
    const Descriptor file(::open(temporary.c_str(), O_WRONLY | O_CLOEXEC));
    if (!file.valid()) fail(target);
    while (!content.empty()) {
      const ssize_t written = ::write(file.get(), content.data(), content.size());
      if (written < 0 && errno != EINTR) fail(target);
      if (written > 0) content.remove_prefix(written);
    }
    if (::fsync(file.get()) != 0 && errno != EINVAL) fail(target);
  });
}

void remove_temporaries(const fs::path& folder) { remove_temporaries_of(folder, ""); }

}  // namespace simclr
