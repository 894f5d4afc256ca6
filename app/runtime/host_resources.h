// The cores and memory that Linux lets this process have. `root` is where /proc and /sys are.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace simclr {

// The cores in the affinity mask of a process; 0 is this one. Empty if it cannot be read.
std::vector<int> allowed_cores(int process = 0);
// As in "0-3,8".
std::string describe_cores(const std::vector<int>& cores);
// Counts the hyperthreads of one core once.
int count_physical_cores(const std::vector<int>& cores, const std::filesystem::path& root = "/");
// A container's limit on processor time, in cores; huge without one.
int core_quota(const std::filesystem::path& root = "/");

// An equal share of what the node and the job's control group have left.
int64_t free_host_bytes(int ranks_on_node, const std::filesystem::path& root = "/");

}  // namespace simclr
