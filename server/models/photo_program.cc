#include "tensord/server/models/photo_program.h"

#include "tensord/engine/ops/arguments.h"
#include "tensord/engine/ops/attributes.h"
#include "tensord/proto/op_text.h"

namespace tensord::server {
namespace {

constexpr int64_t kMostTiles = 1024;

constexpr char kPhotoName[] = "photo";
constexpr char kResizedName[] = "resized photo";
constexpr char kMaskName[] = "pixel mask";

class OnlyNetwork final : public engine::NetworkNames {
 public:
  explicit OnlyNetwork(const ServedModel& model) : model_(model) {}

  absl::StatusOr<std::shared_ptr<const engine::Network>> Find(
      const std::string& /*name*/) const override {
    return model_.network;
  }

 private:
  const ServedModel& model_;
};

class NoStoredTensors final : public engine::TensorNames {
 public:
  absl::StatusOr<engine::TensorRef> Find(const std::string& name) const override {
    return Invalid("expected an output of the model, got ", Quoted(name));
  }
};

void SetSize(kernels::Size size, v1::Size& message) {
  message.set_width(size.width);
  message.set_height(size.height);
}

// The fewest tiles that cover a side, spread evenly over it.
std::vector<int64_t> TileStarts(int64_t side, int64_t tile, int64_t margin) {
  if (side <= tile) return {0};
  const int64_t gaps = kernels::CeilDiv(side - tile, tile - margin);
  std::vector<int64_t> starts(gaps + 1);
  for (int64_t i = 0; i <= gaps; ++i) starts[i] = (side - tile) * i / gaps;
  return starts;
}

absl::Status SetNumbers(const std::vector<kernels::Scalar>& numbers, DType dtype,
                        v1::Operand& operand) {
  TD_ASSIGN_OR_RETURN(HostTensor tensor, engine::TensorOfNumbers("sizes", numbers, dtype,
                                                                 {std::ssize(numbers) / 2, 2}));
  *operand.mutable_tensor() = ToProto(std::move(tensor));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<PhotoOptions> PhotoOptions::Of(const ServedModel& model,
                                              const v1::DetectPhotosRequest& request) {
  if (!model.recipe) {
    return Invalid("model: expected a detector, got ", Quoted(model.name), ", which has no head");
  }
  PhotoOptions options = {model.recipe->detect};
  const google::protobuf::Reflection& reflection = *v1::DetectOp::GetReflection();
  std::vector<const google::protobuf::FieldDescriptor*> given;
  reflection.ListFields(request.options(), &given);
  for (const google::protobuf::FieldDescriptor* field : given) {
    if (Holds<v1::Operand>(*field)) {
      return Invalid(field->name(), ": expected none, since the model gives the head's tensors");
    }
    TD_RETURN_IF_ERROR(InContext(field->name(), CheckNotGeometry(*field)));
    reflection.ClearField(&options.detect, field);
    if (const auto* negation = NegationOf(*field)) reflection.ClearField(&options.detect, negation);
  }
  options.detect.MergeFrom(request.options());

  if (!request.has_tile_size()) {
    if (request.has_tile_margin()) return Invalid("tile_margin: expected a tile_size with it");
    return options;
  }
  const kernels::Size tile = options.tile_size.emplace(engine::FromProto(request.tile_size()));
  TD_RETURN_IF_ERROR(CheckSize("tile_size", tile));
  const int32_t shorter = std::min(tile.width, tile.height);
  options.tile_margin = request.has_tile_margin() ? request.tile_margin() : shorter / 5;
  if (options.tile_margin < 0 || options.tile_margin >= shorter) {
    return Invalid("tile_margin: expected 0 to ", shorter - 1, " pixels, got ",
                   options.tile_margin);
  }
  if (options.detect.has_protos()) {
    return Invalid("tile_size: expected none for a model with masks, which cover only their tile");
  }
  return options;
}

absl::Status PhotoProgram::Check(const ServedModel& model, const PhotoOptions& options) {
  v1::Tensor pixel;
  pixel.set_dtype(v1::D_TYPE_U8);
  for (const int length : {1, 1, 3}) pixel.add_shape(length);
  pixel.set_data("RGB");
  return PhotoProgram().Plan(model, options, {&pixel}, {1, 1}, {});
}

absl::Status PhotoProgram::Plan(const ServedModel& model, const PhotoOptions& options,
                                const engine::ProgramInput& photo, kernels::Size size,
                                engine::RequestContext context) {
  const Recipe& recipe = *model.recipe;
  TD_RETURN_IF_ERROR(
      context.origin.Hold(static_cast<int64_t>(options.detect.SpaceUsedLong()), "the plan"));
  resize_ = recipe.resize;
  detect_ = options.detect;
  TD_ASSIGN_OR_RETURN(const kernels::Size image, CutIntoTiles(options, size));
  const kernels::Size input = recipe.InputSizeFor(image);
  resize_.add_images()->set_name(kPhotoName);
  resize_.set_resize(detect_.resize());
  SetSize(input, *resize_.mutable_size());
  SetSize(input, *detect_.mutable_input_size());
  SetSize(image, *detect_.add_image_size());

  std::vector<engine::Step> steps = {{&resize_, {{kResizedName}}}};
  TD_RETURN_IF_ERROR(AddModelInputs(recipe, input, image, steps));
  run_.set_model(model.name);
  steps.push_back({&run_});
  for (const engine::Port& output : model.network->facts().outputs) {
    steps.back().outputs.push_back({output.name});
  }
  steps.push_back({.op = &detect_, .all = engine::Destination{.fetch = true}});
  const OnlyNetwork networks(model);
  context.networks = &networks;
  return PlanProgram(NoStoredTensors(), {{kPhotoName, photo}}, context, steps, program_);
}

absl::StatusOr<kernels::Size> PhotoProgram::CutIntoTiles(const PhotoOptions& options,
                                                         kernels::Size photo) {
  const kernels::Size asked = options.tile_size.value_or(photo);
  const kernels::Size tile = {std::min(asked.width, photo.width),
                              std::min(asked.height, photo.height)};
  if (tile == photo) return photo;
  const std::vector<int64_t> columns = TileStarts(photo.width, tile.width, options.tile_margin);
  const std::vector<int64_t> rows = TileStarts(photo.height, tile.height, options.tile_margin);
  if (const int64_t count = std::ssize(columns) * std::ssize(rows); count > kMostTiles) {
    return Invalid("tile_size: expected at most ", kMostTiles, " tiles, got ", count, " for ",
                   SizeText(photo));
  }
  std::vector<kernels::Scalar> offsets;
  for (const int64_t y : rows) {
    for (const int64_t x : columns) {
      for (const int64_t number : {x, y, int64_t{tile.width}, int64_t{tile.height}})
        resize_.add_roi(number);
      offsets.insert(offsets.end(), {x, y});
    }
  }
  TD_RETURN_IF_ERROR(SetNumbers(offsets, DType::kF32, *detect_.mutable_tile_offsets()));
  return tile;
}

absl::Status PhotoProgram::AddModelInputs(const Recipe& recipe, kernels::Size input,
                                          kernels::Size image, std::vector<engine::Step>& steps) {
  const int64_t batch = std::max(resize_.roi_size() / 4, 1);
  TD_ASSIGN_OR_RETURN(const std::vector<TensorSpec> specs, recipe.InputsAt(input));
  for (size_t i = 0; i < specs.size(); ++i) {
    v1::Operand& operand = *run_.add_inputs();
    if (recipe.roles[i] == Recipe::InputRole::kImage) {
      operand.set_name(kResizedName);
    } else if (recipe.roles[i] == Recipe::InputRole::kMask) {
      operand.set_name(kMaskName);
      mask_.set_dtype(static_cast<v1::DType>(specs[i].dtype()));
      for (const int64_t length : {batch, specs[i].dim(1), specs[i].dim(2)})
        mask_.add_shape(length);
      mask_.mutable_value()->set_integer(1);
      steps.push_back({&mask_, {{kMaskName}}});
    } else {
      std::vector<kernels::Scalar> sizes;
      for (int64_t item = 0; item < batch; ++item) {
        sizes.insert(sizes.end(), {int64_t{image.width}, int64_t{image.height}});
      }
      TD_RETURN_IF_ERROR(SetNumbers(sizes, specs[i].dtype(), operand));
    }
  }
  return absl::OkStatus();
}

}  // namespace tensord::server
