#include "tensord/engine/exec/host_budget.h"

#include "tensord/core/tensor.h"

namespace tensord::engine {

HostBudget::HostBudget(HostBudget& whole, double fraction, const char* holder)
    : whole_(&whole),
      holder_(holder),
      limit_(static_cast<int64_t>(static_cast<double>(whole.limit_) * fraction)),
      spare_(whole.spare_ / 4) {}

absl::Status HostBudget::Take(int64_t bytes, bool small) {
  const int64_t most = limit_ + (small ? spare_ : 0);
  int64_t used = used_.load();
  do {
    if (bytes > most - used) {
      return absl::ResourceExhaustedError(
          absl::StrCat(BytesText(std::max<int64_t>(limit_ - used, 0)), " are free of the ",
                       BytesText(limit_), " that --request-memory-limit allows ", holder_));
    }
  } while (!used_.compare_exchange_weak(used, used + bytes));
  absl::Status status = whole_ != nullptr ? whole_->Take(bytes, small) : absl::OkStatus();
  if (!status.ok()) used_ -= bytes;
  return status;
}

void HostBudget::Add(int64_t bytes) {
  used_ += bytes;
  if (whole_ != nullptr) whole_->Add(bytes);
}

absl::Status Charge::Add(int64_t bytes, const char* purpose) {
  // So that a plan's many small parts seldom touch the counters that all threads share.
  constexpr int64_t kLeastToTake = 16 << 10;
  if (budget_ != nullptr && bytes > taken_ - bytes_) {
    const int64_t more = std::max(bytes - (taken_ - bytes_), kLeastToTake);
    const absl::Status status = budget_->Take(more, more <= HostBudget::kSmallBytes - taken_);
    if (!status.ok()) {
      return absl::ResourceExhaustedError(absl::StrCat("out of host memory: ", purpose, " needs ",
                                                       BytesText(more), " more, and ",
                                                       status.message()));
    }
    taken_ += more;
  }
  bytes_ += bytes;
  return absl::OkStatus();
}

void Charge::Resize(int64_t bytes) {
  if (budget_ != nullptr && bytes != taken_) budget_->Add(bytes - taken_);
  bytes_ = taken_ = bytes;
}

}  // namespace tensord::engine
