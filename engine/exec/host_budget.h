// Counts the host memory that requests make the server hold: their parsed messages, plans and
// answers, and the names and programs that they leave behind.
#pragma once

#include <atomic>

#include "tensord/core/status.h"

namespace tensord::engine {

// Thread-safe.
class HostBudget {
 public:
  // A request that holds at most kSmallBytes may exceed the limit by the spare bytes, so that large
  // requests cannot shut it out.
  static constexpr int64_t kSmallBytes = 256 << 10;
  static constexpr int64_t kSpareBytes = 64 << 20;

  explicit HostBudget(int64_t limit) : limit_(limit), spare_(kSpareBytes) {}
  // A share of `whole`, which must outlive it. `holder` names the share's owner in error messages.
  HostBudget(HostBudget& whole, double fraction, const char* holder);

  int64_t limit() const { return limit_; }
  int64_t used() const { return used_; }

 private:
  friend class Charge;

  absl::Status Take(int64_t bytes, bool small);
  void Add(int64_t bytes);

  HostBudget* const whole_ = nullptr;
  const char* const holder_ = "requests";
  const int64_t limit_;
  const int64_t spare_;
  std::atomic<int64_t> used_ = 0;
};

// The part of a budget that one request or table holds, released on destruction. Not thread-safe.
class Charge {
 public:
  // Without a budget, nothing is refused.
  explicit Charge(HostBudget* budget = nullptr) : budget_(budget) {}
  Charge(const Charge&) = delete;
  Charge& operator=(const Charge&) = delete;
  ~Charge() { Resize(0); }

  // Call it before the memory is allocated. `purpose` is the subject of the error's message.
  absl::Status Add(int64_t bytes, const char* purpose);
  // Sets the charge without checking the limit, for memory that is freed or already allocated.
  void Resize(int64_t bytes);

  HostBudget* budget() const { return budget_; }
  int64_t bytes() const { return bytes_; }

 private:
  HostBudget* const budget_;
  int64_t bytes_ = 0;
  int64_t taken_ = 0;  // The bytes taken from the budget, which may be a little more than `bytes_`.
};

}  // namespace tensord::engine
