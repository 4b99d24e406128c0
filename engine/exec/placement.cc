#include "tensord/engine/exec/placement.h"

#include "tensord/engine/device/replayer.h"
#include "tensord/kernels/layout/layout.h"

namespace tensord::engine {
namespace {

// Queues a copy of an input's data.
absl::Status CopyData(Lane& lane, const Input& input, char* destination) {
  const int64_t bytes = input.view.spec.bytes();
  if (bytes == 0) return absl::OkStatus();
  if (const auto* resident = std::get_if<Input::Resident>(&input.data)) {
    return lane.Transfer(destination, {resident->get(), bytes});
  }
  if (const auto* held = std::get_if<Input::Inline>(&input.data)) {
    return lane.Upload(destination, (*held)->data(), bytes);
  }
  if (const auto* range = std::get_if<ExternalRange>(&input.data)) {
    return range->memory->Read(lane, range->offset, bytes, destination);
  }
  for (const Input* part : std::get<Input::Parts>(input.data)) {
    TD_RETURN_IF_ERROR(CopyData(lane, *part, destination));
    destination += part->view.spec.bytes();
  }
  return absl::OkStatus();
}

// Where kernels can read an input that is in external memory, or null if they need a copy.
char* InPlace(const Input& input) {
  const auto* range = std::get_if<ExternalRange>(&input.data);
  if (!input.may_change || range == nullptr || range->memory->device_address() == nullptr) {
    return nullptr;
  }
  char* data = range->memory->device_address() + range->offset;
  return reinterpret_cast<uintptr_t>(data) % Lane::kAlignment == 0 ? data : nullptr;
}

// Takes the first bytes of `room`.
char* Carve(std::span<char>& room, size_t bytes) {
  return std::exchange(room, room.subspan(bytes)).data();
}

}  // namespace

Placement::Placement(Lane& lane, Program& program, std::span<const ReplayableSteps> replayable)
    : lane_(lane),
      program_(program),
      slots_(program.value_count()),
      staging_(lane.staging().results) {
  if (!replayable.empty()) fixed_ = lane.replayer()->FixedMemory();
  for (const ReplayableSteps& steps : replayable) {
    const auto note = [&](const Value& value) {
      slots_[value.root->index].wants_fixed_address |= !steps.IsLocal(value);
    };
    for (int step = steps.begin(); step < steps.end(); ++step) {
      for (const PlannedStep::Use& use : program.steps[step].inputs) note(*use.value);
      for (const Output* output : program.steps[step].outputs) note(*output);
    }
  }
}

absl::Status Placement::Load(Input& input) {
  if (const auto* resident = std::get_if<Input::Resident>(&input.data)) {
    slots_[input.index].shared = *resident;
    return absl::OkStatus();
  }
  input.view.data = InPlace(input);
  if (input.view.data != nullptr) return absl::OkStatus();
  TD_RETURN_IF_ERROR(lane_.CheckInterrupt());
  TD_RETURN_IF_ERROR(Allocate(input, lane_));
  return CopyData(lane_, input, input.view.as<char>());
}

absl::Status Placement::Place(Output& output, Lane* recording) {
  if (output.root != &output) {
    output.view.data = output.root->view.data;
    return absl::OkStatus();
  }
  if (output.unwanted() || output.sized_by_kernel) return absl::OkStatus();
  if (output.joined) return Allocate(output, lane_);
  if (output.in_caller_memory) return AskCaller(output);
  if (recording != nullptr) return Allocate(output, *recording);
  return PlaceNearHost(output);
}

absl::Status Placement::PlaceNearHost(Output& output) {
  const auto bytes = static_cast<size_t>(AlignedBytes(output.view.spec.bytes()));
  const bool stays_on_device = output.destination.store || output.last_step != output.first_step;
  // The host reads it, or it is discarded and too small to be worth an allocation.
  const bool suits_staging = output.read_by_host || bytes <= Lane::kAlignment;
  slots_[output.index].in_staging = !stays_on_device && suits_staging && bytes < staging_.size();
  if (!IsInStaging(output)) return Allocate(output, lane_);
  output.view.data = Carve(staging_, bytes);
  return absl::OkStatus();
}

absl::Status Placement::PlaceRows(Output& output, int64_t rows) {
  Shape shape = output.view.spec.shape();
  shape[1] = rows;
  TD_ASSIGN_OR_RETURN(output.view.spec,
                      TensorSpec::Make(output.view.spec.dtype(), std::move(shape)));
  if (!output.in_caller_memory) return PlaceNearHost(output);
  return output.joined ? Allocate(output, lane_) : AskCaller(output);
}

absl::Status Placement::MoveLastingOutputs() {
  const auto copy = [&](const TensorView& from, void* to) {
    return Copy(lane_, kernels::StridedView(from), kernels::StridedView({from.spec, to}));
  };
  for (Output& output : program_.outputs) {
    if (output.in_caller_memory && output.root != &output) {
      const TensorView shared = output.view;
      TD_RETURN_IF_ERROR(AskCaller(output));
      TD_RETURN_IF_ERROR(copy(shared, output.view.data));
    }
    Slot& slot = slots_[output.root->index];
    if (!output.destination.store || slot.buffer != nullptr || slot.shared != nullptr) continue;
    TD_ASSIGN_OR_RETURN(slot.buffer, lane_.Allocate(output.root->view.spec.bytes()));
    TD_RETURN_IF_ERROR(copy(output.root->view, slot.buffer.get()));
  }
  return absl::OkStatus();
}

std::shared_ptr<void> Placement::Share(const Output& output) {
  Slot& slot = slots_[output.root->index];
  if (slot.shared == nullptr) slot.shared = std::move(slot.buffer);
  return slot.shared;
}

absl::Status Placement::Allocate(Value& value, Lane& lane) {
  Slot& slot = slots_[value.index];
  const auto bytes = static_cast<size_t>(AlignedBytes(value.view.spec.bytes() + 1));
  if (slot.wants_fixed_address && bytes <= fixed_.size()) {
    value.view.data = Carve(fixed_, bytes);
    return absl::OkStatus();
  }
  TD_ASSIGN_OR_RETURN(slot.buffer, lane.Allocate(value.view.spec.bytes()));
  value.view.data = slot.buffer.get();
  return absl::OkStatus();
}

absl::Status Placement::AskCaller(Output& output) {
  TD_ASSIGN_OR_RETURN(output.view.data, program_.allocate_for_caller(output));
  // Empty outputs need an address too, since kernels treat null as an unwanted output or a number.
  return output.view.data != nullptr ? absl::OkStatus() : Allocate(output, lane_);
}

absl::Status CheckStillThere(const Input& input) {
  if (const auto* parts = std::get_if<Input::Parts>(&input.data)) {
    for (const Input* part : *parts) TD_RETURN_IF_ERROR(CheckStillThere(*part));
  }
  const auto* range = std::get_if<ExternalRange>(&input.data);
  return range != nullptr ? range->memory->CheckStillHas(range->offset + range->length)
                          : absl::OkStatus();
}

}  // namespace tensord::engine
