#pragma once

#include <cstring>
#include <deque>
#include <mutex>

#include <gtest/gtest.h>

#include "tensord/engine/device/cpu_lane.h"

namespace tensord::test {

// A lane that, like a GPU's, does its work only when it is waited for, and that fails on demand.
// Memory that is let go too early is overwritten, so that the late work reads nonsense.
class LateLane final : public engine::CpuLane, private engine::HostMemory {
 public:
  explicit LateLane(engine::Budget& budget) : CpuLane(budget), HostMemory(budget) {}

  ~LateLane() override { EXPECT_TRUE(queue_.empty()) << "work was left on the lane"; }

  // The allocation, copy, launch or wait with this number, from 1, fails.
  void FailAt(int call) { calls_until_failure_ = call; }
  bool failed() const { return calls_until_failure_ == 0; }

  // Runs just before the next wait does its work.
  std::function<void()> before_wait;

  void StageUploadsIn(size_t bytes) {
    upload_staging_.resize(bytes);
    staging().uploads = upload_staging_;
  }

  void StageResultsIn(std::span<char> results) { staging().results = results; }

  engine::Memory& memory() override { return *this; }

  absl::Status Upload(void* destination, const void* source, int64_t bytes) override {
    return Queue([this, destination, copy = std::string(static_cast<const char*>(source), bytes)] {
      return CpuLane::Upload(destination, copy.data(), std::ssize(copy));
    });
  }

  absl::Status Transfer(void* destination, const engine::ByteRows& source) override {
    return Queue([=, this] { return CpuLane::Transfer(destination, source); });
  }

  absl::Status Launch(const engine::Kernel& kernel) override {
    return Queue([this, &kernel] { return kernel(*this); });
  }

  absl::Status Wait() override {
    const std::lock_guard lock(mutex_);
    if (draining_) return absl::OkStatus();
    if (before_wait) std::exchange(before_wait, nullptr)();
    draining_ = true;
    absl::Status status;
    for (; !queue_.empty(); queue_.pop_front()) status.Update(queue_.front()());
    draining_ = false;
    status.Update(MaybeFail());
    return status;
  }

 private:
  absl::Status MaybeFail() {
    return calls_until_failure_ > 0 && --calls_until_failure_ == 0 ? absl::InternalError("injected")
                                                                   : absl::OkStatus();
  }

  absl::Status Queue(std::function<absl::Status()> work) {
    const std::lock_guard lock(mutex_);
    TD_RETURN_IF_ERROR(MaybeFail());
    if (draining_) return work();
    queue_.push_back(std::move(work));
    return absl::OkStatus();
  }

  absl::StatusOr<void*> AllocateRaw(int64_t bytes) override {
    const std::lock_guard lock(mutex_);
    TD_RETURN_IF_ERROR(MaybeFail());
    return HostMemory::AllocateRaw(bytes);
  }

  // In order with this lane's own work, and no other's.
  void FreeRaw(void* data, int64_t bytes) override {
    const std::lock_guard lock(mutex_);
    const auto release = [this, data, bytes] {
      std::memset(data, 0x7B, bytes);
      HostMemory::FreeRaw(data, bytes);
      return absl::OkStatus();
    };
    if (draining_ || queue_.empty()) return release().IgnoreError();
    queue_.emplace_back(release);
  }

  std::recursive_mutex mutex_;  // A request frees its memory after it has returned the lane.
  std::deque<std::function<absl::Status()>> queue_;
  std::vector<char> upload_staging_;
  bool draining_ = false;
  int calls_until_failure_ = -1;
};

}  // namespace tensord::test
