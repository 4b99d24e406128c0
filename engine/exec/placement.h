#pragma once

#include "tensord/engine/exec/replayable_steps.h"

namespace tensord::engine {

// Decides where each value of a running program is, and owns that memory. It must outlive the work
// that is queued on the lane.
class Placement {
 public:
  // What `replayable` shares with other steps gets the same addresses in every request.
  Placement(Lane& lane, Program& program, std::span<const ReplayableSteps> replayable);

  // Queues a copy of its data, unless kernels can read that where it is.
  absl::Status Load(Input& input);
  // Memory that must last only within a recording comes from the `recording` lane.
  absl::Status Place(Output& output, Lane* recording = nullptr);
  // For an output that its kernel sizes.
  absl::Status PlaceRows(Output& output, int64_t rows);
  void Release(const Value& root) { slots_[root.index].buffer.reset(); }

  // Queues copies of the outputs that must outlast the program, and are in memory that does not.
  absl::Status MoveLastingOutputs();
  // The memory of a stored output, which then outlives this.
  std::shared_ptr<void> Share(const Output& output);

  // Whether the host can read it, once the lane is idle.
  bool IsInStaging(const Value& value) const { return slots_[value.index].in_staging; }

 private:
  struct Slot {
    kernels::Buffer buffer;
    std::shared_ptr<void> shared;  // In place of the buffer.
    bool wants_fixed_address = false;
    bool in_staging = false;
  };

  // In the staging memory, if it suits that.
  absl::Status PlaceNearHost(Output& output);
  absl::Status Allocate(Value& value, Lane& lane);
  absl::Status AskCaller(Output& output);

  Lane& lane_;
  Program& program_;
  absl::InlinedVector<Slot, 16> slots_;  // By the values' indices.
  std::span<char> staging_;              // What is left of these two.
  std::span<char> fixed_;
};

// Fails if the owner of an input's memory has cut it off. A GPU goes on reading such pages.
absl::Status CheckStillThere(const Input& input);

}  // namespace tensord::engine
