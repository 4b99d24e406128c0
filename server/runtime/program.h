// A program is a list of ops. Planning one binds its tensors and finds every argument error.
#pragma once

#include <algorithm>
#include <deque>
#include <optional>

#include "tensord/proto/convert.h"
#include "tensord/server/ops/op.h"
#include "tensord/server/runtime/region.h"
#include "tensord/server/runtime/store.h"
#include "tensord/v1/program.pb.h"

namespace tensord::server {

// The inputs and outputs of all the steps.
inline constexpr int kMaxOperands = 8192;

// What becomes of an output. Later steps can use it by its name; without one it is discarded.
struct Destination {
  std::string name;
  bool store = false;
  bool fetch = false;
};

struct Step {
  OpRef op;                          // The message must outlive the run.
  std::vector<Destination> outputs;  // In the op's order.
  // In place of `outputs`: every output goes here, under its own name after `all->name`. Implied
  // outputs are not fetched.
  std::optional<Destination> all;
};

struct Value;
class RegionTable;

// A program's input or constant. It has one of the first four.
struct Given {
  const v1::Operand* operand = nullptr;
  const v1::Tensor* tensor = nullptr;
  TensorRef resident;
  std::vector<const Value*> parts;  // Inputs of other programs, to join along the first axis.
  const v1::Input* declared = nullptr;
};

// The names that come after those of earlier outputs, and before the store's.
using Scope = std::map<std::string, Given>;

// The memory that a request can name beyond the server's own, and whose request it is.
struct Links {
  const RegionTable* regions = nullptr;
  RegionRef message;  // The request as it came, if it holds its tensors' data.
  const google::protobuf::Map<std::string, v1::Window>* windows = nullptr;  // By output.
  Origin origin;
};

// A tensor that a program reads or writes.
struct Value {
  // The value that owns the memory.
  Value& root() { return base != nullptr ? *base : *this; }
  const Value& root() const { return base != nullptr ? *base : *this; }
  // The kernel is to leave this output out.
  bool unwanted() const { return kind == OutputSpec::kOptionalRows && destination.name.empty(); }

  TensorView view;
  std::string name;  // By which steps find it.
  bool is_output = false;
  std::shared_ptr<void> shared;              // The memory of a stored tensor,
  const std::string* inline_data = nullptr;  // or data from the request,
  Window source;                             // or in a region,
  std::span<const Value* const> parts;       // or in several other programs' inputs,
  Value* base = nullptr;                     // or the value that it is another shape of.
  bool may_change = true;                    // Every step that reads it can bear that.
  Destination destination;
  Window target;  // If it has a region, the value is fetched to there.
  OutputSpec::Kind kind = OutputSpec::kWhole;
  Value* counts = nullptr;  // Of its rows.
  bool counts_rows = false;
  bool kept = false;  // Its memory is needed after the last step.
  bool allocated_by_kernel = false;
  int first_step = 0;
  int last_step = 0;

  // Set while the program runs.
  kernels::Buffer buffer;
  bool in_stretch = false;  // Steps that may be replayed use it, and so do others or the host.
  bool in_staging = false;
  std::optional<int64_t> longest_count;
};

struct Program {
  struct Input {
    const char* name;
    const Value* value;
  };

  struct BoundStep {
    OpRef op;
    bool fetches_all = false;  // Each output is fetched, under the op's name for it.
    Kernel kernel;
    FaultMessage fault_message;
    bool offers_fewer_rows = false;
    RowAllocator row_allocator;
    absl::InlinedVector<Value*, 12> operands;  // Inputs and outputs.
    absl::InlinedVector<Input, 4> inputs;
    std::vector<kernels::Scalar> numbers;  // The inputs that are no tensors.
  };

  // Puts the op's name, and its number if there are several, before the message of an error.
  absl::Status InStep(size_t index, const absl::Status& status) const;

  bool stores() const {
    return std::ranges::any_of(values, [](const Value& value) { return value.destination.store; });
  }

  std::deque<Value> values;      // Kernels point into it.
  std::vector<BoundStep> steps;  // And into this.
  std::vector<std::unique_ptr<std::string>> number_data;
  Work work;  // Beyond reading and writing the operands.
  Origin origin;
  Versions if_versions;  // For storing its outputs.
  int64_t message_bytes = 0;
  int64_t response_room = kMaxInlineBytes;
  int answer_copies = 1;  // How many times over the host will hold the fetched bytes.
};

absl::Status CheckStepCount(size_t steps);

absl::Status PlanProgram(const Store& store, const Scope& scope, const Links& links,
                         std::span<const Step> steps, Program& program);

}  // namespace tensord::server
