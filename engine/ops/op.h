// An op consists of its message and one function, Bind. Bind binds the inputs, checks every
// argument, declares the outputs, says how the op may be scheduled, and returns the kernel. It
// touches no device and no tensor data, except for the header of a photo's file.
#pragma once

#include <optional>

#include "tensord/core/tensor.h"
#include "tensord/engine/device/lane.h"
#include "tensord/engine/models/network.h"
#include "tensord/engine/models/photo_decoder.h"
#include "tensord/engine/models/stage_times.h"
#include "tensord/kernels/elements/scalar.h"
#include "tensord/v1/ops.pb.h"

namespace tensord::engine {

struct OutputSpec {
  enum Kind {
    kWhole,
    // [images], i32: how many rows of each image are in use in the op's padded outputs.
    kCounts,
    // [images, rows, ...], padded.
    kRows,
    // The same, and its data stays null if the request does not ask for it.
    kOptionalRows,
  };

  const char* name;
  DType dtype;
  Shape shape;
  Kind kind = kWhole;
  bool implied = false;  // It follows from the inputs and other outputs, so a summary omits it.
};

// What an input may be, beyond a tensor of a plain type.
struct Accepted {
  bool packed = false;
  DType number_as = DType::kF32;
  // The kernel stays in bounds even if the data changes while it runs, so it may read external
  // memory in place.
  bool changing = false;
};

inline constexpr Accepted kPackedToo = {.packed = true};
inline constexpr Accepted kIndices = {.number_as = DType::kI64};

// Where a step's kernel reports a bad value in its data.
struct FaultSlot {
  kernels::DataFault* In(kernels::Context& context) const {
    return &context.report().data_faults[index];
  }

  int index;
};

// Makes the error for the value that a kernel reported.
using FaultMessage = std::function<absl::Status(int64_t culprit)>;

// The longest that a kernel can take for any data of its shapes, in rough nanoseconds of one CPU
// thread.
struct Work {
  double parallel = 0;  // It spreads over a whole GPU.
  double serial = 0;    // Its parts wait for each other, so a GPU gains much less.
  double measured = 0;  // In nanoseconds on the device itself, beside the two estimates.
};

// Allocates one of a step's padded outputs with `rows` rows per image instead of the declared
// number. A later call for the same output replaces the allocation.
using RowAllocator = std::function<absl::Status(const TensorView* output, int64_t rows)>;

// How one launch of an op can serve several requests. It promises that each index of the first axis
// is an item by itself: every output has that axis, and an item's results depend on no other item.
struct Batching {
  // For an op whose inputs broadcast to the shape of its output.
  static Batching OfBroadcast() { return {.broadcasts = true}; }

  // The inputs that have the items' axis. Null entries are ignored. The requests must have the same
  // data in all other inputs.
  absl::InlinedVector<const TensorView*, 4> items;
  // A repeated field of the op's message that has one entry for all items, or one for each. The op
  // need not have it.
  const char* per_item_attribute = nullptr;
  bool broadcasts = false;
  // The items are the op's photo files. In a batch, it is given those of all the requests.
  bool photo_files = false;
  // Most ops gain nothing from a batch of large requests, which then run alone.
  bool even_if_large = false;
};

// What an op's Bind uses to find its inputs and declare its outputs and needs. The views that it
// returns have their types and shapes at once, and their data by the time the kernel runs.
class Binder {
 public:
  virtual ~Binder() = default;

  // Tells apart the ops that share a message.
  virtual v1::Op::KindCase kind() const = 0;

  // Null if the operand is not set.
  virtual absl::StatusOr<const TensorView*> OptionalInput(const char* name,
                                                          const v1::Operand& operand,
                                                          Accepted accepted) = 0;
  // The operand's value, if it is a number that has no type yet.
  virtual std::optional<kernels::Scalar> Number(const v1::Operand& operand) = 0;

