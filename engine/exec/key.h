#pragma once

#include "tensord/engine/exec/program.h"

namespace tensord::engine {

// Builds a string that is equal for two programs only if the same things were added to both.
struct KeyWriter {
  template <typename Plain>
  void Add(Plain value) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof(Plain));
  }

  void AddText(std::string_view text) {
    Add(text.size());
    bytes.append(text);
  }

  void AddSpec(const TensorSpec& spec, int first_axis = 0) {
    Add(spec.dtype());
    Add(spec.rank());
    for (int axis = first_axis; axis < spec.rank(); ++axis) Add(spec.dim(axis));
  }

  // Adds everything about a step but its tensors. `options` is the step's message, or the part of
  // the message that matters to the key.
  void AddStep(const PlannedStep& step, const google::protobuf::Message& options) {
    Add(step.op.kind());
    Add(options.ByteSizeLong());
    options.AppendToString(&bytes);
    Add(step.inputs.size());
    Add(step.outputs.size());
    Add(step.numbers.size());
    for (const std::optional<kernels::Scalar>& number : step.numbers) {
      Add(number.has_value());
      if (!number) continue;
      Add(number->as<double>());
      Add(number->as<int64_t>());
    }
  }

  std::string bytes;
};

}  // namespace tensord::engine
