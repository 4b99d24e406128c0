#pragma once

#include <atomic>

#include "tensord/core/tensor.h"

namespace tensord::server {

// The one limit on stored tensors, uploads and scratch. Thread-safe.
class Budget {
 public:
  explicit Budget(int64_t limit) : limit_(limit) {}

  absl::Status Reserve(int64_t bytes) {
    int64_t used = used_.load();
    do {
      if (bytes > limit_ - used) {
        return absl::ResourceExhaustedError(absl::StrCat(
            "out of memory: ", BytesText(bytes), " more are needed, and ", BytesText(limit_ - used),
            " of the ", BytesText(limit_), " limit are free"));
      }
    } while (!used_.compare_exchange_weak(used, used + bytes));
    int64_t peak = peak_.load();
    while (used + bytes > peak && !peak_.compare_exchange_weak(peak, used + bytes)) {
    }
    return absl::OkStatus();
  }

  void Release(int64_t bytes) { used_ -= bytes; }

  int64_t limit() const { return limit_; }
  int64_t used() const { return used_; }
  // The most that was in use since the start, or the last reset.
  int64_t peak() const { return peak_; }
  void ResetPeak() { peak_ = used(); }

 private:
  const int64_t limit_;
  std::atomic<int64_t> used_ = 0;
  std::atomic<int64_t> peak_ = 0;
};

}  // namespace tensord::server
