// The tensors of a planned program. They say what a tensor is and where it is needed, and
// placement.h gives them memory.
#pragma once

#include <variant>

#include "tensord/engine/exec/external_memory.h"
#include "tensord/engine/ops/op.h"

namespace tensord::engine {

// What becomes of an output. Later steps can use it by its name; without one it is discarded.
struct Destination {
  std::string name;
  bool store = false;
  bool fetch = false;
};

struct Value {
  Value(TensorSpec spec, int number, int step, bool made_by_step)
      : view{std::move(spec)},
        index(number),
        is_output(made_by_step),
        first_step(step),
        last_step(step) {}
  Value(const Value&) = delete;
  Value& operator=(const Value&) = delete;

  TensorView view;  // Kernels point to it. It has its data by the time that they run.
  const int index;  // Among all the program's values.
  const bool is_output;
  Value* root = this;  // The value that owns the memory: the original, for a reshaped tensor.
  const int first_step;
  int last_step;
  bool kept = false;  // Its memory is needed after the last step.
};

struct Input : Value {
  // Where its data is: on the device already, in the request, in external memory, or in the inputs
  // of several other programs, to be stacked along the first axis.
  using Resident = std::shared_ptr<void>;
  using Inline = const std::string*;
  using Parts = std::vector<const Input*>;
  using Data = std::variant<Resident, Inline, ExternalRange, Parts>;

  enum Role {
    kOperand,       // A step names it or holds it.
    kConstant,      // It is one of the program's constants.
    kRequestInput,  // The request gives it under one of the program's names.
  };

  Input(TensorSpec spec, int number, int step, Data source)
      : Value(std::move(spec), number, step, false), data(std::move(source)) {}

  Data data;
  Role role = kOperand;
  bool may_change = true;  // Every step that reads it stays in bounds if its data changes.
};

struct Output : Value {
  Output(TensorSpec spec, int number, int step) : Value(std::move(spec), number, step, true) {}

  // Whether the request did not ask for this optional output, so that the kernel skips it.
  bool unwanted() const { return kind == OutputSpec::kOptionalRows && destination.name.empty(); }

  // Joining costs a copy, which pays only for short rows. The copy moves 4-byte elements.
  bool CanBeJoined() const {
    return counts != nullptr && BlockBytes(view.spec.dtype()) == 4 && view.spec.rank() <= 3;
  }

  OutputSpec::Kind kind = OutputSpec::kWhole;
  const Output* counts = nullptr;  // For a padded output, the number of rows in use in each image.
  bool read_by_host = false;       // It is fetched, or it counts the rows of an output that is.
  bool sized_by_kernel = false;    // Its kernel tells how many rows it needs.
  // The used length of the first axis, if the kernel has set it.
  std::optional<int64_t> length_in_use;
  Destination destination;
  // A fetched output is copied to the host, unless it has a window or is in the caller's memory.
  ExternalRange window;
  bool in_caller_memory = false;
  // The caller's memory gets only the rows in use, one image after another. It needs CanBeJoined().
  bool joined = false;
};

}  // namespace tensord::engine
