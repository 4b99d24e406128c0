#include "tensord/engine/device/caller_lanes.h"

#include "tensord/engine/device/cpu_lane.h"

namespace tensord::engine {

absl::Status OnCallerThread(LaneWork work) {
  struct Own {
    Budget budget{Budget::kUnlimited};
    CpuLane lane{budget};
  };
  // A lane is too large to create on every call. A nested call from `work` gets a new lane.
  thread_local std::unique_ptr<Own> kept;
  std::unique_ptr<Own> own = kept != nullptr ? std::move(kept) : std::make_unique<Own>();
  absl::Status status = work(own->lane);
  kept = std::move(own);
  return status;
}

#if !TENSORD_WITH_CUDA

static absl::Status NoCudaBuilt() {
  return absl::FailedPreconditionError(
      "expected tensors on the CPU, since this build of tensord has no CUDA back end");
}

absl::Status OnCallerStream(int /*ordinal*/, CUstream_st* /*stream*/, LaneWork /*work*/) {
  return NoCudaBuilt();
}

absl::StatusOr<std::shared_ptr<void>> AllocateOnGpu(int /*ordinal*/, int64_t /*bytes*/) {
  return NoCudaBuilt();
}

#endif

}  // namespace tensord::engine
