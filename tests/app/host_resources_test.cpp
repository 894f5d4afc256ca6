// Reads copies of /proc and /sys as other hosts have them.
#include "app/runtime/host_resources.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

namespace simclr {
namespace {

class HostResources : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root_); }

  void write(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories((root_ / name).parent_path());
    std::ofstream(root_ / name) << text;
  }

  std::filesystem::path root_ = testing::TempDir() + "host-" + std::to_string(getpid());
};

TEST_F(HostResources, TmpfsCountsAsUsedAndCachedFilesDoNotInVersion2) {
  write("proc/self/cgroup", "0::/job/step\n");
  write("sys/fs/cgroup/job/memory.max", "10000\n");
  write("sys/fs/cgroup/job/memory.stat", "anon 1000\nfile 8000\nshmem 3000\n");
  write("sys/fs/cgroup/job/step/memory.max", "max\n");
  EXPECT_EQ(free_host_bytes(2, root_), 3000);
}

TEST_F(HostResources, TmpfsCountsAsUsedAndCachedFilesDoNotInVersion1) {
  write("proc/self/cgroup", "4:memory:/job\n0::/\n");
  write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "10000\n");
  write("sys/fs/cgroup/memory/job/memory.stat",
        "shmem 0\ntotal_cache 8000\ntotal_rss 1000\ntotal_shmem 3000\n");
  EXPECT_EQ(free_host_bytes(1, root_), 6000);
}

TEST_F(HostResources, TheQuotaIsFoundUnderEveryNameOfItsController) {
  write("sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", "250000\n");
  write("sys/fs/cgroup/cpu/job/cpu.cfs_period_us", "100000\n");
  for (const std::string name : {"cpu", "cpu,cpuacct", "cpuacct,cpu"}) {
    write("proc/self/cgroup", "3:cpuset:/\n2:" + name + ":/job\n");
    EXPECT_EQ(core_quota(root_), 3) << name;
  }
  write("proc/self/cgroup", "3:cpuset:/job\n2:cpuacct:/job\n");
  EXPECT_GT(core_quota(root_), 1000);

  write("proc/self/cgroup", "0::/job\n");
  write("sys/fs/cgroup/job/cpu.max", "400000 100000\n");
  EXPECT_EQ(core_quota(root_), 4);
}

TEST_F(HostResources, HyperthreadsOfOneCoreCountOnce) {
  int core = 0;
  for (const char* siblings : {"0,2", "1,3", "0,2", "1,3", "4-5", "4-5"}) {
    write("sys/devices/system/cpu/cpu" + std::to_string(core++) + "/topology/thread_siblings_list",
          siblings);
  }
  EXPECT_EQ(count_physical_cores({0, 1, 2, 3, 4, 5}, root_), 3);
  EXPECT_EQ(count_physical_cores({2, 3}, root_), 2);
  EXPECT_EQ(count_physical_cores({6, 7}, root_), 2);  // a host that does not say
}

}  // namespace
}  // namespace simclr
