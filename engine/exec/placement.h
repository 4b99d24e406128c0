#pragma once

#include "tensord/engine/exec/replayable_steps.h"

namespace tensord::engine {

// Decides where each value of a running program is, and owns that memory. It must outlive the work
// that is queued on the lane.
class Placement {
 public:
  // Values that enter or leave the `replayable` steps get the same addresses in every request, if
  // they fit in the replayer's fixed memory.
  Placement(Lane& lane, Program& program, std::span<const ReplayableSteps> replayable);

  // Queues a copy of the input's data to the device, unless kernels can read it in place.
  absl::Status Load(Input& input);
  // Gives an output its memory. If it is needed only within a recording, pass the `recording` lane
  // to allocate from.
  absl::Status Place(Output& output, Lane* recording = nullptr);
  // Gives memory for `rows` rows per image to an output that is sized by its kernel.
  absl::Status PlaceRows(Output& output, int64_t rows);
  void Release(const Value& root) { slots_[root.index].buffer.reset(); }

  // Queues copies of stored and caller-owned outputs whose memory would not outlive the program.
  absl::Status MoveLastingOutputs();
  // Returns shared ownership of a stored output's memory, so that it can outlive the Placement.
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

  // Places a result in the lane's staging memory if possible, and otherwise on the device.
  absl::Status PlaceNearHost(Output& output);
  absl::Status Allocate(Value& value, Lane& lane);
  absl::Status AskCaller(Output& output);

  Lane& lane_;
  Program& program_;
  absl::InlinedVector<Slot, 16> slots_;  // By the values' indices.
  std::span<char> staging_;  // The unused parts of the staging memory and of the fixed memory.
  std::span<char> fixed_;
};

// Fails if the owner of an input's memory has truncated it, which a GPU's copy does not notice.
absl::Status CheckStillThere(const Input& input);

}  // namespace tensord::engine
