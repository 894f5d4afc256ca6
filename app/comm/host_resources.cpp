#include "app/comm/host_resources.h"

#include <fmt/format.h>
#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <limits>

namespace simclr {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();

// The number after `key` in a file of "key number" lines, or its first number if the key is empty.
int64_t read_number(const fs::path& path, const std::string& key, int64_t otherwise) {
  std::ifstream file(path);
  for (std::string word; !key.empty() && file >> word && word != key;) {
  }
  int64_t number = 0;
  return file >> number ? number : otherwise;
}

// This process's control groups and their ancestors, in version 2 and under `controller` of
// version 1.
std::vector<fs::path> control_groups(const std::string& controller) {
  std::vector<fs::path> groups;
  std::ifstream file("/proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(file, id, ':') &&
                                          std::getline(file, controllers, ':') &&
                                          std::getline(file, path);) {
    if (!controllers.empty() && controllers != controller) continue;
    groups.push_back(fs::path("/sys/fs/cgroup") / controllers);
    for (const fs::path& part : fs::path(path).relative_path())
      groups.push_back(groups.back() / part);
  }
  return groups;
}

}  // namespace

std::vector<int> allowed_cores(int process) {
  std::vector<cpu_set_t> mask(8);  // 8,192 cores
  const size_t bytes = mask.size() * sizeof(cpu_set_t);
  std::vector<int> cores;
  if (sched_getaffinity(process, bytes, mask.data()) != 0) return cores;
  for (size_t core = 0; core < 8 * bytes; ++core) {
    if (CPU_ISSET_S(core, bytes, mask.data())) cores.push_back(static_cast<int>(core));
  }
  return cores;
}

std::string describe_cores(const std::vector<int>& cores) {
  std::string text;
  for (size_t first = 0, last = 0; first < cores.size(); first = ++last) {
    while (last + 1 < cores.size() && cores[last + 1] == cores[last] + 1) ++last;
    text += fmt::format("{}{}", first == 0 ? "" : ",", cores[first]);
    if (last > first) text += fmt::format("-{}", cores[last]);
  }
  return text;
}

int core_quota() {
  int64_t cores = std::numeric_limits<int>::max();
  for (const fs::path& group : control_groups("cpu,cpuacct")) {
    int64_t quota = read_number(group / "cpu.cfs_quota_us", "", 0);
    int64_t period = read_number(group / "cpu.cfs_period_us", "", 0);
    if (quota == 0) std::ifstream(group / "cpu.max") >> quota >> period;
    if (quota > 0 && period > 0) cores = std::min(cores, (quota + period - 1) / period);
  }
  return static_cast<int>(cores);
}

int64_t free_host_bytes(int ranks_on_node) {
  int64_t node = read_number("/proc/meminfo", "MemAvailable:", kUnlimited / 1024) * 1024;
  for (const fs::path& group : control_groups("memory")) {
    // Cached files give way, so only anonymous memory counts as used.
    const fs::path statistics = group / "memory.stat";
    node = std::min(
        {node,
         read_number(group / "memory.max", "", kUnlimited) - read_number(statistics, "anon", 0),
         read_number(group / "memory.limit_in_bytes", "", kUnlimited) -
             read_number(statistics, "total_rss", 0)});
  }
  int64_t share = node / ranks_on_node;
  if (rlimit limit{}; getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    share = std::min(share, static_cast<int64_t>(limit.rlim_cur) -
                                1024 * read_number("/proc/self/status", "VmSize:", 0));
  }
  return std::max<int64_t>(share, 0);
}

}  // namespace simclr
