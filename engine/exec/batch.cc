#include "tensord/engine/exec/batch.h"

#include "tensord/engine/exec/executor.h"
#include "tensord/engine/exec/fetch.h"
#include "tensord/engine/exec/step_binder.h"

namespace tensord::engine {
namespace {

// Binds the first member's ops again, to the stacked inputs of all the members. An op asks for its
// inputs in the same order each time, so each answer is taken from the first member's plan.
class BatchPlanner final : public StepBinder {
 public:
  BatchPlanner(std::span<const BatchMember> members, Program& batch)
      : StepBinder(batch),
        members_(members),
        first_(members[0].program),
        values_(first_.value_count()) {}

  // The planner must outlive the batch's run, since it owns some of the batch's op messages.
  absl::Status Plan() {
    program().steps.reserve(first_.steps.size());
    for (size_t index = 0; index < first_.steps.size(); ++index) {
      program().steps.push_back({OpOfStep(index)});
    }
    for (int index = 0; index < std::ssize(first_.steps); ++index) {
      TD_RETURN_IF_ERROR(BindStep(index));
      TD_RETURN_IF_ERROR(CheckOutputs());
    }
    Finish();
    return absl::OkStatus();
  }

  absl::StatusOr<const TensorView*> OptionalInput(const char* name, const v1::Operand& operand,
                                                  Accepted /*accepted*/) override {
    if (operand.source_case() == v1::Operand::SOURCE_NOT_SET) return nullptr;
    const size_t position = step().inputs.size();
    Value*& value = values_[original().inputs.at(position).value->index];
    if (value == nullptr) {
      TD_ASSIGN_OR_RETURN(value, AddInputOfBatch(position));
    }
    return Use(name, *value);
  }

  std::optional<kernels::Scalar> Number(const v1::Operand& /*operand*/) override {
    return step().numbers.emplace_back(original().numbers.at(step().numbers.size()));
  }

  absl::StatusOr<std::vector<const PhotoFile*>> PhotoFiles(
      const char* /*name*/, std::span<const v1::Operand* const> /*operands*/) override {
    if (!original().batching || !original().batching->photo_files) return original().photo_files;
    for (const BatchMember& member : members_) {
      std::ranges::copy(member.program.steps[step_index()].photo_files,
                        std::back_inserter(step().photo_files));
    }
    return step().photo_files;
  }

  absl::StatusOr<const Network*> FindNetwork(const std::string& /*name*/) override {
    return original().network.get();
  }

 private:
  const PlannedStep& original() const { return first_.steps[step_index()]; }
  bool IsStacked(const Value& original) const { return members_[0].key.stacked[original.index]; }

  absl::StatusOr<TensorSpec> SpecInBatch(const Value& original) const {
    if (!IsStacked(original)) return original.view.spec;
    Shape shape = original.view.spec.shape();
    shape[0] = 0;
    for (const BatchMember& member : members_) shape[0] += member.key.items;
    return TensorSpec::Make(original.view.spec.dtype(), std::move(shape));
  }

  // The first member's op. If it has a per-item attribute, returns a copy with an entry for every
  // item of the batch.
  OpRef OpOfStep(size_t index) {
    const PlannedStep& planned = first_.steps[index];
    const google::protobuf::FieldDescriptor* field = PerItemField(planned);
    const google::protobuf::Reflection& reflection = *planned.op.message->GetReflection();
    if (field == nullptr || !IsStacked(*planned.outputs[0]) ||
        reflection.FieldSize(*planned.op.message, field) == 0) {
      return planned.op;
    }
    google::protobuf::Message& op = *ops_.emplace_back(planned.op.message->New());
    op.MergeFrom(*planned.op.message);
    reflection.ClearField(&op, field);
    for (const BatchMember& member : members_) {
      const google::protobuf::Message& own = *member.program.steps[index].op.message;
      for (int item = 0; item < member.key.items; ++item) {
        reflection.AddMessage(&op, field)
            ->MergeFrom(
                reflection.GetRepeatedMessage(own, field, item % reflection.FieldSize(own, field)));
      }
    }
    return {&op, planned.op.field};
  }

  absl::StatusOr<Value*> AddInputOfBatch(size_t position) {
    const auto input_of = [&](const Program& member) {
      return static_cast<const engine::Input*>(member.steps[step_index()].inputs[position].value);
    };
    const engine::Input& first = *input_of(first_);
    TD_ASSIGN_OR_RETURN(TensorSpec spec, SpecInBatch(first));
    if (!IsStacked(first)) return &AddInput(std::move(spec), first.data);
    engine::Input::Parts parts;
    for (const BatchMember& member : members_) parts.push_back(input_of(member.program));
    return &AddInput(std::move(spec), std::move(parts));
  }

