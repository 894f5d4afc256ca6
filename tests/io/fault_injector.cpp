// For LD_PRELOAD: makes the trainer's calls on files under one folder fail, as a network file
// system's do. tests/io_faults.py sets it up.
//
//   FAULT_FOLDER  only calls on paths under it are counted
//   FAULT_RULES   lines of "KIND FIRST LAST ERRNO TEXT": of the calls of that kind on paths that
//                 contain the text, those numbered FIRST to LAST fail, counting from 1
//   FAULT_RANK    the rank that the rules are for
//   FAULT_LOG     gets "RANK KIND NUMBER ERRNO PATH" for each call, and "RANK pause MS 0 -"
//
// The failures have their real effects. A failed write, sync or close loses the bytes that the
// file has gained since it was opened or synced. A descriptor that has given ESTALE stays stale.
// Every second failed rename has happened. The pause after a failure is logged and skipped.
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <map>
#include <mutex>
#include <sstream>
#include <string>
#include <vector>

namespace {

template <class Function>
Function* real(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string link_of(int descriptor) { return "/proc/self/fd/" + std::to_string(descriptor); }

std::string path_of(int descriptor) {
  std::array<char, PATH_MAX> path{};
  return readlink(link_of(descriptor).c_str(), path.data(), path.size() - 1) > 0 ? path.data() : "";
}

std::string path_of(const char* name) {
  std::array<char, PATH_MAX> folder{};
  if (*name == '/' || getcwd(folder.data(), folder.size()) == nullptr) return name;
  return std::string(folder.data()) + "/" + name;
}

int open_unseen(const std::string& path, int flags) {
  return static_cast<int>(syscall(SYS_openat, AT_FDCWD, path.c_str(), flags | O_CLOEXEC, 0666));
}

off_t size_of(int descriptor) {
  struct stat status {};
  return fstatat(descriptor, "", &status, AT_EMPTY_PATH) == 0 ? status.st_size : 0;
}

thread_local bool has_just_failed = false;

class Injector {
 public:
  Injector() {
    if (std::string(program_invocation_short_name) != "trainer") return;
    folder_ = setting("FAULT_FOLDER");
    rank_ = std::atoi((setting("OMPI_COMM_WORLD_RANK") + setting("PMI_RANK")).c_str());
    log_ = open_unseen(setting("FAULT_LOG"), O_WRONLY | O_CREAT | O_APPEND);
    if (rank_ != std::atoi(setting("FAULT_RANK").c_str())) return;
    std::istringstream lines(setting("FAULT_RULES"));
    for (Rule rule; lines >> rule.kind >> rule.first >> rule.last >> rule.error >> rule.text;)
      rules_.push_back(rule);
  }

  // The errno that this call is to fail with, or 0.
  int judge(const std::string& kind, const std::string& path, int descriptor = -1) {
    if (folder_.empty() || !path.starts_with(folder_)) return 0;
    const std::lock_guard lock(mutex_);
    int error = 0;
    for (Rule& rule : rules_) {
      if (rule.kind != kind || path.find(rule.text) == std::string::npos) continue;
      if (++rule.seen >= rule.first && rule.seen <= rule.last) error = rule.error;
    }
    log(kind, ++counts_[kind], error, path);
    if (descriptor >= 0) error = take_effect(kind, path, descriptor, error);
    has_just_failed = has_just_failed || error != 0;
    return error;
  }

  // The descriptor is new, or its first `size` bytes have been synced.
  void settle(int descriptor, off_t size) {
    const std::lock_guard lock(mutex_);
    descriptors_[descriptor] = {.safe_size = size};
  }

  void log(const std::string& kind, long number, int error, const std::string& path) const {
    const std::string line = std::to_string(rank_) + " " + kind + " " + std::to_string(number) +
                             " " + std::to_string(error) + " " + path + "\n";
    syscall(SYS_write, log_, line.data(), line.size());
  }

 private:
  struct Rule {
    std::string kind;
    long first = 0;
    long last = 0;
    int error = 0;
    std::string text;
    long seen = 0;
  };
  struct Open {
    off_t safe_size = 0;
    bool stale = false;
  };

  int take_effect(const std::string& kind, const std::string& path, int descriptor, int error) {
    Open& open = descriptors_[descriptor];
    if (error == 0) return open.stale ? ESTALE : 0;
    open.stale = open.stale || (error == ESTALE && !path.ends_with("(deleted)"));
    const bool writes = (fcntl(descriptor, F_GETFL) & O_ACCMODE) != O_RDONLY;
    const off_t lost = size_of(descriptor) - open.safe_size;
    if (writes && lost > 0 && (kind == "write" || kind == "sync" || kind == "close")) {
      const int file = open_unseen(link_of(descriptor), O_WRONLY);
      syscall(SYS_pwrite64, file, std::string(lost, '\0').data(), lost, open.safe_size);
      syscall(SYS_close, file);
    }
    return error;
  }

  std::string folder_;
  int rank_ = 0;
  int log_ = -1;
  std::mutex mutex_;
  std::vector<Rule> rules_;
  std::map<std::string, long> counts_;
  std::map<int, Open> descriptors_;
};

// Never destroyed, since calls go on after main.
Injector& injector() {
  static auto* const instance = new Injector;
  return *instance;
}

// Sets errno if the call is to fail, and otherwise leaves it as it was.
template <class Target>
bool fails(const char* kind, Target target) {
  const int before = errno;
  int descriptor = -1;
  if constexpr (std::is_same_v<Target, int>) descriptor = target;
  const int error = injector().judge(kind, path_of(target), descriptor);
  errno = error != 0 ? error : before;
  return error != 0;
}

int opened(int descriptor) {
  if (descriptor >= 0) injector().settle(descriptor, size_of(descriptor));
  return descriptor;
}

FILE* opened(FILE* file) {
  if (file != nullptr) opened(fileno(file));
  return file;
}

DIR* opened(DIR* folder) {
  if (folder != nullptr) opened(dirfd(folder));
  return folder;
}

}  // namespace

// Defines the C library's function `name`, in which `next` is the real one.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define INTERPOSE(Result, name, parameters, ...)                 \
  extern "C" Result interposed_##name parameters __asm__(#name); \
  Result interposed_##name parameters {                          \
    static auto* const next = real<Result parameters>(#name);    \
    __VA_ARGS__;                                                 \
  }
#define INTERPOSE_WITH_64(Result, name, parameters, ...) \
  INTERPOSE(Result, name, parameters, __VA_ARGS__)       \
  INTERPOSE(Result, name##64, parameters, __VA_ARGS__)
// NOLINTEND(bugprone-macro-parentheses)

// clang-format off
INTERPOSE_WITH_64(int, open, (const char* path, int flags, mode_t mode),
                  return fails("open", path) ? -1 : opened(next(path, flags, mode)))
INTERPOSE_WITH_64(FILE*, fopen, (const char* path, const char* mode),
                  return fails("open", path) ? nullptr : opened(next(path, mode)))
INTERPOSE_WITH_64(int, mkstemp, (char* path), return fails("open", path) ? -1 : opened(next(path)))
INTERPOSE(DIR*, opendir, (const char* path),
          return fails("open", path) ? nullptr : opened(next(path)))
INTERPOSE(int, dup, (int from), return opened(next(from)))
INTERPOSE(int, dup3, (int from, int to, int flags), return opened(next(from, to, flags)))

INTERPOSE(ssize_t, read, (int file, void* out, size_t count),
          return fails("read", file) ? -1 : next(file, out, count))
INTERPOSE(ssize_t, __read_chk, (int file, void* out, size_t count, size_t room),
          return fails("read", file) ? -1 : next(file, out, count, room))
INTERPOSE_WITH_64(ssize_t, pread, (int file, void* out, size_t count, off_t at),
                  return fails("read", file) ? -1 : next(file, out, count, at))
INTERPOSE_WITH_64(void*, readdir, (DIR* folder),
                  return fails("list", dirfd(folder)) ? nullptr : next(folder))

INTERPOSE(ssize_t, write, (int file, const void* bytes, size_t count),
          return fails("write", file) ? -1 : next(file, bytes, count))
INTERPOSE(ssize_t, writev, (int file, const iovec* buffers, int count),
          return fails("write", file) ? -1 : next(file, buffers, count))
INTERPOSE_WITH_64(ssize_t, pwrite, (int file, const void* bytes, size_t count, off_t at),
                  return fails("write", file) ? -1 : next(file, bytes, count, at))
INTERPOSE(int, fsync, (int file),
          if (fails("sync", file)) return -1;
          injector().settle(file, size_of(file));
          return next(file))
INTERPOSE(int, close, (int file),
          if (!fails("close", file)) return next(file);
          next(file);
          return -1)
INTERPOSE(int, rename, (const char* from, const char* to),
          static int failures = 0;
          if (!fails("rename", to)) return next(from, to);
          const int error = errno;
          if (failures++ % 2 == 0) next(from, to);
          errno = error;
          return -1)

INTERPOSE_WITH_64(int, stat, (const char* path, void* out),
                  return fails("stat", path) ? -1 : next(path, out))
INTERPOSE_WITH_64(int, lstat, (const char* path, void* out),
                  return fails("stat", path) ? -1 : next(path, out))
INTERPOSE_WITH_64(int, fstat, (int file, void* out),
                  return fails("stat", file) ? -1 : next(file, out))
INTERPOSE_WITH_64(int, statvfs, (const char* path, void* out),
                  return fails("stat", path) ? -1 : next(path, out))
INTERPOSE(int, access, (const char* path, int mode),
          return fails("stat", path) ? -1 : next(path, mode))

INTERPOSE(int, mkdir, (const char* path, mode_t mode),
          return fails("change", path) ? -1 : next(path, mode))
INTERPOSE(int, unlink, (const char* path), return fails("change", path) ? -1 : next(path))
INTERPOSE(int, remove, (const char* path), return fails("change", path) ? -1 : next(path))
INTERPOSE_WITH_64(int, ftruncate, (int file, off_t size),
                  return fails("change", file) ? -1 : next(file, size))

INTERPOSE(int, nanosleep, (const timespec* time, timespec* left),
          if (!has_just_failed) return next(time, left);
          has_just_failed = false;
          injector().log("pause", time->tv_sec * 1000 + time->tv_nsec / 1'000'000, 0, "-");
          return 0)
// clang-format on
