// The budgets of device and host memory, and what the host allows the process.
#include <filesystem>
#include <fstream>

#include "tensord/core/host.h"
#include "tensord/server/state/transfer.h"
#include "tensord/tests/support/tensors.h"

namespace tensord::test {
namespace {

using namespace engine;
using namespace server;

constexpr auto kExhausted = absl::StatusCode::kResourceExhausted;

TEST(HostBudgetTest, AShareAndItsWholeBothHoldButForSmallRequests) {
  HostBudget whole(100 << 20);
  HostBudget first(whole, 0.75, "the first");
  HostBudget second(whole, 0.75, "the second");
  {
    Charge large(&first);
    EXPECT_TRUE(Fails(large.Add(76 << 20, "it"), kExhausted, "allows the first"));
    ASSERT_OK(large.Add(75 << 20, "it"));
    Charge other(&second);
    EXPECT_TRUE(Fails(other.Add(26 << 20, "it"), kExhausted, "allows requests"));
    ASSERT_OK(other.Add(25 << 20, "it"));
    Charge small(&first);
    ASSERT_OK(small.Add(HostBudget::kSmallBytes, "it"));
    EXPECT_TRUE(Fails(small.Add(1, "the rest"), kExhausted, "the rest needs"));
    large.Resize(1);
    ASSERT_OK(small.Add(1, "the rest"));
  }
  EXPECT_EQ(whole.used() + first.used() + second.used(), 0);
}

TEST(UploadTest, AnUnfinishedOneLendsItsMemoryButNeverOverfillsTheLimit) {
  constexpr int64_t kLimit = 1 << 20;
  const auto device = OpenCpuDevice(kLimit);
  const auto start = [&](int64_t bytes) {
    return Upload::Start(*device, *TensorSpec::Make(DType::kU8, {bytes}), {});
  };
  EXPECT_TRUE(Fails(start(kLimit + 1), kExhausted, "out of memory"));
  for (const bool loan_returns : {true, false}) {
    Upload all = start(kLimit).value();
    EXPECT_EQ(device->budget().used(), 0);
    ASSERT_OK(all.Append("a"));
    EXPECT_TRUE(Fails(start(kLimit / 2), kExhausted, "out of memory"));
    Upload small = start(1).value();
    ASSERT_OK(small.Append("b"));
    TensorRef borrower = std::move(small).Finish().value();
    ASSERT_OK(all.Append(std::string(kLimit - 1, 'a')));
    EXPECT_TRUE(Fails(start(1), kExhausted, "out of memory"));
    if (loan_returns) borrower.reset();
    EXPECT_EQ(std::move(all).Finish().ok(), loan_returns);
  }
}

TEST(CgroupTest, TheTightestLimitOfAnyGroupAboveTheProcessCounts) {
  const std::filesystem::path root = absl::StrCat(testing::TempDir(), "tensord-cgroup-", getpid());
  const auto limits_with = [&](const std::map<std::string, std::string>& files) {
    for (const auto& [name, text] : files) {
      std::filesystem::create_directories((root / name).parent_path());
      std::ofstream(root / name) << text;
    }
    const CgroupLimits limits = ReadCgroupLimits(root);
    std::filesystem::remove_all(root);
    return std::pair(limits.cores.value_or(0), limits.memory_bytes.value_or(0));
  };
  EXPECT_EQ(limits_with({{"proc/self/cgroup", "0::/\n"},
                         {"sys/fs/cgroup/cpu.max", "max 100000\n"},
                         {"sys/fs/cgroup/memory.max", "max\n"}}),
            std::pair(0.0, int64_t{0}));
  EXPECT_EQ(limits_with({{"proc/self/cgroup", "0::/pod/a:b\n"},
                         {"sys/fs/cgroup/pod/cpu.max", "150000 100000\n"},
                         {"sys/fs/cgroup/pod/a:b/cpu.max", "400000 100000\n"},
                         {"sys/fs/cgroup/pod/a:b/memory.max", "4096\n"}}),
            std::pair(1.5, int64_t{4096}));
  // Under version 1, a container sees its own group at the top.
  EXPECT_EQ(limits_with({{"proc/self/cgroup", "2:memory:/docker/1\n1:cpu,cpuacct:/docker/1\n"},
                         {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "200000\n"},
                         {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n"},
                         {"sys/fs/cgroup/memory/memory.limit_in_bytes", "8192\n"}}),
            std::pair(2.0, int64_t{8192}));
}

}  // namespace
}  // namespace tensord::test
