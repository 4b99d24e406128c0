#include "tensord/kernels/detect/head_tensors.h"

#include "tensord/kernels/arguments.h"

namespace tensord::kernels {
namespace {

struct NamedTensor {
  const char* name;
  const TensorView* view;
};

// In the order of DetectOptions::dequantize.
absl::InlinedVector<NamedTensor, 4> Quantizable(const DetectInputs& inputs) {
  constexpr std::pair<const char*, Holder> kHolders[] = {{"predictions", Holder::kPredictions},
                                                         {"boxes", Holder::kBoxes},
                                                         {"objectness", Holder::kObjectness},
                                                         {"keypoints", Holder::kKeypoints}};
  absl::InlinedVector<NamedTensor, 4> tensors;
  for (const auto& [name, holder] : kHolders) {
    for (int level = 0; level < inputs.level_count(); ++level) {
      if (const TensorView* view = TensorOf(holder, inputs, level)) tensors.push_back({name, view});
    }
  }
  if (inputs.protos != nullptr) tensors.push_back({"protos", inputs.protos});
  return tensors;
}

bool HoldsCodes(const NamedTensor& tensor) {
  return IsInteger(tensor.view->spec.dtype()) && BlockBytes(tensor.view->spec.dtype()) <= 2;
}

// `place` is the tensor's index in `plan.dequantize`. It cannot be found from the tensor, since one
// tensor may be given as several inputs.
Field FieldIn(const DetectPlan& plan, const TensorView& tensor, std::optional<size_t> place,
              int64_t first) {
  const DType dtype = tensor.spec.dtype();
  // An empty tensor needs an address too, since null means that the part is absent.
  static constexpr float kNothing = 0;
  Field field = {tensor.spec.bytes() > 0
                     ? static_cast<const void*>(tensor.as<char>() + BytesOf(dtype, first))
                     : &kNothing,
                 dtype};
  if (place && !plan.dequantize.empty()) {
    field.scale = plan.dequantize[*place].scale;
    field.zero_point = plan.dequantize[*place].zero_point;
  }
  return field;
}

std::optional<size_t> PlaceAmongQuantizable(Holder holder, const DetectInputs& inputs, int level) {
  if (holder == Holder::kClasses) return std::nullopt;
  size_t place = level;
  for (const Holder earlier : {Holder::kPredictions, Holder::kBoxes, Holder::kObjectness}) {
    if (earlier < holder && TensorOf(earlier, inputs, 0) != nullptr) place += inputs.level_count();
  }
  return place;
}

Point StepOf(const AnchorGrid& grid, size_t level, Size cells, Size input) {
  const int32_t across = grid.fitted ? input.width / cells.width : grid.strides[level];
  const int32_t down = grid.fitted ? input.height / cells.height : grid.strides[level];
  return {static_cast<float>(across), static_cast<float>(down)};
}

}  // namespace

absl::StatusOr<std::vector<Dequantization>> CheckTypes(const DetectInputs& inputs,
                                                       const std::vector<Dequantization>& given) {
  if (inputs.anchors != nullptr) TD_RETURN_IF_ERROR(CheckFloats("anchors", *inputs.anchors));
  if (inputs.proposals != nullptr) TD_RETURN_IF_ERROR(CheckFloats("proposals", *inputs.proposals));
  if (inputs.counts != nullptr) TD_RETURN_IF_ERROR(CheckIntegers("counts", *inputs.counts));
  if (inputs.classes != nullptr && !IsFloat(inputs.classes->spec.dtype()))
    TD_RETURN_IF_ERROR(CheckIntegers("classes", *inputs.classes));
  const auto tensors = Quantizable(inputs);
  for (const NamedTensor& tensor : tensors) {
    if (HoldsCodes(tensor) && !given.empty()) continue;
    const absl::Status status = CheckFloats(tensor.name, *tensor.view);
    if (!status.ok())
      return HoldsCodes(tensor)
                 ? Invalid(status.message(),
                           "; for a quantised head, give --dequantize SCALE,ZERO_POINT")
                 : status;
  }
  for (const Dequantization& one : given) {
    TD_RETURN_IF_ERROR(CheckPositive("dequantize", one.scale));
    TD_RETURN_IF_ERROR(CheckFinite("dequantize", one.zero_point));
  }
  if (given.empty() || given.size() == tensors.size()) return given;
  if (given.size() > 1) {
    return Invalid("dequantize: expected one scale and zero point, or those of each of the ",
                   tensors.size(), " tensors, got ", given.size(), " pairs");
  }
  const bool has_codes = std::ranges::any_of(tensors, HoldsCodes);
  std::vector<Dequantization> each;
  each.reserve(tensors.size());
  for (const NamedTensor& tensor : tensors)
    each.push_back(!has_codes || HoldsCodes(tensor) ? given[0] : Dequantization{});
  return each;
}

Size ProtoSize(const TensorSpec& protos, Layout layout) {
  const int rows_axis = layout == Layout::kChannelsFirst ? 2 : 1;
  return {static_cast<int32_t>(protos.dim(rows_axis + 1)),
          static_cast<int32_t>(protos.dim(rows_axis))};
}

DescribedHead DescribeTensors(const DetectPlan& plan, const DetectInputs& inputs) {
  const HeadDescription& description = plan.description;
  const AnchorGrid& grid = description.grid;
  DescribedHead head = {.level_count = static_cast<int>(plan.places.levels.size()),
                        .anchor_count = plan.layout.anchors,
                        .scores = plan.places.scores,
                        .activation = description.activation,
                        .objectness = description.objectness,
                        .coding = description.coding,
                        .bins = description.dfl_bins,
                        .in_anchor_sizes = description.in_anchor_sizes,
                        .box_per_class = description.box_per_class,
                        .has_shapes = !grid.shapes.empty(),
                        .per_cell = grid.per_cell,
                        .offset = grid.offset,
                        .coder = plan.coder,
                        .anchors = AsFloats(inputs.anchors),
                        .proposals = AsFloats(inputs.proposals)};
  std::ranges::copy(grid.shapes, head.shapes);
  for (size_t index = 0; index < plan.places.levels.size(); ++index) {
    const LevelLayout& layout = plan.places.levels[index];
    DescribedLevel& level = head.levels[index];
    level = {
        .first_anchor = layout.first_anchor, .anchors = layout.anchors, .stacked = layout.stacked};
    if (plan.places.anchors_from_grid) {
      level.columns = layout.cells.width;
      level.stride = static_cast<float>(grid.strides[index]);
      level.step = StepOf(grid, index, layout.cells, plan.input_size);
    }
    for (int slot = 0; slot < kSlotCount; ++slot) {
      const PartPlace& place = layout.places[slot];
      if (place.holder == Holder::kNone) continue;
      Field& field = level.fields[slot];
      field = FieldIn(plan, *TensorOf(place.holder, inputs, layout.tensors),
                      PlaceAmongQuantizable(place.holder, inputs, layout.tensors), place.first);
      field.item_stride = place.item_stride;
      field.shape_stride = place.shape_stride;
      field.value_stride = place.value_stride;
      field.image_stride = place.image_stride;
    }
  }
  return head;
}

Field ProtoField(const DetectPlan& plan, const DetectInputs& inputs) {
  const Size size = ProtoSize(inputs.protos->spec, plan.description.protos_layout);
  const bool planes = plan.description.protos_layout == Layout::kChannelsFirst;
  Field field = FieldIn(plan, *inputs.protos, plan.dequantize.size() - 1, 0);
  field.item_stride = planes ? 1 : static_cast<int32_t>(plan.shape.extras);
  field.value_stride = planes ? size.width * size.height : 1;
  return field;
}

}  // namespace tensord::kernels