  // For each operand, the photo if it is u8 [N] and sent with the request, or else null. An op asks
  // at most once. The photos last as long as the program.
  virtual absl::StatusOr<std::vector<const PhotoFile*>> PhotoFiles(
      const char* name, std::span<const v1::Operand* const> operands) = 0;
  // The decoder that opened the files that PhotoFiles() returns.
  virtual const PhotoDecoder* photo_decoder() const = 0;
  // An op asks at most once. The network lasts as long as the program, even if it is reloaded.
  virtual absl::StatusOr<const Network*> FindNetwork(const std::string& name) = 0;
  // The program's stage times, which a kernel may add to when it runs.
  virtual StageTimes& stage_times() = 0;

  virtual absl::StatusOr<const TensorView*> Output(OutputSpec spec) = 0;
  // An output that is the memory of `input`, under another shape.
  virtual absl::Status Alias(const TensorView& input, OutputSpec spec) = 0;

  // For the op's last declared output, if the length of its first axis depends on the data. The
  // kernel sets that length, at most the declared one, and fills the rest with zeros. Later steps
  // see the zeros, but stored and fetched copies omit them.
  virtual std::optional<int64_t>& LengthInUse() = 0;

  // `message` may be empty if the kernel cannot raise a fault with these arguments.
  virtual FaultSlot OnFault(FaultMessage message) = 0;

  // For an op that does more than a few operations for each element that it reads or writes.
  virtual void AddWork(const Work& work) = 0;

  // Counts host memory that the kernel may allocate by itself.
  virtual absl::Status HoldHostMemory(int64_t bytes, const char* purpose) = 0;

  // What the caller is told beside the answer. An op may add to it now, or when its kernel runs.
  virtual std::vector<std::string>& warnings() = 0;

  // Declares that the kernel usually waits for the device, for example to read a count. Such a step
  // is never recorded for replay.
  virtual void DeclareWaits() = 0;
  // Without this, a request whose own data reaches the op runs alone.
  virtual void AllowBatching(Batching batching) = 0;

  // For an op whose padded outputs are large and may be mostly padding. If the padding is neither
  // stored nor read by a later step, the returned allocator is set before the kernel runs, and the
  // kernel must call it for each padded output. Otherwise the allocator stays empty.
  virtual const RowAllocator* OfferFewerRows() = 0;

  absl::StatusOr<const TensorView*> OptionalInput(const char* name, const v1::Operand& operand) {
    return OptionalInput(name, operand, {});
  }

  absl::StatusOr<const TensorView*> Input(const char* name, const v1::Operand& operand,
                                          Accepted accepted = {}) {
    if (operand.source_case() == v1::Operand::SOURCE_NOT_SET) {
      return Invalid(name, ": expected a tensor, got none");
    }
    return OptionalInput(name, operand, accepted);
  }

  // Work that is the same for each element of a tensor.
  void AddWork(const TensorSpec& spec, double per_element) {
    AddWork({.parallel = static_cast<double>(spec.elements()) * per_element});
  }

  // For the only output of an op that looks at each element by itself.
  absl::StatusOr<const TensorView*> ElementwiseResult(DType dtype, Shape shape) {
    AllowBatching(Batching::OfBroadcast());
    return Result(dtype, std::move(shape));
  }

  // For an op's only output.
  absl::StatusOr<const TensorView*> Result(DType dtype, Shape shape) {
    return Output({"result", dtype, std::move(shape)});
  }
  absl::StatusOr<const TensorView*> Result(const TensorSpec& spec) {
    return Result(spec.dtype(), spec.shape());
  }
};

// Null for an output that the op did not declare.
template <typename T>
T* DataOrNull(const TensorView* view) {
  return view != nullptr ? view->as<T>() : nullptr;
}

// One of the messages that v1::Op holds, and the field that holds it.
struct OpRef {
  static absl::StatusOr<OpRef> HeldBy(const v1::Op& op);

  // For a message that only one op has.
  OpRef(const google::protobuf::Message* op);  // NOLINT(google-explicit-constructor)
  OpRef(const google::protobuf::Message* op, const google::protobuf::FieldDescriptor* held_in)
      : message(op), field(held_in) {}

  v1::Op::KindCase kind() const { return static_cast<v1::Op::KindCase>(field->number()); }

  const google::protobuf::Message* message;
  const google::protobuf::FieldDescriptor* field;
};

// The kernel is empty if the op has nothing to compute.
absl::StatusOr<Kernel> BindAny(const OpRef& op, Binder& binder);

}  // namespace tensord::engine
