#pragma once

#include <algorithm>
#include <atomic>

#include "tensord/core/tensor.h"

namespace tensord::engine {

// The single memory limit for stored tensors, uploads and scratch. Thread-safe.
//
// An upload reserves its memory before its data arrives. To keep a slow upload from shutting out
// small requests, those requests may borrow a little of the memory that is not yet filled.
class Budget {
 public:
  static constexpr int64_t kUnlimited = int64_t{1} << 62;
  static constexpr int64_t kMostToLend = 32 << 20;

  explicit Budget(int64_t limit) : limit_(limit) {}

  // Whether Reserve() would succeed now.
  absl::Status CheckRoom(int64_t bytes) const { return CheckRoom(bytes, used_); }

  absl::Status Reserve(int64_t bytes) {
    int64_t used = used_.load();
    do {
      TD_RETURN_IF_ERROR(CheckRoom(bytes, used));
    } while (!used_.compare_exchange_weak(used, used + bytes));
    int64_t peak = peak_.load();
    while (used + bytes > peak && !peak_.compare_exchange_weak(peak, used + bytes)) {
    }
    return absl::OkStatus();
  }

  void Release(int64_t bytes) { used_ -= bytes; }

  // Changes the count of reserved bytes that uploads have yet to fill.
  void AddUnfilled(int64_t bytes) { unfilled_ += bytes; }
  // Fails if a finished upload needs memory that is still lent out.
  absl::Status CheckRepaid() const {
    const int64_t excess = used_ - unfilled_ - limit_;
    return excess > 0 ? OutOfMemory(excess, 0) : absl::OkStatus();
  }

  int64_t limit() const { return limit_; }
  int64_t used() const { return used_; }
  // The most that was in use since the start, or the last reset.
  int64_t peak() const { return peak_; }
  void ResetPeak() { peak_ = used(); }

 private:
  absl::Status CheckRoom(int64_t bytes, int64_t used) const {
    const int64_t loan = std::min({unfilled_.load(), kMostToLend, limit_ / 8});
    if (bytes <= limit_ - used + (bytes <= loan ? loan : 0)) return absl::OkStatus();
    return OutOfMemory(bytes, std::max<int64_t>(limit_ - used, 0));
  }

  absl::Status OutOfMemory(int64_t needed, int64_t free) const {
    return absl::ResourceExhaustedError(
        absl::StrCat("out of memory: ", BytesText(needed), " more are needed, and ",
                     BytesText(free), " of the ", BytesText(limit_), " limit are free"));
  }

  const int64_t limit_;
  std::atomic<int64_t> unfilled_ = 0;
  std::atomic<int64_t> used_ = 0;
  std::atomic<int64_t> peak_ = 0;
};

// Memory that a library allocates itself, counted in a budget until destruction. Only one thread at
// a time may grow it.
class Reservation {
 public:
  explicit Reservation(Budget& budget) : budget_(budget) {}
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation() { budget_.Release(bytes_); }

  // It never shrinks.
  absl::Status GrowTo(int64_t bytes) {
    if (bytes <= bytes_) return absl::OkStatus();
    TD_RETURN_IF_ERROR(budget_.Reserve(bytes - bytes_));
    bytes_ = bytes;
    return absl::OkStatus();
  }
  absl::Status GrowBy(int64_t bytes) { return GrowTo(bytes_ + bytes); }

  int64_t bytes() const { return bytes_; }

 private:
  Budget& budget_;
  std::atomic<int64_t> bytes_ = 0;
};

}  // namespace tensord::engine
