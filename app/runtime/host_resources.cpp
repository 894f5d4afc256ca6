#include "app/runtime/host_resources.h"

#include <fmt/format.h>
#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <limits>
#include <set>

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
// version 1. That may share a hierarchy, as in "cpuacct,cpu", and then has a link of its own name.
std::vector<fs::path> control_groups(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> groups;
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(file, id, ':') &&
                                          std::getline(file, controllers, ':') &&
                                          std::getline(file, path);) {
    const bool listed = ("," + controllers + ",").find("," + controller + ",") != std::string::npos;
    if (!controllers.empty() && !listed) continue;
    groups.push_back(root / "sys/fs/cgroup" / (listed ? controller : ""));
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

int count_physical_cores(const std::vector<int>& cores, const fs::path& root) {
  std::set<int64_t> first_siblings;
  for (const int core : cores) {
    const fs::path topology = root / fmt::format("sys/devices/system/cpu/cpu{}/topology", core);
    first_siblings.insert(read_number(topology / "thread_siblings_list", "", core));
  }
  return static_cast<int>(first_siblings.size());
}

int core_quota(const fs::path& root) {
  int64_t cores = std::numeric_limits<int>::max();
  for (const fs::path& group : control_groups(root, "cpu")) {
    int64_t quota = read_number(group / "cpu.cfs_quota_us", "", 0);
    int64_t period = read_number(group / "cpu.cfs_period_us", "", 0);
    if (quota == 0) std::ifstream(group / "cpu.max") >> quota >> period;
    if (quota > 0 && period > 0) cores = std::min(cores, (quota + period - 1) / period);
  }
  return static_cast<int>(cores);
}

int64_t free_host_bytes(int ranks_on_node, const fs::path& root) {
  int64_t node = read_number(root / "proc/meminfo", "MemAvailable:", kUnlimited / 1024) * 1024;
  for (const fs::path& group : control_groups(root, "memory")) {
    // Cached files give way, so only anonymous memory and tmpfs, such as data staged in /dev/shm,
    // count as used.
    const auto limit = [&](const char* name) { return read_number(group / name, "", kUnlimited); };
    const auto used = [&](const char* key) { return read_number(group / "memory.stat", key, 0); };
    node = std::min({node, limit("memory.max") - used("anon") - used("shmem"),
                     limit("memory.limit_in_bytes") - used("total_rss") - used("total_shmem")});
  }
  int64_t share = node / ranks_on_node;
  if (rlimit limit{}; getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    share = std::min(share, static_cast<int64_t>(limit.rlim_cur) -
                                1024 * read_number("/proc/self/status", "VmSize:", 0));
  }
  return std::max<int64_t>(share, 0);
}

}  // namespace simclr
