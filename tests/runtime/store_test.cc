#include "tensord/server/state/store.h"

#include <filesystem>
#include <random>
#include <thread>

#include "tensord/server/state/periodic.h"
#include "tensord/server/state/state_dir.h"
#include "tensord/server/state/stored_programs.h"
#include "tensord/server/state/transfer.h"
#include "tensord/tests/support/tensors.h"

namespace tensord::test {
namespace {

using namespace engine;
using namespace server;

class StoreTest : public testing::Test {
 protected:
  static constexpr int64_t kBytes = 1000;

  ~StoreTest() override { std::filesystem::remove_all(folder_); }

  std::unique_ptr<Store> OpenStore() {
    auto store = std::make_unique<Store>();
    auto folder = StateDir::Open(*device_, folder_).value();
    StateDir::Loaded loaded = folder->Load().value();
    EXPECT_TRUE(loaded.damage.empty());
    store->Attach(std::move(folder), std::move(loaded.bindings));
    return store;
  }

  TensorRef Filled(char value) {
    Upload upload = Upload::Start(*device_, *TensorSpec::Make(DType::kU8, {kBytes}), {}).value();
    EXPECT_TRUE(upload.Append(std::string(kBytes, value)).ok());
    return std::move(upload).Finish().value();
  }

  static std::map<std::string, std::string> Lasting(const Store& store) {
    std::map<std::string, std::string> contents;
    const Bindings listed = store.List("").value();
    for (const auto& [name, binding] : listed) {
      if (!binding.persistent || binding.expiry != absl::InfiniteFuture()) continue;
      contents[name].assign(static_cast<const char*>(binding.tensor->buffer.get()), kBytes);
    }
    return contents;
  }

  void ChangeAtRandom(Store& store, int seed) {
    std::mt19937 random(seed);
    for (int step = 0; step < 60; ++step) {
      const std::string name(1, static_cast<char>('a' + random() % 3));
      const uint32_t choice = random() % 6;
      if (choice == 0) {
        store.Remove(name).IgnoreError();
      } else if (choice == 1) {
        CopyAndCheck(store, name);
      } else {
        Lifetime lifetime = {.persistent = choice % 2 == 0};
        if (choice > 3) lifetime.ttl = absl::Microseconds(500);
        ASSERT_OK(store.Publish({{name, Filled(static_cast<char>(random()))}}, lifetime));
      }
    }
  }

  void CopyAndCheck(Store& store, const std::string& name) {
    v1::CopyOp copy;
    copy.mutable_input()->set_name(name);
    const Step step = {&copy, {{.name = "a", .store = true, .fetch = true}}};
    const absl::StatusOr<Outcome> outcome = Execute(*device_, store, {&step, 1});
    if (absl::IsNotFound(outcome.status())) return;
    ASSERT_OK(outcome);
    const std::string& bytes = outcome->fetched[0].tensor.bytes;
    EXPECT_EQ(bytes, std::string(kBytes, bytes[0]));
  }

  const std::string folder_ = absl::StrCat(testing::TempDir(), "tensord-state-", getpid());
  const std::unique_ptr<Device> device_ = OpenCpuDevice(1 << 20);
};

TEST_F(StoreTest, TheDiskAgreesWithMemoryAfterRacingChanges) {
  size_t compared = 0;
  std::unique_ptr<Store> store = OpenStore();
  for (int round = 0; round < 8; ++round) {
    {
      const std::jthread expirer =
          Every(std::chrono::milliseconds(1), [&] { store->RemoveExpired(); });
      std::array<std::jthread, 4> threads;
      for (int seed = 4 * round; std::jthread & thread : threads) {
        thread = std::jthread([&, mine = seed++] { ChangeAtRandom(*store, mine); });
      }
    }
    ASSERT_OK(store->Publish({{"c", Filled('c')}}, {.persistent = true}));
    const auto before = Lasting(*store);
    store.reset();
    EXPECT_EQ(device_->budget().used(), 0);
    store = OpenStore();
    EXPECT_EQ(Lasting(*store), before);
    compared += before.size();
  }
  EXPECT_GE(compared, 8);
}

TEST_F(StoreTest, TheNumberOfNamesIsLimited) {
  const TensorRef tensor = Filled(0);
  Bindings many;
  for (size_t i = 0; i < Store::kMaxTensors; ++i) {
    many.emplace_hint(many.end(), absl::StrCat(Store::kMaxTensors + i), Binding{tensor});
  }
  Store store;
  store.Attach(nullptr, std::move(many));
  EXPECT_TRUE(Fails(store.Publish({{"new", tensor}}), absl::StatusCode::kResourceExhausted,
                    "at most 1000000 tensors"));
  ASSERT_OK(store.Publish({{"1000000", tensor}}));
}

}  // namespace
}  // namespace tensord::test
