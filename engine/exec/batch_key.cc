#include "tensord/engine/exec/batch_key.h"

#include "tensord/engine/exec/key.h"

namespace tensord::engine {
namespace {

// Whether a batched step can accept one of its inputs stacked, shared, or either way.
struct Ways {
  bool stacked = false;
  bool shared = true;
};

Ways WaysOf(const PlannedStep& step, const Value& input) {
  if (!step.batching || step.outputs[0]->view.spec.rank() == 0) return {};
  const TensorSpec& spec = input.view.spec;
  if (!step.batching->broadcasts) {
    const bool listed =
        spec.rank() > 0 && std::ranges::count(step.batching->items, &input.view) > 0;
    // A tensor that the step uses twice can be stacked only if both uses are listed as items.
    const bool alike = std::ranges::count(step.inputs, &input, &PlannedStep::Use::value) ==
                       std::ranges::count(step.batching->items, &input.view);
    return {listed && alike, !listed};
  }
  const TensorSpec& result = step.outputs[0]->view.spec;
  if (spec.rank() < result.rank()) return {};
  return {spec.dim(0) == result.dim(0), spec.dim(0) == 1};
}

// Stacks the inputs that are likely to differ between requests, or that a step cannot share.
void ChooseStackedInputs(const Program& program, std::vector<bool>& stacked) {
  std::vector<Ways> allowed(program.value_count(), {true, true});
  for (const PlannedStep& step : program.steps) {
    for (const auto& [name, value] : step.inputs) {
      const Ways ways = WaysOf(step, *value);
      allowed[value->index].stacked &= ways.stacked;
      allowed[value->index].shared &= ways.shared;
    }
  }
  for (const Input& input : program.inputs) {
    const bool varies =
        input.role == Input::kRequestInput || !std::holds_alternative<Input::Resident>(input.data);
    const auto [can_stack, can_share] = allowed[input.index];
    stacked[input.index] = input.role != Input::kConstant && can_stack && (varies || !can_share);
  }
}

// Marks a step's outputs as stacked if it has a stacked input or photo files. Returns false if the
// step cannot accept its inputs stacked and shared as they are.
bool FollowStep(const PlannedStep& step, std::vector<bool>& stacked) {
  const auto is_stacked = [&](const PlannedStep::Use& use) -> bool {
    return stacked[use.value->index];
  };
  const bool has_files = std::ranges::any_of(step.photo_files, std::identity());
  if (has_files && !(step.batching && step.batching->photo_files)) return false;
  if (!has_files && std::ranges::none_of(step.inputs, is_stacked)) return true;
  for (const Output* output : step.outputs) stacked[output->index] = true;
  return std::ranges::all_of(step.inputs, [&](const PlannedStep::Use& use) {
    const Ways ways = WaysOf(step, *use.value);
    return is_stacked(use) ? ways.stacked : ways.shared;
  });
}

// Adds a step's message to the key, without its operands' contents. For a stacked step, the key
// records only whether the per-item attribute has any entries.
void AddOptions(const PlannedStep& step, bool is_stacked, KeyWriter& key) {
  const google::protobuf::Message& op = *step.op.message;
  const google::protobuf::Reflection& reflection = *op.GetReflection();
  const std::unique_ptr<google::protobuf::Message> options(op.New());
  // This avoids ListFields, which takes microseconds for a message with as many fields as DetectOp.
  // CopyFrom calls it too, unless protobuf was built with NDEBUG.
  options->MergeFrom(op);
  const google::protobuf::FieldDescriptor* per_item = is_stacked ? PerItemField(step) : nullptr;
  if (per_item != nullptr && reflection.FieldSize(op, per_item) > 0) {
    reflection.ClearField(options.get(), per_item);
    reflection.AddMessage(options.get(), per_item);
  }
  const google::protobuf::Descriptor& type = *op.GetDescriptor();
  const google::protobuf::Descriptor* operand = v1::Operand::descriptor();
  for (int i = 0; i < type.field_count(); ++i) {
    const google::protobuf::FieldDescriptor* field = type.field(i);
    if (field->message_type() != operand) continue;
    if (field->is_repeated()) {
      reflection.ClearField(options.get(), field);
    } else if (reflection.HasField(op, field)) {
      reflection.MutableMessage(options.get(), field)->Clear();
    }
  }
  key.AddStep(step, *options);
}

// Adds what identifies a shared input's data to the key. Returns false if the data would have to be
// read from external memory to be compared.
bool AddIdentity(const Input& input, KeyWriter& key) {
  constexpr size_t kLongestCompared = 4096;
  key.Add(input.data.index());
  if (const auto* resident = std::get_if<Input::Resident>(&input.data)) {
    key.Add(resident->get());
    return true;
  }
  const auto* held = std::get_if<Input::Inline>(&input.data);
  if (held == nullptr) return false;
  if ((*held)->size() <= kLongestCompared) {
    key.AddText(**held);
  } else {
    key.Add((*held)->data());  // A registered program's data has a stable address.
  }
  return true;
}

}  // namespace

const google::protobuf::FieldDescriptor* PerItemField(const PlannedStep& step) {
  if (!step.batching || step.batching->per_item_attribute == nullptr) return nullptr;
  return step.op.message->GetDescriptor()->FindFieldByName(step.batching->per_item_attribute);
}

std::optional<BatchKey> BatchKey::Of(const Program& program) {
  BatchKey batch = {.stacked = std::vector<bool>(program.value_count())};
  ChooseStackedInputs(program, batch.stacked);
  for (const PlannedStep& step : program.steps) {
    if (!FollowStep(step, batch.stacked)) return std::nullopt;
  }

  KeyWriter key;
  // Returns false unless every stacked value has the same number of items.
  const auto add_value = [&](const Value& value) {
    const TensorSpec& spec = value.view.spec;
    const bool stacked = batch.stacked[value.index];
    key.Add(value.index);
    key.Add(stacked);
    key.AddSpec(spec, stacked ? 1 : 0);
    if (!stacked) return true;
    if (spec.rank() == 0 || spec.dim(0) == 0) return false;
    if (batch.items == 0) batch.items = spec.dim(0);
    return spec.dim(0) == batch.items;
  };
  for (const Input& input : program.inputs) {
    if (!add_value(input)) return std::nullopt;
    if (!batch.stacked[input.index] && !AddIdentity(input, key)) return std::nullopt;
  }
  for (const Output& output : program.outputs) {
    const bool goes_elsewhere =
        output.destination.store || output.window.memory != nullptr || output.in_caller_memory;
    if (goes_elsewhere || !add_value(output)) return std::nullopt;
    key.Add(output.destination.fetch);
    key.Add(output.unwanted());
  }
  if (batch.items == 0) return std::nullopt;
  for (const PlannedStep& step : program.steps) {
    AddOptions(step, batch.stacked[step.outputs[0]->index], key);
    for (const PlannedStep::Use& use : step.inputs) key.Add(use.value->index);
    key.Add(step.network.get());
  }
  batch.common = std::move(key.bytes);
  return batch;
}

}  // namespace tensord::engine
