// A program is a list of ops. Planning one binds its tensors and finds every argument error.
#pragma once

#include <deque>
#include <optional>

#include "tensord/server/ops/op.h"
#include "tensord/server/runtime/store.h"
#include "tensord/v1/service.pb.h"

namespace tensord::server {

inline constexpr int kMaxSteps = 1024;

// What becomes of an output. Later steps can use it by its name; without one it is discarded.
struct Destination {
  std::string name;
  bool store = false;
  bool fetch = false;
};

struct Step {
  // One of the messages that v1::Op holds. It must outlive the run.
  const google::protobuf::Message* op = nullptr;
  std::vector<Destination> outputs;  // In the op's order.
  // In place of `outputs`: every output goes here, under its own name after `all->name`. Implied
  // outputs are not fetched.
  std::optional<Destination> all;
};

// The steps point into `request`.
absl::StatusOr<std::vector<Step>> StepsOf(const v1::RunRequest& request);

// A tensor that a program reads or writes.
struct Value {
  TensorView view;
  TensorRef stored;                          // An input from the store,
  const std::string* inline_data = nullptr;  // or from the request.
  Destination destination;
  OutputSpec::Kind kind = OutputSpec::kWhole;
  Value* counts = nullptr;  // Of its rows.
  bool counts_rows = false;
  int first_step = 0;
  int last_step = 0;

  // Set while the program runs.
  kernels::Buffer buffer;
  bool in_staging = false;
  std::optional<int64_t> longest_count;
};

struct Program {
  struct BoundStep {
    const google::protobuf::Message* op;
    Kernel kernel;
  };

  // Puts the op's name, and its number if there are several, before the message of an error.
  absl::Status InStep(size_t index, const absl::Status& status) const;

  std::deque<Value> values;  // Kernels point into it. In order of `first_step`.
  std::vector<BoundStep> steps;
};

absl::Status PlanProgram(const Store& store, std::span<const Step> steps, Program& program);

}  // namespace tensord::server
