#include "tensord/server/runtime/merge.h"

#include <absl/strings/str_join.h>

namespace tensord::server {
namespace {

const v1::DetectOp& OpOf(const Program& program) {
  return static_cast<const v1::DetectOp&>(*program.steps[0].op.message);
}

int64_t ImagesOf(const Program& program) {
  return program.steps[0].inputs[0].value->view.spec.dim(0);
}

// Every other input has a batch axis.
bool IsSharedByImages(std::string_view input) { return input == "anchors"; }

// Each input becomes its own name, and there is no image size.
v1::DetectOp OptionsOf(const Program& program) {
  v1::DetectOp op = OpOf(program);
  op.clear_image_size();
  for (const Program::Input& input : program.steps[0].inputs) {
    const auto* field = v1::DetectOp::descriptor()->FindFieldByName(input.name);
    static_cast<v1::Operand*>(v1::DetectOp::GetReflection()->MutableMessage(&op, field))
        ->set_name(input.name);
  }
  return op;
}

// What these images of a merged run would have fetched alone: rows up to their own longest count.
absl::StatusOr<Outcome> PartOf(const Program& merged, Outcome& whole, int64_t first_image,
                               const Program& program) {
  const int64_t images = ImagesOf(program);
  Outcome part = {.copy_time = whole.copy_time,
                  .fetch_time = whole.fetch_time,
                  .compute_time = whole.compute_time};
  const int32_t longest =
      std::ranges::max(whole.Find("counts")->values<int32_t>().subspan(first_image, images));
  for (const Value& value : merged.values) {
    if (!value.destination.fetch) continue;
    const HostTensor& all = *whole.Find(value.name);
    Shape shape = all.spec.shape();
    const int64_t stride = all.spec.bytes() / std::exchange(shape[0], images);
    if (value.counts != nullptr) shape[1] = longest;
    TD_ASSIGN_OR_RETURN(const TensorSpec spec,
                        TensorSpec::Make(all.spec.dtype(), std::move(shape)));
    TD_RETURN_IF_ERROR(HoldAnswer(program, spec));
    part.fetched.push_back({value.name, {spec, std::string(spec.bytes(), '\0')}});
    CopyRuns(part.fetched.back().tensor.bytes.data(),
             {all.bytes.data() + first_image * stride, spec.bytes() / images, images, stride});
  }
  return part;
}

}  // namespace

std::optional<MergeKey> MergeKey::Of(const Program& program) {
  const Program::BoundStep& step = program.steps[0];
  if (program.steps.size() > 1 || step.op.kind() != v1::Op::kDetect || !step.fetches_all ||
      OpOf(program).has_tile_offsets() || ImagesOf(program) == 0 ||
      std::ranges::any_of(program.values,
                          [](const Value& v) { return v.target.region != nullptr; })) {
    return std::nullopt;
  }
  std::string shared = OpOf(program).image_size().empty() ? "" : "sized";
  for (const auto& [name, value] : step.inputs) {
    const TensorSpec& spec = value->view.spec;
    absl::StrAppend(&shared, " ", name, DTypeName(spec.dtype()),
                    absl::StrJoin(spec.shape().begin() + 1, spec.shape().end(), ","));
    if (!IsSharedByImages(name)) continue;
    if (value->shared == nullptr) return std::nullopt;
    absl::StrAppend(&shared, "@", reinterpret_cast<uintptr_t>(value->view.data));
  }
  absl::StrAppend(&shared, ";", OptionsOf(program).SerializeAsString());
  return MergeKey{std::move(shared), ImagesOf(program)};
}

absl::StatusOr<std::vector<Outcome>> RunMerged(Lane& lane, const Store& store,
                                               std::span<const Program* const> programs,
                                               int64_t response_room) {
  v1::DetectOp op = OptionsOf(*programs[0]);
  Scope scope;
  for (const Program* program : programs) {
    const auto& sizes = OpOf(*program).image_size();
    for (int image = 0; !sizes.empty() && image < ImagesOf(*program); ++image) {
      *op.add_image_size() = sizes[image % sizes.size()];
    }
    for (const auto& [name, value] : program->steps[0].inputs) {
      Given& given = scope[name];
      if (!IsSharedByImages(name)) {
        given.parts.push_back(value);
      } else if (given.resident == nullptr) {
        given.resident =
            std::make_shared<StoredTensor>(StoredTensor{value->view.spec, value->shared});
      }
    }
  }
  const Step step = {.op = &op, .all = Destination{.fetch = true}};
  Program merged = {.response_room = response_room};
  Charge charge(programs[0]->origin.budget());
  TD_RETURN_IF_ERROR(
      PlanProgram(store, scope, {.origin = {.charge = &charge}}, {&step, 1}, merged));
  TD_ASSIGN_OR_RETURN(Outcome whole, RunOnLane(lane, merged));

  std::vector<Outcome> outcomes;
  int64_t image = 0;
  for (const Program* program : programs) {
    TD_ASSIGN_OR_RETURN(Outcome part, PartOf(merged, whole, image, *program));
    part.batched_requests = static_cast<int>(programs.size());
    outcomes.push_back(std::move(part));
    image += ImagesOf(*program);
  }
  return outcomes;
}

}  // namespace tensord::server
