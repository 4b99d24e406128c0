// An op's server side is one function: it binds the inputs, checks every argument, declares the
// outputs and returns the kernel. It touches no device and no tensor data.
#pragma once

#include "tensord/core/tensor.h"
#include "tensord/server/device/lane.h"
#include "tensord/v1/ops.pb.h"

namespace tensord::server {

struct OutputSpec {
  enum Kind {
    kWhole,
    // [images, rows, ...], of which the op's output named "counts" tells the rows in use.
    kRows,
    // The same, and its data stays null if the request does not ask for it.
    kOptionalRows,
  };

  const char* name;
  DType dtype;
  Shape shape;
  Kind kind = kWhole;
  bool implied = false;  // The inputs and the other outputs tell it, so a summary leaves it out.
};

// The views have their types and shapes at once, and their data by the time the kernel runs.
class Binder {
 public:
  virtual ~Binder() = default;

  // Null if the operand is not set.
  virtual absl::StatusOr<const TensorView*> OptionalInput(const char* name,
                                                          const v1::Operand& operand) = 0;
  virtual absl::StatusOr<const TensorView*> Output(OutputSpec spec) = 0;

  absl::StatusOr<const TensorView*> Input(const char* name, const v1::Operand& operand) {
    if (operand.source_case() == v1::Operand::SOURCE_NOT_SET) {
      return Invalid(name, ": expected a tensor, got none");
    }
    return OptionalInput(name, operand);
  }
};

// Null for an output that the op did not declare.
template <typename T>
T* DataOrNull(const TensorView* view) {
  return view != nullptr ? view->as<T>() : nullptr;
}

absl::StatusOr<Kernel> Bind(const v1::DetectOp& op, Binder& binder);
absl::StatusOr<Kernel> Bind(const v1::NmsOp& op, Binder& binder);
absl::StatusOr<Kernel> Bind(const v1::DecodeBoxesOp& op, Binder& binder);
absl::StatusOr<Kernel> Bind(const v1::GenerateAnchorsOp& op, Binder& binder);
absl::StatusOr<Kernel> Bind(const v1::ConvertBoxesOp& op, Binder& binder);
absl::StatusOr<Kernel> Bind(const v1::ClipBoxesOp& op, Binder& binder);
absl::StatusOr<Kernel> Bind(const v1::UndoLetterboxOp& op, Binder& binder);
absl::StatusOr<Kernel> Bind(const v1::BoxIouOp& op, Binder& binder);

// `op` is one of the messages that v1::Op holds.
absl::StatusOr<Kernel> BindAny(const google::protobuf::Message& op, Binder& binder);
const std::string& OpName(const google::protobuf::Message& op);

absl::StatusOr<const google::protobuf::Message*> HeldOp(const v1::Op& op);

}  // namespace tensord::server
