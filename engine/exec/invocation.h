// From a program as the protocol has it to what the planner takes.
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
  std::shared_ptr<const void>
      owner;  // Keeps a registered program, should it be replaced meanwhile.
};

absl::StatusOr<std::vector<Step>> StepsOf(const v1::Program& program);
absl::Status AddConstants(const v1::Program& program, Invocation& invocation);
absl::Status AddInput(const std::string& name, ProgramInput input, Scope& scope);
// Once all are added: checks that they are those that the program declares, if it declares any.
absl::Status MatchDeclaredInputs(const v1::Program& program, Scope& scope);

}  // namespace tensord::engine
