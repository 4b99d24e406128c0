// The order of changes to one name: versions, conditions, and changes whose callers have given up.
#include <future>
#include <random>
#include <thread>

#include "tensord/server/state/store.h"
#include "tensord/tests/support/tensors.h"

namespace tensord::test {
namespace {

using namespace engine;
using namespace server;
using absl::StatusCode;

// It keeps nothing, and calls `while_saving` where a disk would take its time.
class SlowShelf final : public PersistentStorage {
 public:
  explicit SlowShelf(std::function<void()> while_saving) : while_saving_(std::move(while_saving)) {}

  absl::Status Save(const Bindings& /*bindings*/, const Interrupt& interrupt) override {
    absl::Status status = Check(interrupt);
    while_saving_();
    return status;
  }
  absl::Status Erase(const std::string& /*name*/) override { return absl::OkStatus(); }

 private:
  const std::function<void()> while_saving_;
};

class VersionTest : public testing::Test {
 protected:
  VersionTest() {
    store_.Attach(std::make_unique<SlowShelf>([this] { while_saving_(); }), {});
  }

  // The value is the length of a tensor that has no data.
  absl::StatusOr<int64_t> Write(const std::string& name, int64_t value,
                                const Lifetime& lifetime = {}, const Conditions& conditions = {}) {
    const auto tensor =
        std::make_shared<DeviceTensor>(DeviceTensor{*TensorSpec::Make(DType::kU8, {value})});
    TD_ASSIGN_OR_RETURN(const Bindings bound,
                        store_.Publish({{name, tensor}}, lifetime, conditions));
    return bound.at(name).version;
  }

  Binding Read(const std::string& name) { return Store::Snapshot(store_).Stat(name).value(); }

  static constexpr Lifetime kPersist = {.persistent = true};
  std::function<void()> while_saving_ = [] {};
  Store store_;
};

TEST_F(VersionTest, AChangeIsMadeOnlyAtTheVersionThatItNames) {
  for (const Lifetime& lifetime : {Lifetime(), kPersist}) {
    const int64_t first = Write("x", 1, lifetime, {{{"x", 0}}}).value();
    EXPECT_TRUE(
        Fails(Write("x", 2, lifetime, {{{"x", 0}}}), StatusCode::kAborted, "expected no tensor"));
    const int64_t second = Write("x", 3, {}, {{{"x", first}}}).value();
    EXPECT_GT(second, first);
    EXPECT_TRUE(Fails(Write("y", 4, lifetime, {{{"x", first}}}), StatusCode::kAborted, "'x'"));
    EXPECT_TRUE(
        Fails(store_.Remove("x", {{{"x", first}}}), StatusCode::kAborted, absl::StrCat(second)));
    EXPECT_EQ(Read("x").tensor->spec.elements(), 3);
    ASSERT_OK(store_.Remove("x", {{{"x", second}}}));
    EXPECT_EQ(store_.size(), 0);
  }
}

TEST_F(VersionTest, AChangeWhoseCallerHasGoneIsNotMade) {
  const Conditions gone = {.interrupt = [] { return absl::CancelledError("gone"); }};
  for (const Lifetime& lifetime : {Lifetime(), kPersist}) {
    const int64_t version = Write("x", 1, lifetime).value();
    EXPECT_TRUE(Fails(Write("x", 2, {}, gone), StatusCode::kCancelled, "gone"));
    EXPECT_TRUE(Fails(store_.Remove("x", gone), StatusCode::kCancelled, "gone"));
    EXPECT_EQ(Read("x").version, version);
  }
}

TEST_F(VersionTest, NoChangeOvertakesOneThatIsBeingSaved) {
  const int64_t guard = Write("guard", 1).value();
  std::vector<std::future<absl::StatusOr<int64_t>>> later;
  while_saving_ = [&] {
    if (!later.empty()) return;
    ASSERT_OK(Write("unrelated", 1));
    // Neither name is persistent yet. Each writer reports when it has had to wait.
    for (const char* name : {"x", "guard"}) {
      const auto asked = std::make_shared<std::atomic<bool>>();
      const Conditions watched = {.interrupt = [asked] {
        *asked = true;
        return absl::OkStatus();
      }};
      later.push_back(
          std::async(std::launch::async, [=, this] { return Write(name, 2, {}, watched); }));
      while (!*asked) std::this_thread::yield();
    }
    EXPECT_EQ(Read("guard").version, guard);
  };
  const int64_t saved = Write("x", 1, kPersist, {{{"guard", guard}}}).value();
  for (auto& future : later) EXPECT_GT(future.get().value(), saved);
  EXPECT_EQ(Read("x").tensor->spec.elements(), 2);
  EXPECT_TRUE(Read("x").persistent);
}

// Versions give the order in which the store says that the writes took effect. That order must
// agree with the callers' own clocks, and with every value that was read.
TEST_F(VersionTest, ConcurrentCallersSeeASingleRegister) {
  struct Operation {
    int64_t begun = 0;
    int64_t ended = 0;  // Or when its caller gave up, if that was sooner.
    int64_t version = 0;
    int64_t value = 0;
    bool writes = false;
    std::optional<int64_t> expected;
  };
  while_saving_ = [] { std::this_thread::sleep_for(std::chrono::microseconds(100)); };
  std::atomic<int64_t> clock = 0;
  std::mutex mutex;
  std::vector<Operation> history = {{.version = Write("x", 0).value(), .writes = true}};
  const auto call = [&](int seed) {
    std::mt19937 random(seed);
    for (int i = 0; i < 300; ++i) {
      Operation operation = {.begun = ++clock};
      const Binding seen = Read("x");
      if (random() % 3 == 0) {
        operation.version = seen.version;
        operation.value = seen.tensor->spec.elements();
        operation.ended = ++clock;
      } else {
        const int64_t deadline = random() % 2 == 0 ? operation.begun + 8 : INT64_MAX;
        Conditions conditions = {.interrupt = [&] {
          return clock > deadline ? absl::DeadlineExceededError("late") : absl::OkStatus();
        }};
        if (random() % 2 == 0) operation.expected = conditions.versions["x"] = seen.version;
        const auto version =
            Write("x", operation.begun, {.persistent = i > 100 && i % 7 == 0}, conditions);
        if (!version.ok()) continue;
        operation = {operation.begun,
                     std::min<int64_t>(++clock, deadline),
                     *version,
                     operation.begun,
                     true,
                     operation.expected};
      }
      const std::lock_guard lock(mutex);
      history.push_back(operation);
    }
  };
  {
    std::array<std::jthread, 6> callers;
    for (int seed = 0; std::jthread & caller : callers) caller = std::jthread(call, seed++);
  }

  std::map<int64_t, int64_t> values;  // By version. A write that failed is not among them.
  for (const Operation& write : history) {
    if (!write.writes) continue;
    ASSERT_TRUE(values.emplace(write.version, write.value).second);
  }
  EXPECT_GT(values.size(), 100);
  EXPECT_EQ(Read("x").version, values.rbegin()->first);
  for (const Operation& operation : history) {
    ASSERT_EQ(values.at(operation.version), operation.value);
    if (operation.expected) {
      ASSERT_EQ(std::prev(values.find(operation.version))->first, *operation.expected);
    }
    for (const Operation& before : history) {
      // A write whose caller gave up may become visible later, but it stays before later writes.
      if (before.ended >= operation.begun ||
          (before.writes && !operation.writes && before.ended == before.begun + 8))
        continue;
      ASSERT_LE(before.version + (operation.writes ? 1 : 0), operation.version);
    }
  }
}

}  // namespace
}  // namespace tensord::test
