// Helps to build a program, and to read what it returns.
//
//   tensord::v1::RunRequest request;
//   auto& program = *request.mutable_program();
//   auto& softmax = *AddStep(program, {Intermediate("p")}).mutable_softmax();
//   *softmax.mutable_input() = Stored("logits");
//   auto& best = *AddStep(program, {ToFetch("scores"), ToFetch("classes")}).mutable_top_k();
//   *best.mutable_input() = Named("p");
//   best.set_k(5);
#pragma once

#include "tensord/client/client.h"

namespace tensord {

// Operands: an earlier output, an input or a constant of the program; and numbers.
v1::Operand Named(std::string name);
v1::Operand Number(double value);
v1::Operand Integer(int64_t value);

// Outputs. Later steps can use any of them.
v1::Output Intermediate(std::string name);
v1::Output ToStore(std::string name);
v1::Output ToFetch(std::string name);

// Returns the new step's op, for the caller to choose and fill in.
v1::Op& AddStep(v1::Program& program, const std::vector<v1::Output>& outputs);

// The last output that was fetched under this name.
absl::StatusOr<HostTensor> Fetched(const v1::RunResponse& response, const std::string& name);

}  // namespace tensord
