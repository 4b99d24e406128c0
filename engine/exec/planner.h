// Planning binds a program's tensors and finds every argument error, before any work is done.
#pragma once

#include <map>

#include "tensord/engine/exec/program.h"
#include "tensord/v1/program.pb.h"

namespace tensord::engine {

// A step as it is asked for.
struct Step {
  OpRef op;                          // The message must outlive the program.
  std::vector<Destination> outputs;  // In the op's order.
  // An alternative to `outputs`: every output goes here, named `all->name` followed by its own
  // name. Implied outputs are dropped unless `all` stores them.
  std::optional<Destination> all;
};

// A tensor that external memory holds, or can produce, in its first bytes.
struct ExternalTensor {
  TensorSpec spec;
  ExternalRef memory;
};

// What one of a program's inputs or constants is. Pointers must outlive the program.
struct ProgramInput {
  std::variant<const v1::Operand*, const v1::Tensor*, TensorRef, ExternalTensor, const PhotoFile*>
      source;
  bool is_constant = false;
  const v1::Input* declared = nullptr;
};

// A name is looked for among earlier outputs, then here, and then among the stored tensors.
using Scope = std::map<std::string, ProgramInput>;

// What a request can refer to outside its program, and whose request it is.
struct RequestContext {
  const RegionNames* regions = nullptr;
  ExternalRef message;  // The request as it came, if it holds its tensors' data.
  const google::protobuf::Map<std::string, v1::Window>* windows = nullptr;  // By output.
  Origin origin;
  const NetworkNames* networks = nullptr;
  const PhotoDecoder* photo_decoder = nullptr;  // It must outlive the program.
};

// `stored` is needed only during this call.
absl::Status PlanProgram(const TensorNames& stored, const Scope& scope,
                         const RequestContext& context, std::span<const Step> steps,
                         Program& program);

}  // namespace tensord::engine
