// An op's operands and flags, derived from its message.
#pragma once

#include <map>

#include "tensord/cli/command.h"
#include "tensord/formats/tensor_file.h"

namespace tensord::cli {

// A number, a file with a known extension, or else a stored name.
absl::StatusOr<v1::Operand> ParseOperand(const Remote& remote, const std::string& text,
                                         formats::Wanted wanted);

// The operands of an op's message that are set.
std::vector<std::pair<std::string, v1::Operand*>> OperandsOf(google::protobuf::Message& op);

class OpFlags {
 public:
  // Which of the fields get flags, and their heading in the help.
  struct Subset {
    bool (*has)(const google::protobuf::FieldDescriptor&);
    const char* heading = "Options";
  };

  OpFlags(CLI::App& app, const google::protobuf::Descriptor& op, std::optional<Subset> subset = {});

  // Sets the fields that the command line gave. Reads the files among the operands.
  absl::Status Fill(const Remote& remote, google::protobuf::Message& op) const;
  // Removes what the command line gave for an operand, and returns it.
  std::string Take(const std::string& field);
  bool Has(const std::string& field) const { return !Words(field).empty(); }
  const std::vector<std::string>& Words(const std::string& field) const;

 private:
  using Texts = std::map<int, std::vector<std::string>>;

  // A repeated operand takes all the remaining positional words. This hands its last words to the
  // positional operands that follow it.
  absl::StatusOr<Texts> SharedOut() const;

  const google::protobuf::Descriptor& op_;
  Texts texts_;  // These two by field index.
  std::map<int, std::optional<bool>> switches_;
  std::vector<int> from_list_on_;  // A list of operands, and the positional fields after it.
};

}  // namespace tensord::cli
