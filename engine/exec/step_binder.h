#pragma once

#include "tensord/engine/exec/program.h"

namespace tensord::engine {

// Binds a program's steps in order. It creates their outputs and records what their ops declare. A
// subclass finds their inputs, and says where their outputs go.
class StepBinder : public Binder {
 public:
  v1::Op::KindCase kind() const final { return step().op.kind(); }
  absl::StatusOr<const TensorView*> Output(OutputSpec spec) final;
  absl::Status Alias(const TensorView& input, OutputSpec spec) final;
  std::optional<int64_t>& LengthInUse() final { return step().outputs.back()->length_in_use; }
  absl::Status HoldHostMemory(int64_t bytes, const char* purpose) final {
    return program_.origin.Hold(bytes, purpose);
  }
  FaultSlot OnFault(FaultMessage message) final;
  void AddWork(const Work& work) final;
  std::vector<std::string>& warnings() final { return program_.warnings; }
  const PhotoDecoder* photo_decoder() const final { return program_.photo_decoder; }
  StageTimes& stage_times() final { return program_.stage_times; }
  void DeclareWaits() final { step().waits = true; }
  void AllowBatching(Batching batching) final { step().batching = std::move(batching); }
  const RowAllocator* OfferFewerRows() final;

 protected:
  explicit StepBinder(Program& program) : program_(program) {}

  // The program must have all its steps, each with only its op, before the first is bound.
  absl::Status BindStep(int index);
  // Call after the last BindStep(), when every use of each output is known.
  void Finish();

  // The destination of the current step's output at `position`.
  virtual Destination DestinationOf(size_t position, const OutputSpec& spec) const = 0;

  engine::Input& AddInput(TensorSpec spec, engine::Input::Data data);
  // Makes a value the current step's next input.
  absl::StatusOr<const TensorView*> Use(const char* name, Value& value);

  Program& program() const { return program_; }
  int step_index() const { return index_; }
  PlannedStep& step() const { return program_.steps[index_]; }

 private:
  absl::Status CountOperand();
  absl::StatusOr<const TensorView*> AddOutput(OutputSpec spec, Value* root);

  Program& program_;
  int index_ = 0;
  int operands_ = 0;
};

}  // namespace tensord::engine
