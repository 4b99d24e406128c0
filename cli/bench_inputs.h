// Puts a benchmark's inputs where its transport wants them.
#pragma once

#include "tensord/client/shared_region.h"

namespace tensord::cli {

using NamedOperands = std::vector<std::pair<std::string, v1::Operand*>>;

// What it stores or shares lasts as long as it does.
class BenchInputs {
 public:
  BenchInputs(const Client& client, CallOptions options)
      : client_(client), options_(std::move(options)) {}
  BenchInputs(const BenchInputs&) = delete;
  BenchInputs& operator=(const BenchInputs&) = delete;
  ~BenchInputs();

  // Repeats each tensor along its batch axis, in the place where it is. `may_add_axis` is for
  // boxes, which have no such axis at rank 2.
  absl::Status Repeat(const NamedOperands& operands, int times, bool may_add_axis);
  // `transport` is inline, stored, shm or cuda-ipc.
  absl::Status Move(const NamedOperands& operands, const std::string& transport);

 private:
  absl::StatusOr<HostTensor> Take(v1::Operand& operand) const;
  absl::StatusOr<v1::Operand> Place(HostTensor tensor, const std::string& transport);
  absl::StatusOr<SharedRegion> ShareOnGpu(const std::string& bytes);

  const Client& client_;
  const CallOptions options_;
  std::vector<std::string> stored_;
  std::vector<SharedRegion> regions_;
  std::vector<void*> on_gpu_;
};

}  // namespace tensord::cli
