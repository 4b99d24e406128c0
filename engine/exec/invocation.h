// Converts a v1::Program and its inputs to the planner's arguments.
#pragma once

#include <list>

#include "tensord/engine/exec/planner.h"

namespace tensord::engine {

// A program with its inputs. It points into the messages that it was read from.
struct Invocation {
  std::vector<Step> steps;
  Scope scope;
  std::list<v1::Tensor> listed_constants;
  std::vector<std::unique_ptr<google::protobuf::Message>> changed_ops;
  std::shared_ptr<const void> owner;  // Keeps a registered program alive if it is replaced.
};

absl::StatusOr<std::vector<Step>> StepsOf(const v1::Program& program);
absl::Status AddConstants(const v1::Program& program, Invocation& invocation);
absl::Status AddInput(const std::string& name, ProgramInput input, Scope& scope);
// Call after the last AddInput(). If the program declares its inputs, checks that the given inputs
// match the declarations.
absl::Status MatchDeclaredInputs(const v1::Program& program, Scope& scope);

}  // namespace tensord::engine
