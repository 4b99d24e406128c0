#include "tensord/cli/program_flags.h"

#include <absl/strings/str_replace.h>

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
  app.add_option("--set", options_,
                 "Replace an option of a step. If several have it, put the step's number first, as "
                 "in 2.axis=1")
      ->type_name("OPTION=VALUE")
      ->allow_extra_args(false);
}

absl::StatusOr<v1::RunRequest> ProgramFlags::Request(const Remote& remote) const {
  v1::RunRequest request;
  google::protobuf::RepeatedPtrField<v1::Input> declared;
  if (formats::NamesProgramFile(program_)) {
    TD_ASSIGN_OR_RETURN(*request.mutable_program(),
                        formats::ReadProgramFile(program_, remote.reading));
    declared = request.program().inputs();
  } else {
    TD_RETURN_IF_ERROR(CheckUtf8(program_));
    request.set_program_name(program_);
    TD_ASSIGN_OR_RETURN(const auto registered, remote.client.ListPrograms(remote.options));
    const auto found = std::ranges::find(registered, program_, &v1::ProgramInfo::name);
    if (found != registered.end()) declared = found->inputs();
  }
  for (const std::string& text : inputs_) {
    TD_ASSIGN_OR_RETURN(const auto input, SplitAssignment("NAME=OPERAND", text));
    const auto& [name, operand] = input;
    TD_RETURN_IF_ERROR(CheckUtf8(name));
    if (request.inputs().contains(name)) {
      return Invalid("expected each input once, got ", Quoted(name), " twice");
    }
    formats::Wanted wanted;
    for (const v1::Input& its : declared) {
      if (its.name() != name) continue;
      wanted = {.dtype = KnownType(its.dtype()), .vector = its.shape_size() == 1};
    }
    TD_ASSIGN_OR_RETURN((*request.mutable_inputs())[name], ParseOperand(remote, operand, wanted));
  }
  for (const std::string& text : options_) {
    TD_RETURN_IF_ERROR(CheckUtf8(text));
    TD_ASSIGN_OR_RETURN(const auto option, SplitAssignment("--set OPTION=VALUE", text));
    (*request.mutable_options())[absl::StrReplaceAll(option.first, {{"-", "_"}})] = option.second;
  }
  return request;
}

}  // namespace tensord::cli
