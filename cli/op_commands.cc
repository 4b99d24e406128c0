// `op`, with a subcommand for every op.
#include <iostream>

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include "tensord/cli/command.h"
#include "tensord/cli/op_flags.h"
#include "tensord/cli/op_syntax.h"
#include "tensord/proto/convert.h"

namespace tensord::cli {
namespace {

class AnyOp final : public Command {
 public:
  AnyOp(CLI::App& parent, const google::protobuf::FieldDescriptor& kind)
      : Command(parent, kind.name(), OpSummary(kind)),
        kind_(kind),
        flags_(app(), *kind.message_type()) {
    app()
        .add_option(
            "--out", names_,
            "Names to store the outputs under, in their order. An empty one skips an output")
        ->type_name("NAME,...")
        ->allow_extra_args(false)
        ->required();
  }

  absl::Status Run(const Remote& remote) override {
    v1::RunRequest request;
    v1::Step& step = *request.mutable_program()->add_steps();
    TD_RETURN_IF_ERROR(
        flags_.Fill(remote, *v1::Op::GetReflection()->MutableMessage(step.mutable_op(), &kind_)));
    const std::vector<std::string> names = absl::StrSplit(absl::StrJoin(names_, ","), ',');
    for (const std::string& name : names) {
      TD_RETURN_IF_ERROR(CheckUtf8(name));
      v1::Output& output = *step.add_outputs();
      output.set_name(name);
      output.set_store(!name.empty() || names.size() == 1);
    }
    TD_ASSIGN_OR_RETURN(const auto response, remote.client.Run(request, remote.options));
    std::ranges::for_each(response.warnings(), Warn);
    for (const v1::TensorInfo& stored : response.stored()) {
      TD_ASSIGN_OR_RETURN(const TensorSpec spec, SpecFromProto(stored));
      std::cout << stored.name() << "  " << spec.ToString() << "\n";
    }
    return absl::OkStatus();
  }

 private:
  const google::protobuf::FieldDescriptor& kind_;
  OpFlags flags_;
  std::vector<std::string> names_;
};

}  // namespace

void AddOpCommands(CLI::App& app, Commands& commands) {
  CLI::App& op =
      *app.add_subcommand("op", "Run an op and store its outputs")->require_subcommand(1);
  for (int i = 0; i < v1::Op::descriptor()->field_count(); ++i) {
    commands.push_back(std::make_unique<AnyOp>(op, *v1::Op::descriptor()->field(i)));
  }
}

}  // namespace tensord::cli
