#include "common/process.h"
#include "tests/support/checks.h"

namespace rankfold {
namespace {

CgroupLimits LimitsOf(const std::map<std::string, std::string>& files) {
  const Folder root;
  for (const auto& [name, content] : files) {
    std::filesystem::create_directories((root.path() / name).parent_path());
    root.Write(name, content);
  }
  return ReadCgroupLimits(root.path());
}

TEST(CgroupTest, TheTightestLimitOfVersion2IsAtAnyLevel) {
  const CgroupLimits limits =
      LimitsOf({{"proc/self/cgroup", "0::/a.slice/b.service\n"},
                {"sys/fs/cgroup/a.slice/memory.max", "1000\n"},
                {"sys/fs/cgroup/a.slice/cpu.max", "max 100000\n"},
                {"sys/fs/cgroup/a.slice/b.service/memory.max", "max\n"},
                {"sys/fs/cgroup/a.slice/b.service/cpu.max", "300000 100000\n"},
                {"sys/fs/cgroup/other.slice/memory.max", "10\n"}});
  EXPECT_EQ(limits.bytes, 1000);
  EXPECT_EQ(limits.cores, 3);
}

TEST(CgroupTest, Version1HasATreeForEachController) {
  const CgroupLimits limits = LimitsOf(
      {{"proc/self/cgroup", "4:memory:/slurm/job_1\n3:cpu,cpuacct:/slurm\n"},
       {"sys/fs/cgroup/memory/slurm/job_1/memory.limit_in_bytes", "2000\n"},
       {"sys/fs/cgroup/cpu,cpuacct/slurm/cpu.cfs_quota_us", "200000\n"},
       {"sys/fs/cgroup/cpu,cpuacct/slurm/cpu.cfs_period_us", "100000\n"}});
  EXPECT_EQ(limits.bytes, 2000);
  EXPECT_EQ(limits.cores, 2);
}

}  // namespace
}  // namespace rankfold
