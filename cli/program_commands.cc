// run, register, unregister and programs.
#include <iostream>

#include <absl/strings/str_join.h>
#include <nlohmann/json.hpp>

#include "tensord/cli/command.h"
#include "tensord/cli/number_format.h"
#include "tensord/cli/print_tensor.h"
#include "tensord/cli/program_flags.h"
#include "tensord/cli/save_tensor.h"
#include "tensord/client/program.h"
#include "tensord/formats/program_file.h"
#include "tensord/proto/convert.h"

namespace tensord::cli {
namespace {

// Unlike formats::Json, it holds an f64.
using WideJson = nlohmann::ordered_json;

// Row by row. JSON has no NaN or infinity, so those are null.
WideJson FlatValues(const HostTensor& tensor) {
  const DType dtype = tensor.spec.dtype();
  const NumberFormat format = NumberFormat::Make("", dtype).value();
  WideJson values = WideJson::array();
  for (int64_t i = 0; i < tensor.spec.elements(); ++i) {
    const bool finite = std::isfinite(ValueAt(tensor.bytes, dtype, i));
    values.push_back(finite ? WideJson::parse(format.Text(tensor.bytes, i)) : WideJson());
  }
  return values;
}

// A stored name may hold an equals sign, so the last one counts.
absl::Status AddCondition(const std::string& text, v1::RunRequest& request) {
  const size_t equals = text.rfind('=');
  int64_t version = 0;
  if (equals == std::string::npos || !absl::SimpleAtoi(text.substr(equals + 1), &version)) {
    return Invalid("--if-version: expected NAME=VERSION, got ", Quoted(text));
  }
  const std::string name = text.substr(0, equals);
  TD_RETURN_IF_ERROR(CheckUtf8(name));
  if (request.mutable_if_versions()->insert({name, version}).second) return absl::OkStatus();
  return Invalid("--if-version: expected each name once, got ", Quoted(name), " twice");
}

class RunProgram final : public Command {
 public:
  explicit RunProgram(CLI::App& parent)
      : Command(parent, "run", "Run a program, and show what it returns"), flags_(app()) {
    app()
        .add_option("--save", saves_, "Write a returned output to a file, in place of showing it")
        ->type_name("NAME=FILE")
        ->allow_extra_args(false);
    app()
        .add_option("--if-version", if_versions_,
                    "Fail unless this stored name has this version; 0 is no tensor")
        ->type_name("NAME=VERSION")
        ->allow_extra_args(false);
    print_.AddFlags(app());
    app().add_flag("--json", json_, "Print JSON");
  }

  absl::Status Run(const Remote& remote) override {
    std::multimap<std::string, std::string> paths;
    for (const std::string& text : saves_) {
      TD_ASSIGN_OR_RETURN(const auto save, SplitAssignment("--save NAME=FILE", text));
      TD_RETURN_IF_ERROR(CheckSavedExtension("--save", save.second));
      paths.insert(save);
    }
    TD_ASSIGN_OR_RETURN(v1::RunRequest request, flags_.Request(remote));
    for (const std::string& text : if_versions_) TD_RETURN_IF_ERROR(AddCondition(text, request));
    TD_ASSIGN_OR_RETURN(const auto response, remote.client.Run(request, remote.options));
    std::ranges::for_each(response.warnings(), Warn);
    for (const auto& [name, path] : paths) {
      TD_ASSIGN_OR_RETURN(const HostTensor tensor, Fetched(response, name));
      TD_RETURN_IF_ERROR(SaveTensor(path, name, tensor, {print_.format}));
    }
    WideJson json = {{"fetched", WideJson::object()}, {"stored", WideJson::array()}};
    std::string text;
    for (const v1::NamedTensor& output : response.fetched()) {
      if (paths.contains(output.name())) continue;
      TD_ASSIGN_OR_RETURN(const HostTensor tensor, FromProto(output.tensor()));
      if (json_) {
        json["fetched"][output.name()] = {{"dtype", DTypeName(tensor.spec.dtype())},
                                          {"shape", tensor.spec.shape()},
                                          {"values", FlatValues(tensor)}};
        continue;
      }
      TD_ASSIGN_OR_RETURN(const std::string shown, TensorText(tensor, print_));
      absl::StrAppend(&text, output.name(), "  ", shown, "\n");
    }
    for (const v1::TensorInfo& stored : response.stored()) {
      TD_ASSIGN_OR_RETURN(const TensorSpec spec, SpecFromProto(stored));
      json["stored"].push_back(stored.name());
      absl::StrAppend(&text, stored.name(), "  ", spec.ToString(), "  stored\n");
    }
    if (!response.warnings().empty()) json["warnings"] = response.warnings();
    std::cout << (json_ ? json.dump() + "\n" : text);
    return absl::OkStatus();
  }

 private:
  ProgramFlags flags_;
  std::vector<std::string> saves_;
  std::vector<std::string> if_versions_;
  PrintOptions print_;
  bool json_ = false;
};

class Register final : public Command {
 public:
  explicit Register(CLI::App& parent)
      : Command(parent, "register", "Keep a program and its constants in the server") {
    app().add_option("NAME", name_, "Replaces any program of this name")->required();
    app().add_option("FILE", path_, "A program in protobuf's text format")->required();
  }

  absl::Status Run(const Remote& remote) override {
    TD_ASSIGN_OR_RETURN(v1::Program program, formats::ReadProgramFile(path_, remote.reading));
    return remote.client.RegisterProgram(name_, std::move(program), remote.options);
  }

 private:
  std::string name_;
  std::string path_;
};

class Unregister final : public Command {
 public:
  explicit Unregister(CLI::App& parent)
      : Command(parent, "unregister", "Forget a registered program") {
    app().add_option("NAME", name_, "The program")->required();
  }

  absl::Status Run(const Remote& remote) override {
    return remote.client.UnregisterProgram(name_, remote.options);
  }

 private:
  std::string name_;
};

class Programs final : public Command {
 public:
  explicit Programs(CLI::App& parent)
      : Command(parent, "programs", "List the registered programs") {
    app().add_flag("--json", json_, "Print JSON");
  }

  absl::Status Run(const Remote& remote) override {
    TD_ASSIGN_OR_RETURN(const auto programs, remote.client.ListPrograms(remote.options));
    WideJson listed = WideJson::array();
    std::string text;
    for (const v1::ProgramInfo& info : programs) {
      const std::vector<std::string> inputs = NamesIn(info.inputs());
      const std::vector<std::string> outputs = NamesIn(info.outputs());
      listed.push_back({{"name", info.name()},
                        {"inputs", inputs},
                        {"outputs", outputs},
                        {"steps", info.steps()}});
      absl::StrAppend(&text, info.name(), "(", absl::StrJoin(inputs, ", "), ") -> ",
                      absl::StrJoin(outputs, ", "), "\n");
    }
    std::cout << (json_ ? WideJson{{"programs", listed}}.dump() + "\n" : text);
    return absl::OkStatus();
  }

 private:
  template <typename Messages>
  static std::vector<std::string> NamesIn(const Messages& messages) {
    std::vector<std::string> names;
    for (const auto& message : messages) names.push_back(message.name());
    return names;
  }

  bool json_ = false;
};

}  // namespace

void AddProgramCommands(CLI::App& app, Commands& commands) {
  commands.push_back(std::make_unique<RunProgram>(app));
  commands.push_back(std::make_unique<Register>(app));
  commands.push_back(std::make_unique<Unregister>(app));
  commands.push_back(std::make_unique<Programs>(app));
}

}  // namespace tensord::cli
