#include "tensord/engine/exec/invocation.h"

#include <set>

#include <absl/strings/str_join.h>

#include "tensord/core/nearest.h"
#include "tensord/engine/exec/step_options.h"
#include "tensord/engine/ops/arguments.h"

namespace tensord::engine {
namespace {

absl::Status CheckDeclarations(const v1::Program& program) {
  if (program.inputs_size() + int64_t{program.constants_size()} > kMaxOperands) {
    return Invalid("expected at most ", kMaxOperands, " inputs and constants");
  }
  std::set<std::string_view> names;
  const auto add = [&](const std::string& name) -> absl::Status {
    TD_RETURN_IF_ERROR(CheckName(name));
    if (names.insert(name).second) return absl::OkStatus();
    return Invalid("name: expected each once, got ", Quoted(name), " twice");
  };
  for (const v1::Input& input : program.inputs()) {
    absl::Status status = add(input.name());
    status.Update(ReadAnyType(input.dtype(), DType::kF32).status());
    status.Update(ReadShape("shape", input.shape()).status());
    TD_RETURN_IF_ERROR(InContext("inputs", status));
  }
  for (const v1::Constant& constant : program.constants()) {
    TD_RETURN_IF_ERROR(InContext("constants", add(constant.name())));
  }
  return absl::OkStatus();
}

// Listed values become a tensor in `made`.
absl::StatusOr<const v1::Tensor*> TensorOf(const v1::Constant& constant,
                                           std::list<v1::Tensor>& made) {
  if (!constant.file().empty()) return Invalid("file: expected one only in a program file");
  if (constant.has_tensor()) {
    if (!constant.values().empty() || !constant.shape().empty() || constant.dtype() != 0) {
      return Invalid("expected a tensor or a file without values, dtype or shape, got both");
    }
    TD_RETURN_IF_ERROR(SpecFromProto(constant.tensor()).status());
    return &constant.tensor();
  }
  TD_ASSIGN_OR_RETURN(const DType dtype, ReadPlainType(constant.dtype()));
  TD_ASSIGN_OR_RETURN(Shape shape, ReadShape("shape", constant.shape()));
  if (shape.empty()) shape = {constant.values_size()};
  const std::vector<Scalar> numbers(constant.values().begin(), constant.values().end());
  TD_ASSIGN_OR_RETURN(HostTensor tensor, TensorOfNumbers("values", numbers, dtype, shape));
  return &made.emplace_back(ToProto(std::move(tensor)));
}

}  // namespace

absl::StatusOr<std::vector<Step>> StepsOf(const v1::Program& program) {
  TD_RETURN_IF_ERROR(CheckStepCount(program.steps_size()));
  std::vector<Step> steps;
  steps.reserve(program.steps_size());
  for (const v1::Step& message : program.steps()) {
    const absl::StatusOr<OpRef> op = OpRef::HeldBy(message.op());
    absl::Status status = op.status();
    if (!message.options_from().empty()) status.Update(CheckOptionNames(message));
    std::vector<Destination> outputs;
    for (const v1::Output& output : message.outputs()) {
      if (output.store() || output.fetch()) status.Update(CheckName(output.name()));
      outputs.push_back({output.name(), output.store(), output.fetch()});
    }
    if (!status.ok()) return InContext(absl::StrCat("step ", steps.size() + 1), status);
    steps.push_back({*op, std::move(outputs)});
  }
  return steps;
}

absl::Status AddConstants(const v1::Program& program, Invocation& invocation) {
  TD_RETURN_IF_ERROR(CheckDeclarations(program));
  for (const v1::Constant& constant : program.constants()) {
    const auto tensor = TensorOf(constant, invocation.listed_constants);
    if (!tensor.ok()) {
      return InContext(absl::StrCat("the constant ", Quoted(constant.name())), tensor.status());
    }
    invocation.scope[constant.name()] = {*tensor, true};
  }
  return absl::OkStatus();
}

absl::Status AddInput(const std::string& name, ProgramInput input, Scope& scope) {
  if (scope.emplace(name, std::move(input)).second) return absl::OkStatus();
  return Invalid("expected names other than the constants', got ", Quoted(name));
}

absl::Status MatchDeclaredInputs(const v1::Program& program, Scope& scope) {
  if (program.inputs().empty()) return absl::OkStatus();
  for (const v1::Input& input : program.inputs()) {
    if (const auto found = scope.find(input.name()); found != scope.end())
      found->second.declared = &input;
  }
  for (const auto& [name, given] : scope) {
    if (given.is_constant || given.declared != nullptr) continue;
    std::vector<std::string> declared;
    for (const v1::Input& input : program.inputs()) declared.push_back(input.name());
    const std::string nearest = DidYouMean(name, declared);
    declared.resize(std::min<size_t>(declared.size(), 8));
    const auto quote = [](std::string* text, const std::string& one) { *text += Quoted(one); };
    return Invalid("expected only those that the program declares, got ", Quoted(name),
                   nearest.empty() ? "; it has " + absl::StrJoin(declared, ", ", quote) : nearest);
  }
  for (const v1::Input& input : program.inputs()) {
    if (!input.optional() && !scope.contains(input.name()))
      return Invalid("expected ", Quoted(input.name()), ", got none");
  }
  return absl::OkStatus();
}

}  // namespace tensord::engine
