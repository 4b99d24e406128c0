// An op's operands and flags, derived from its message and the comments in ops.proto.
#pragma once

#include <map>

#include <CLI/CLI.hpp>

#include "tensord/client/client.h"

namespace tensord::cli {

// The comment on the op's message.
std::string OpSummary(const google::protobuf::Descriptor& op);

// The operands of an op's message that are set.
std::vector<std::pair<std::string, v1::Operand*>> OperandsOf(google::protobuf::Message& op);

class OpFlags {
 public:
  OpFlags(CLI::App& app, const google::protobuf::Descriptor& op);

  // Sets the fields that the command line gave. Reads the files among the operands.
  absl::Status Fill(google::protobuf::Message& op) const;

 private:
  const google::protobuf::Descriptor& op_;
  std::map<int, std::vector<std::string>> texts_;  // These two by field index.
  std::map<int, std::optional<bool>> switches_;
};

}  // namespace tensord::cli
