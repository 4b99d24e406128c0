// Some virtual GPUs have no stream-ordered memory pools.
#include <thread>

#include "tensord/server/state/registry.h"
#include "tensord/server/state/stored_programs.h"
#include "tensord/tests/support/tensors.h"

namespace tensord::test {
namespace {

TEST(NoPoolTest, ConcurrentProgramsGetTheirOwnAnswersWithPlainAllocations) {
  const auto device = engine::OpenDevice("cuda", {.memory_pool = false});
  if (absl::IsUnavailable(device.status()) && std::getenv("TENSORD_REQUIRE_GPU") == nullptr) {
    GTEST_SKIP() << device.status();
  }
  ASSERT_OK(device);
  server::Store store;
  const server::Registry registry(**device);
  const auto call = [&](int caller) {
    for (int i = 0; i < 60; ++i) {
      // Short ones replay as graphs, and long ones are too long for a lane to keep their memory.
      const int length = caller % 2 == 0 ? 1000 : 5'000'000 + i;
      const auto request = Parse<v1::RunRequest>(
          absl::StrCat("program {steps {op {fill {dtype: D_TYPE_I32 shape: ", length,
                       " value {integer: ", caller,
                       "}}} outputs {name: 'a'}} steps {op {add {a {name: 'a'} b {name: 'a'}}} "
                       "outputs {name: 'b",
                       caller, "' store: true}} steps {op {sum {input {name: 'b", caller,
                       "'}}} outputs {name: 'c' fetch: true}}}"));
      const engine::Invocation prepared = registry.Prepare(request).value();
      auto outcome = Execute(**device, store, prepared.steps, {}, prepared.scope);
      ASSERT_OK(outcome);
      const HostTensor& sum = *outcome->Find("c");
      EXPECT_EQ(NumberAt(sum.bytes.data(), sum.spec.dtype(), 0), 2.0 * caller * length);
    }
  };
  std::array<std::jthread, 6> callers;
  for (int caller = 0; std::jthread & thread : callers) thread = std::jthread(call, caller++);
}

}  // namespace
}  // namespace tensord::test
