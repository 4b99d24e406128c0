#include "tensord/server/api/inference/models.h"

#include <set>

#include "tensord/core/nearest.h"
#include "tensord/engine/ops/detect_options.h"
#include "tensord/proto/op_text.h"
#include "tensord/server/api/inference/photos.h"
#include "tensord/server/api/inference/tensors.h"

namespace tensord::server {
namespace {

using Metadata = inference::ModelMetadataResponse;

constexpr const char* kPlatform = "tensord";

const std::map<std::string, Model>& BuiltIn() {
  static const auto* const models = [] {
    auto* named = new std::map<std::string, Model>{{"nms", {"nms", Model::Kind::kNms}}};
    for (int number = 1; number <= v1::Head_MAX; ++number) {
      const std::string name = ChoiceName(*v1::Head_descriptor()->FindValueByNumber(number));
      (*named)[name] = {name, Model::Kind::kHead, static_cast<v1::Head>(number)};
    }
    return named;
  }();
  return *models;
}

void Describe(Metadata::TensorMetadata* tensor, const std::string& name, DType dtype,
              const Shape& shape) {
  tensor->set_name(name);
  tensor->set_datatype(DatatypeOf(dtype));
  tensor->mutable_shape()->Add(shape.begin(), shape.end());
}

void DescribeSelection(Metadata& metadata) {
  Describe(metadata.add_outputs(), "boxes", DType::kF32, {-1, -1, 4});
  Describe(metadata.add_outputs(), "scores", DType::kF32, {-1, -1});
  Describe(metadata.add_outputs(), "classes", DType::kI32, {-1, -1});
  Describe(metadata.add_outputs(), "indices", DType::kI32, {-1, -1});
  Describe(metadata.add_outputs(), "counts", DType::kI32, {-1});
  Describe(metadata.add_outputs(), "invalid", DType::kI32, {-1});
  Describe(metadata.add_outputs(), "truncated", DType::kBool, {-1});
}

void DescribeHead(const kernels::HeadTraits& traits, Metadata& metadata) {
  const kernels::HeadDescription& head = traits.description;
  Describe(metadata.add_inputs(), "head", DType::kF32, Shape(head.grouped_by_part ? 4 : 3, -1));
  if (traits.takes_anchors) Describe(metadata.add_inputs(), "anchors", DType::kF32, {-1, 4});
  if (traits.takes_boxes) Describe(metadata.add_inputs(), "boxes", DType::kF32, {-1, -1, -1});
  if (traits.takes_proposals) {
    Describe(metadata.add_inputs(), "proposals", DType::kF32, {-1, -1, 4});
  }
  if (head.objectness == kernels::ObjectnessRule::kRootOfProduct &&
      !head.Has(kernels::Part::kObjectness)) {
    Describe(metadata.add_inputs(), "objectness", DType::kF32, {-1, -1, 1});
  }
  DescribeSelection(metadata);
  if (head.Has(kernels::Part::kKeypoints)) {
    Describe(metadata.add_outputs(), "keypoints", DType::kF32, {-1, -1, -1, 3});
  } else if (head.Has(kernels::Part::kAngle)) {
    Describe(metadata.add_outputs(), "rotated_boxes", DType::kF32, {-1, -1, 5});
  }
}

DType TypeOrF32(const v1::Input& input) { return KnownType(input.dtype()).value_or(DType::kF32); }

// A program does not declare the types of its outputs, so this plans it to learn them, with `size`
// as the length of each free axis.
absl::Status DescribeOutputsAt(const Runtime& runtime, const v1::ProgramInfo& info, int64_t size,
                               const engine::Origin& origin, Metadata& metadata) {
  v1::RunRequest request;
  request.set_program_name(info.name());
  for (const v1::Input& input : info.inputs()) {
    if (!input.optional()) (*request.mutable_inputs())[input.name()].set_integer(0);
  }
  TD_ASSIGN_OR_RETURN(engine::Invocation invocation, runtime.registry.Prepare(request, origin));
  bool fixed = true;
  for (const v1::Input& input : info.inputs()) {
    if (input.optional()) continue;
    Shape shape(input.shape().begin(), input.shape().end());
    if (shape.empty()) shape = {-1};
    fixed &= std::ranges::count(shape, -1) == 0;
    std::ranges::replace(shape, -1, size);
    TD_ASSIGN_OR_RETURN(const TensorSpec spec, TensorSpec::Make(TypeOrF32(input), shape));
    invocation.scope[input.name()] = {
        std::make_shared<const engine::DeviceTensor>(engine::DeviceTensor{spec})};
  }
  engine::Program program;
  TD_RETURN_IF_ERROR(PlanProgram(Store::Snapshot(runtime.store), invocation.scope,
                                 {.origin = origin, .networks = &runtime.models}, invocation.steps,
                                 program));
  for (const engine::Output& value : program.outputs) {
    if (!value.destination.fetch) continue;
    Shape shape = WireShape(value.view.spec);
    if (!fixed) std::ranges::fill(shape, -1);
    if (value.counts != nullptr) shape[1] = -1;
    Describe(metadata.add_outputs(), value.destination.name, value.view.spec.dtype(), shape);
  }
  return absl::OkStatus();
}

absl::Status DescribeProgram(const Runtime& runtime, const v1::ProgramInfo& info,
                             const engine::Origin& origin, Metadata& metadata) {
  for (const v1::Input& input : info.inputs()) {
    if (input.optional()) continue;
    const Shape shape(input.shape().begin(), input.shape().end());
    Describe(metadata.add_inputs(), input.name(), TypeOrF32(input),
             shape.empty() ? Shape{-1} : shape);
  }
  for (const int64_t size : {1, 7680}) {
    absl::Status status = DescribeOutputsAt(runtime, info, size, origin, metadata);
    if (status.ok() || absl::IsResourceExhausted(status)) return status;
  }
  for (const v1::Output& output : info.outputs()) {
    if (output.fetch()) metadata.add_outputs()->set_name(output.name());
  }
  return absl::OkStatus();
}

template <typename Declared>
void Declare(const Metadata::TensorMetadata& tensor, Declared* declared) {
  inference::DataType type = inference::TYPE_INVALID;
  inference::DataType_Parse("TYPE_" + tensor.datatype(), &type);
  if (tensor.datatype() == "BYTES") type = inference::TYPE_STRING;
  declared->set_name(tensor.name());
  declared->set_data_type(type);
  *declared->mutable_dims() = tensor.shape();
}

}  // namespace

absl::StatusOr<Model> Model::Find(const Runtime& runtime, const std::string& name,
                                  const std::string& version, bool brings_head) {
  const bool registered = runtime.registry.Has(name);
  const auto built_in = BuiltIn().find(name);
  const bool is_built_in = built_in != BuiltIn().end();
  absl::StatusOr<std::shared_ptr<const ServedModel>> served = absl::NotFoundError("");
  if (!registered && !name.empty() && !(is_built_in && brings_head))
    served = runtime.models.Get(name);
  const bool is_detector = served.ok() && (*served)->recipe;
  if (!registered && !is_built_in && !is_detector) {
    if (absl::IsFailedPrecondition(served.status())) return served.status();
    return absl::NotFoundError(
        absl::StrCat("expected a detector, a head, nms or a registered program as the model, got ",
                     Quoted(name), DidYouMean(name, ModelNames(runtime))));
  }
  if (!version.empty() && version != kModelVersion) {
    return absl::NotFoundError(
        absl::StrCat("version: expected ", kModelVersion, " or none, got ", Quoted(version)));
  }
  if (is_detector) return Model{.name = name, .kind = Kind::kDetector, .detector = *served};
  return registered ? Model{name} : built_in->second;
}

std::string Model::OuterOutput(const std::string& output) const {
  return kind == Kind::kHead && output == "anchors" ? "indices" : output;
}

std::string Model::InnerOutput(const std::string& output) const {
  return kind == Kind::kHead && output == "indices" ? "anchors" : output;
}

std::vector<std::string> ModelNames(const Runtime& runtime) {
  std::set<std::string> names;
  for (const auto& [name, model] : BuiltIn()) names.insert(name);
  for (const auto& info : runtime.registry.List()) names.insert(info->name());
  for (const v1::ModelInfo& info : runtime.models.List()) {
    if (info.has_detect()) names.insert(info.name());
  }
  return {names.begin(), names.end()};
}

absl::StatusOr<Metadata> MetadataOf(const Runtime& runtime, const Model& model,
                                    const engine::Origin& origin) {
  Metadata metadata;
  metadata.set_name(model.name);
  metadata.add_versions(kModelVersion);
  metadata.set_platform(kPlatform);
  if (model.kind == Model::Kind::kHead) {
    TD_ASSIGN_OR_RETURN(const kernels::HeadTraits* traits, engine::TraitsOf(model.head));
    DescribeHead(*traits, metadata);
  } else if (model.kind == Model::Kind::kDetector) {
    DescribeDetector(*model.detector, metadata);
  } else if (model.kind == Model::Kind::kNms) {
    Describe(metadata.add_inputs(), "boxes", DType::kF32, {-1, -1, 4});
    Describe(metadata.add_inputs(), "scores", DType::kF32, {-1, -1});
    DescribeSelection(metadata);
  } else {
    for (const auto& info : runtime.registry.List()) {
      if (info->name() == model.name)
        TD_RETURN_IF_ERROR(DescribeProgram(runtime, *info, origin, metadata));
    }
  }
  return metadata;
}

inference::ModelConfig ConfigOf(const Metadata& metadata) {
  inference::ModelConfig config;
  config.set_name(metadata.name());
  config.set_platform(kPlatform);
  config.set_backend(kPlatform);
  for (const auto& tensor : metadata.inputs()) Declare(tensor, config.add_input());
  for (const auto& tensor : metadata.outputs()) Declare(tensor, config.add_output());
  return config;
}

}  // namespace tensord::server
