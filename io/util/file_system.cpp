#include "io/util/file_system.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <string_view>

#include "io/util/descriptor.h"
#include "io/util/retry.h"

namespace simclr {
namespace {

[[noreturn]] void fail(const char* verb, const std::string& path, int error = errno) {
  throw_if_transient(path, error);
  throw std::system_error(error, std::generic_category(),
                          std::string("cannot ") + verb + " " + path);
}

// After a call that asked about `path` has failed.
void check_out_of_reach(const std::string& path) {
  if (!means_absent(errno) && errno != EACCES && errno != EPERM) fail("examine", path);
}

// `start` is empty or ends in a slash.
void add_matches(const std::string& start, std::string_view pattern,
                 std::vector<std::string>& paths) {
  const size_t slash = pattern.find('/');
  const std::string component(pattern.substr(0, slash));
  const auto follow = [&](const std::string& name) {
    if (slash == std::string_view::npos) return paths.push_back(start + name);
    add_matches(start + name + '/', pattern.substr(slash + 1), paths);
  };
  if (component.find_first_of("*?[\\") == std::string::npos) {
    if (slash != std::string_view::npos || path_exists(start + component)) follow(component);
    return;
  }
  const std::string folder = start.empty() ? "." : start;
  if (!is_readable(folder)) return;
  for (const FolderEntry& entry : folder_entries(folder)) {
    if (::fnmatch(component.c_str(), entry.name.c_str(), FNM_PERIOD) == 0) follow(entry.name);
  }
}

}  // namespace

bool means_absent(int error) {
  return error == ENOENT || error == ENOTDIR || error == ELOOP || error == ENAMETOOLONG;
}

std::optional<struct stat> status_of(const std::string& path) {
  struct stat status {};
  if (retry_call(path, [&] { return ::stat(path.c_str(), &status); }) == 0) return status;
  check_out_of_reach(path);
  return std::nullopt;
}

bool path_exists(const std::string& path) { return status_of(path).has_value(); }

bool is_folder(const std::string& path) {
  const auto status = status_of(path);
  return status && S_ISDIR(status->st_mode);
}

bool is_file(const std::string& path) {
  const auto status = status_of(path);
  return status && S_ISREG(status->st_mode);
}

bool is_readable(const std::string& path) {
  if (retry_call(path, [&] { return ::access(path.c_str(), R_OK); }) == 0) return true;
  check_out_of_reach(path);
  return false;
}

bool is_same_file(const std::string& left, const std::string& right) {
  const auto first = status_of(left);
  const auto second = first ? status_of(right) : std::nullopt;
  return second && first->st_dev == second->st_dev && first->st_ino == second->st_ino;
}

std::vector<FolderEntry> folder_entries(const std::string& folder, std::error_code& error) {
  std::vector<FolderEntry> entries;
  error = retry_operation(folder, [&](std::error_code& outcome) {
    entries.clear();
    const std::unique_ptr<DIR, int (*)(DIR*)> stream(::opendir(folder.c_str()), ::closedir);
    while (stream) {
      errno = 0;
      const dirent* entry = ::readdir(stream.get());
      if (entry == nullptr) break;
      const std::string_view name = entry->d_name;
      if (name != "." && name != "..") entries.push_back({std::string(name), entry->d_type});
    }
    outcome.assign(errno, std::generic_category());
  });
  return entries;
}

std::vector<FolderEntry> folder_entries(const std::string& folder) {
  std::error_code error;
  std::vector<FolderEntry> entries = folder_entries(folder, error);
  if (error) fail("list", folder, error.value());
  return entries;
}

std::vector<std::string> matching_paths(const std::string& pattern) {
  std::vector<std::string> paths;
  add_matches("", pattern, paths);
  std::sort(paths.begin(), paths.end());
  return paths;
}

std::string read_text(const std::string& path, size_t most) {
  return retry_io([&] {
    const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!file.valid()) fail("read", path);
    std::string text;
    std::array<char, 16384> block{};
    while (text.size() < most) {
      const ssize_t count =
          ::read(file.get(), block.data(), std::min(block.size(), most - text.size()));
      if (count == 0) break;
      if (count < 0 && errno != EINTR) fail("read", path);
      if (count > 0) text.append(block.data(), count);
    }
    return text;
  });
}

std::error_code retry_operation(const std::string& path,
                                const std::function<void(std::error_code&)>& operation) {
  return retry_io([&] {
    std::error_code error;
    operation(error);
    throw_if_transient(path, error.value());
    return error;
  });
}

std::error_code make_folders(const std::string& path) {
  return retry_operation(
      path, [&](std::error_code& error) { std::filesystem::create_directories(path, error); });
}

void remove_file(const std::string& path) {
  if (retry_call(path, [&] { return std::remove(path.c_str()); }) != 0 && errno != ENOENT)
    fail("remove", path);
}

void rename_file(const std::string& from, const std::string& to) {
  int attempts = 0;
  retry_io([&] {
    ++attempts;
    if (std::rename(from.c_str(), to.c_str()) == 0) return;
    const int error = errno;
    const bool done_before = attempts > 1 && error == ENOENT && path_exists(to);
    if (!done_before) fail("write", to, error);
  });
}

void allow_many_open_files() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace simclr
