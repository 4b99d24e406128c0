#include "tensord/server/runtime/registry.h"

#include <mutex>
#include <set>

#include "tensord/proto/convert.h"
#include "tensord/server/ops/arguments.h"
#include "tensord/server/runtime/transfer.h"

namespace tensord::server {
namespace {

absl::Status NotRegistered(const std::string& name) {
  return absl::NotFoundError(absl::StrCat("no program is registered as ", Quoted(name)));
}

absl::StatusOr<std::vector<Step>> StepsOf(const v1::Program& program) {
  TD_RETURN_IF_ERROR(CheckStepCount(program.steps_size()));
  std::vector<Step> steps;
  steps.reserve(program.steps_size());
  for (const v1::Step& message : program.steps()) {
    const absl::StatusOr<OpRef> op = OpRef::HeldBy(message.op());
    absl::Status status = op.status();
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

absl::Status AddConstants(const v1::Program& program, Call& call) {
  TD_RETURN_IF_ERROR(CheckDeclarations(program));
  for (const v1::Constant& constant : program.constants()) {
    const auto tensor = TensorOf(constant, call.listed_constants);
    if (!tensor.ok()) {
      return InContext(absl::StrCat("the constant ", Quoted(constant.name())), tensor.status());
    }
    call.scope[constant.name()].tensor = *tensor;
  }
  return absl::OkStatus();
}

absl::Status AddInputs(const v1::Program& program, const v1::RunRequest& request, Scope& scope) {
  if (request.inputs().size() > kMaxOperands) {
    return Invalid("expected at most ", kMaxOperands, ", got ", request.inputs().size());
  }
  for (const auto& [name, operand] : request.inputs()) {
    if (operand.source_case() == v1::Operand::SOURCE_NOT_SET) {
      return Invalid("expected a value for ", Quoted(name), ", got none");
    }
    if (!scope.emplace(name, Given{.operand = &operand}).second) {
      return Invalid("expected names other than the constants', got ", Quoted(name));
    }
  }
  if (program.inputs().empty()) return absl::OkStatus();
  for (const v1::Input& input : program.inputs()) {
    const auto found = scope.find(input.name());
    if (found == scope.end()) return Invalid("expected ", Quoted(input.name()), ", got none");
    found->second.declared = &input;
  }
  for (const auto& [name, given] : scope) {
    if (given.operand == nullptr || given.declared != nullptr) continue;
    return Invalid("expected only those that the program declares, got ", Quoted(name));
  }
  return absl::OkStatus();
}

absl::StatusOr<TensorRef> MakeResident(Device& device, const v1::Tensor& tensor,
                                       const Interrupt& interrupt, ConnectionId connection) {
  TD_ASSIGN_OR_RETURN(const TensorSpec spec, SpecFromProto(tensor));
  TD_ASSIGN_OR_RETURN(Upload upload, Upload::Start(device, spec, interrupt, connection));
  TD_RETURN_IF_ERROR(upload.Append(tensor.data()));
  return std::move(upload).Finish();
}

v1::ProgramInfo InfoOf(const std::string& name, const v1::Program& program) {
  v1::ProgramInfo info;
  info.set_name(name);
  info.set_steps(program.steps_size());
  *info.mutable_inputs() = program.inputs();
  for (const v1::Step& step : program.steps()) {
    for (const v1::Output& output : step.outputs()) {
      if (output.store() || output.fetch()) *info.add_outputs() = output;
    }
  }
  return info;
}

// About the host memory of a registered program, which keeps its constants' data on the device.
int64_t HostBytesOf(const v1::Program& program) {
  size_t bytes = 1024 * (1 + static_cast<size_t>(program.constants_size()));
  for (const v1::Step& step : program.steps()) bytes += 2 * step.SpaceUsedLong();
  for (const v1::Input& input : program.inputs()) bytes += 2 * input.SpaceUsedLong();
  return static_cast<int64_t>(bytes);
}

}  // namespace

absl::Status Registry::Register(const std::string& name, const v1::Program& program,
                                const Interrupt& interrupt, ConnectionId connection) {
  TD_RETURN_IF_ERROR(CheckName(name));
  TD_RETURN_IF_ERROR(StepsOf(program).status());
  size_t bytes = 0;
  for (const v1::Step& step : program.steps()) bytes += step.ByteSizeLong();
  if (bytes > kMaxProgramBytes) {
    return Invalid("steps: expected at most ", BytesText(kMaxProgramBytes), ", got ",
                   BytesText(static_cast<int64_t>(bytes)), "; make their tensors constants");
  }
  Call call;
  TD_RETURN_IF_ERROR(AddConstants(program, call));
  std::shared_ptr<Entry> entry(new Entry{.charge = Charge(budget_)});
  TD_RETURN_IF_ERROR(entry->charge.Add(HostBytesOf(program), "the program"));
  entry->info = InfoOf(name, program);
  *entry->program.mutable_inputs() = program.inputs();
  *entry->program.mutable_steps() = program.steps();
  for (const auto& [constant, given] : call.scope) {
    TD_ASSIGN_OR_RETURN(entry->constants[constant].resident,
                        MakeResident(device_, *given.tensor, interrupt, connection));
  }
  std::shared_ptr<const Entry> replaced;  // It is let go only after the lock.
  const std::lock_guard lock(mutex_);
  TD_RETURN_IF_ERROR(Check(interrupt));
  if (programs_.size() >= kMaxPrograms && !programs_.contains(name)) {
    return absl::ResourceExhaustedError(
        absl::StrCat("at most ", kMaxPrograms, " programs can be registered"));
  }
  replaced = std::exchange(programs_[name], std::move(entry));
  return absl::OkStatus();
}

absl::Status Registry::Unregister(const std::string& name) {
  decltype(programs_)::node_type removed;
  const std::lock_guard lock(mutex_);
  removed = programs_.extract(name);
  return removed ? absl::OkStatus() : NotRegistered(name);
}

std::vector<std::shared_ptr<const v1::ProgramInfo>> Registry::List() const {
  const std::shared_lock lock(mutex_);
  std::vector<std::shared_ptr<const v1::ProgramInfo>> listed;
  for (const auto& [name, entry] : programs_) listed.emplace_back(entry, &entry->info);
  return listed;
}

bool Registry::Has(const std::string& name) const {
  const std::shared_lock lock(mutex_);
  return programs_.contains(name);
}

absl::StatusOr<std::shared_ptr<const Registry::Entry>> Registry::Find(
    const std::string& name) const {
  const std::shared_lock lock(mutex_);
  const auto found = programs_.find(name);
  if (found == programs_.end()) return NotRegistered(name);
  return found->second;
}

absl::StatusOr<Call> Registry::Prepare(const v1::RunRequest& request, const Origin& origin) const {
  Call call;
  const v1::Program* program = &request.program();
  if (request.has_program_name()) {
    TD_ASSIGN_OR_RETURN(const auto entry, Find(request.program_name()));
    // A plan copies names and attributes, which this request has not brought.
    TD_RETURN_IF_ERROR(origin.Hold(2 * entry->charge.bytes(), "the plan"));
    program = &entry->program;
    call.scope = entry->constants;
    call.registered = entry;
  } else {
    TD_RETURN_IF_ERROR(AddConstants(*program, call));
  }
  TD_ASSIGN_OR_RETURN(call.steps, StepsOf(*program));
  TD_RETURN_IF_ERROR(InContext("inputs", AddInputs(*program, request, call.scope)));
  return call;
}

}  // namespace tensord::server
