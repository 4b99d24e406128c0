#include "tensord/server/state/registry.h"

#include "tensord/core/nearest.h"
#include "tensord/engine/exec/step_options.h"
#include "tensord/proto/convert.h"
#include "tensord/server/state/transfer.h"

namespace tensord::server {
namespace {

template <typename Programs>
absl::Status NotRegistered(const std::string& name, const Programs& programs) {
  std::vector<std::string> names;
  names.reserve(programs.size());
  for (const auto& [known, entry] : programs) names.push_back(known);
  return absl::NotFoundError(
      absl::StrCat("no program is registered as ", Quoted(name), DidYouMean(name, names)));
}

absl::Status AddInputs(const v1::Program& program, const v1::RunRequest& request,
                       engine::Scope& scope) {
  if (request.inputs().size() > engine::kMaxOperands) {
    return Invalid("expected at most ", engine::kMaxOperands, ", got ", request.inputs().size());
  }
  for (const auto& [name, operand] : request.inputs()) {
    if (operand.source_case() == v1::Operand::SOURCE_NOT_SET) {
      return Invalid("expected a value for ", Quoted(name), ", got none");
    }
    TD_RETURN_IF_ERROR(engine::AddInput(name, {&operand}, scope));
  }
  return engine::MatchDeclaredInputs(program, scope);
}

absl::StatusOr<engine::TensorRef> MakeResident(engine::Device& device, const v1::Tensor& tensor,
                                               const engine::Interrupt& interrupt,
                                               engine::ConnectionId connection) {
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
                                const engine::Interrupt& interrupt,
                                engine::ConnectionId connection) {
  TD_RETURN_IF_ERROR(engine::CheckName(name));
  TD_RETURN_IF_ERROR(engine::StepsOf(program).status());
  size_t bytes = 0;
  for (const v1::Step& step : program.steps()) bytes += step.ByteSizeLong();
  if (bytes > kMaxProgramBytes) {
    return Invalid("steps: expected at most ", BytesText(kMaxProgramBytes), ", got ",
                   BytesText(static_cast<int64_t>(bytes)), "; make their tensors constants");
  }
  engine::Invocation invocation;
  TD_RETURN_IF_ERROR(engine::AddConstants(program, invocation));
  std::shared_ptr<Entry> entry(new Entry{.charge = engine::Charge(budget_)});
  TD_RETURN_IF_ERROR(entry->charge.Add(HostBytesOf(program), "the program"));
  entry->info = InfoOf(name, program);
  *entry->program.mutable_inputs() = program.inputs();
  *entry->program.mutable_steps() = program.steps();
  for (const auto& [constant, given] : invocation.scope) {
    const v1::Tensor& tensor = *std::get<const v1::Tensor*>(given.source);
    TD_ASSIGN_OR_RETURN(engine::TensorRef resident,
                        MakeResident(device_, tensor, interrupt, connection));
    entry->constants[constant] = {std::move(resident), true};
  }
  std::shared_ptr<const Entry> replaced;  // Destroyed after the lock is released.
  const WriterLock lock(mutex_);
  TD_RETURN_IF_ERROR(engine::Check(interrupt));
  if (programs_.size() >= kMaxPrograms && !programs_.contains(name)) {
    return absl::ResourceExhaustedError(
        absl::StrCat("at most ", kMaxPrograms, " programs can be registered"));
  }
  replaced = std::exchange(programs_[name], std::move(entry));
  return absl::OkStatus();
}

absl::Status Registry::Unregister(const std::string& name) {
  decltype(programs_)::node_type removed;
  const WriterLock lock(mutex_);
  removed = programs_.extract(name);
  return removed ? absl::OkStatus() : NotRegistered(name, programs_);
}

std::vector<std::shared_ptr<const v1::ProgramInfo>> Registry::List() const {
  const ReaderLock lock(mutex_);
  std::vector<std::shared_ptr<const v1::ProgramInfo>> listed;
  listed.reserve(programs_.size());
  for (const auto& [name, entry] : programs_) listed.emplace_back(entry, &entry->info);
  return listed;
}

bool Registry::NamesOption(const std::string& program, const std::string& name) const {
  const auto entry = Find(program);
  return entry.ok() && engine::NamesOption((*entry)->program, name);
}

bool Registry::Has(const std::string& name) const {
  const ReaderLock lock(mutex_);
  return programs_.contains(name);
}

absl::StatusOr<std::shared_ptr<const Registry::Entry>> Registry::Find(
    const std::string& name) const {
  const ReaderLock lock(mutex_);
  const auto found = programs_.find(name);
  if (found == programs_.end()) return NotRegistered(name, programs_);
  return found->second;
}

absl::StatusOr<engine::Invocation> Registry::Prepare(const v1::RunRequest& request,
                                                     const engine::Origin& origin,
                                                     const engine::ExternalRef& message) const {
  engine::Invocation invocation;
  const v1::Program* program = &request.program();
  if (request.has_program_name()) {
    TD_ASSIGN_OR_RETURN(const auto entry, Find(request.program_name()));
    // Charge for the names and attributes that the plan copies from the registered program, since
    // they were not charged as part of this request.
    TD_RETURN_IF_ERROR(origin.Hold(2 * entry->charge.bytes(), "the plan"));
    program = &entry->program;
    invocation.scope = entry->constants;
    invocation.owner = entry;
  } else {
    TD_RETURN_IF_ERROR(engine::AddConstants(*program, invocation));
  }
  TD_ASSIGN_OR_RETURN(invocation.steps, engine::StepsOf(*program));
  TD_RETURN_IF_ERROR(InContext("inputs", AddInputs(*program, request, invocation.scope)));
  TD_RETURN_IF_ERROR(
      engine::ApplyOptions(*program, request.options(), origin, message, invocation));
  return invocation;
}

}  // namespace tensord::server
