#include "tensord/cli/program_flags.h"

#include "tensord/cli/op_flags.h"
#include "tensord/formats/program_file.h"
#include "tensord/proto/convert.h"

namespace tensord::cli {

absl::StatusOr<std::pair<std::string, std::string>> SplitAssignment(const char* expected,
                                                                    const std::string& text) {
  const size_t equals = text.find('=');
  if (equals == std::string::npos) return Invalid("expected ", expected, ", got ", Quoted(text));
  return std::pair(text.substr(0, equals), text.substr(equals + 1));
}

ProgramFlags::ProgramFlags(CLI::App& app) {
  app.add_option("PROGRAM", program_, "A .txtpb file, or the name of a registered program")
      ->required();
  app.add_option("INPUTS", inputs_, "The program's inputs")->type_name("NAME=OPERAND");
}

absl::StatusOr<v1::RunRequest> ProgramFlags::Request() const {
  v1::RunRequest request;
  if (formats::NamesProgramFile(program_)) {
    TD_ASSIGN_OR_RETURN(*request.mutable_program(), formats::ReadProgramFile(program_));
  } else {
    TD_RETURN_IF_ERROR(CheckUtf8(program_));
    request.set_program_name(program_);
  }
  for (const std::string& text : inputs_) {
    TD_ASSIGN_OR_RETURN(const auto input, SplitAssignment("NAME=OPERAND", text));
    const auto& [name, operand] = input;
    TD_RETURN_IF_ERROR(CheckUtf8(name));
    if (request.inputs().contains(name)) {
      return Invalid("expected each input once, got ", Quoted(name), " twice");
    }
    TD_ASSIGN_OR_RETURN((*request.mutable_inputs())[name], ParseOperand(operand));
  }
  return request;
}

}  // namespace tensord::cli