  // Outputs are named by their value index. Row counts are fetched too, if they are needed to trim
  // a fetched output.
  Destination DestinationOf(size_t position, const OutputSpec& /*spec*/) const override {
    const engine::Output& output = *original().outputs.at(position);
    if (output.unwanted()) return {};
    return {.name = absl::StrCat(output.index), .fetch = output.read_by_host};
  }

  absl::Status CheckOutputs() {
    for (size_t position = 0; position < original().outputs.size(); ++position) {
      const engine::Output& alone = *original().outputs[position];
      TD_ASSIGN_OR_RETURN(const TensorSpec expected, SpecInBatch(alone));
      if (position >= step().outputs.size() || step().outputs[position]->view.spec != expected) {
        return absl::InternalError("an op does not batch as it has declared");
      }
      values_[alone.index] = step().outputs[position];
    }
    return absl::OkStatus();
  }

  const std::span<const BatchMember> members_;
  const Program& first_;
  std::vector<Value*> values_;  // The batch's values, indexed like the first member's.
  std::vector<std::unique_ptr<google::protobuf::Message>> ops_;
};

// What a member would have fetched alone: its items, with rows up to its own longest count.
// `fetched` has the batch's outputs, by their indices.
absl::StatusOr<std::vector<Fetched>> PartOf(const BatchMember& member, int64_t first_item,
                                            std::span<const HostTensor* const> fetched) {
  const int64_t items = member.key.items;
  std::vector<Fetched> part;
  for (const Output& output : member.program.outputs) {
    if (!output.destination.fetch) continue;
    const HostTensor& all = *fetched[output.index];
    if (!member.key.stacked[output.index]) {
      TD_RETURN_IF_ERROR(HoldAnswer(member.program, all.spec));
      part.push_back({output.destination.name, all});
      continue;
    }
    Shape shape = all.spec.shape();
    const int64_t stride = all.spec.bytes() / std::exchange(shape[0], items);
    if (output.counts != nullptr && output.view.spec.bytes() > 0) {
      shape[1] = std::ranges::max(
          fetched[output.counts->index]->values<int32_t>().subspan(first_item, items));
    }
    TD_ASSIGN_OR_RETURN(const TensorSpec spec,
                        TensorSpec::Make(all.spec.dtype(), std::move(shape)));
    TD_RETURN_IF_ERROR(HoldAnswer(member.program, spec));
    const ByteRows rows = {all.bytes.data() + first_item * stride, spec.bytes() / items, items,
                           stride};
    part.push_back({output.destination.name, {spec, PackedRows(rows)}});
  }
  return part;
}

}  // namespace

absl::StatusOr<std::vector<Outcome>> ExecuteBatch(Lane& lane, std::span<const BatchMember> members,
                                                  int64_t response_room) {
  Charge charge(members[0].program.origin.budget());
  Program batch = {.photo_decoder = members[0].program.photo_decoder,
                   .origin = {.charge = &charge},
                   .response_room = response_room};
  BatchPlanner planner(members, batch);
  TD_RETURN_IF_ERROR(planner.Plan());
  batch.warnings.clear();  // Each member already has the warnings from its own plan.
  TD_ASSIGN_OR_RETURN(const Outcome whole, Execute(lane, batch));
  if (!whole.warnings.empty())
    return Invalid("the members must run alone, to tell whose data a warning is about");

  std::vector<const HostTensor*> fetched(members[0].program.value_count());
  auto next = whole.fetched.begin();
  for (const Output& output : members[0].program.outputs) {
    if (output.read_by_host) fetched[output.index] = &(next++)->tensor;
  }
  std::vector<Outcome> outcomes;
  int64_t first_item = 0;
  for (const BatchMember& member : members) {
    TD_ASSIGN_OR_RETURN(std::vector<Fetched> part, PartOf(member, first_item, fetched));
    outcomes.push_back({.fetched = std::move(part),
                        .warnings = member.program.warnings,
                        .replayed_steps = whole.replayed_steps,
                        .batched_requests = static_cast<int>(members.size()),
                        .copy_time = whole.copy_time,
                        .fetch_time = whole.fetch_time,
                        .compute_time = whole.compute_time,
                        .stage_times = whole.stage_times});
    first_item += member.key.items;
  }
  return outcomes;
}

}  // namespace tensord::engine
