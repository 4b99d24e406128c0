// A program is a list of steps, each of which applies one op. This is its planned form, in which
// every tensor has a type and a shape. planner.h builds it and executor.h runs it.
#pragma once

#include <algorithm>
#include <array>
#include <deque>
#include <list>
#include <memory_resource>
#include <optional>

#include "tensord/engine/exec/names.h"
#include "tensord/engine/exec/origin.h"
#include "tensord/engine/exec/value.h"
#include "tensord/proto/convert.h"

namespace tensord::engine {

// The inputs and outputs of all the steps.
inline constexpr int kMaxOperands = 8192;

// An op with its tensors, and what it declared when it was bound.
struct PlannedStep {
  struct Use {
    const char* name;
    Value* value;
  };

  OpRef op;
  Kernel kernel;
  absl::InlinedVector<Use, 4> inputs;
  absl::InlinedVector<Output*, 8> outputs;
  // For each operand that the op asked about, its value if it is a number without a type.
  std::vector<std::optional<kernels::Scalar>> numbers;
  std::vector<const PhotoFile*> photo_files;
  std::shared_ptr<const Network> network;

  bool waits = false;
  std::optional<Batching> batching;
  FaultMessage fault_message;
  bool offers_fewer_rows = false;
  RowAllocator row_allocator;  // Set by the executor if `offers_fewer_rows` is true.
};

// Memory for a plan. That of a short program fits in the object itself, which saves many
// allocations.
class PlanMemory {
 public:
  // NOLINTNEXTLINE(modernize-use-equals-default): that would let `{}` zero the bytes.
  PlanMemory() {}

  std::pmr::memory_resource* get() { return &resource_; }

 private:
  std::array<std::byte, 4096> first_bytes_;
  std::pmr::monotonic_buffer_resource resource_{first_bytes_.data(), first_bytes_.size()};
};

struct Program {
  // Puts the op's name, and its number if there are several, before the message of an error.
  absl::Status InStep(size_t index, const absl::Status& status) const;

  size_t value_count() const { return inputs.size() + outputs.size(); }
  bool stores() const {
    return std::ranges::any_of(outputs, [](const Output& out) { return out.destination.store; });
  }

  PlanMemory memory;
  // Kernels point into all of these.
  std::pmr::deque<Input> inputs{memory.get()};
  std::pmr::deque<Output> outputs{memory.get()};
  std::pmr::vector<PlannedStep> steps{memory.get()};
  std::vector<std::unique_ptr<std::string>> host_data;  // Numbers, and the bytes of photos.
  std::list<PhotoFile> photo_files;
  const PhotoDecoder* photo_decoder = nullptr;
  StageTimes stage_times;

  Work work;  // Beyond reading and writing the operands.
  std::vector<std::string> warnings;
  Origin origin;
  int64_t message_bytes = 0;

  // Whoever planned the program may set the rest before it runs.

  int64_t response_room = kMaxInlineBytes;
  int answer_copies = 1;  // How many times over the host will hold the fetched bytes.
  // Stores all the tensors atomically and returns their version. Required if stores() is true.
  std::function<absl::StatusOr<int64_t>(NamedTensors tensors, const Interrupt& interrupt)> publish;
  // Gives device memory for an output that is `in_caller_memory`, aligned to 16 bytes.
  std::function<absl::StatusOr<void*>(const Output& output)> allocate_for_caller;
  // Whether the executor may return while work is still queued, if the host needs no result. All
  // memory that the work reads must then be freed in stream order.
  bool may_leave_queued = false;
};

absl::Status CheckStepCount(size_t steps);

}  // namespace tensord::engine
