#include "tensord/kernels/detect/head_layout.h"

#include "tensord/kernels/arguments.h"
#include "tensord/kernels/detect/head_grid.h"

namespace tensord::kernels {
namespace {

constexpr int64_t kMostValues = (1 << 24) + 8;  // Of an anchor.
constexpr int64_t kUsualMaskCoefficients = 32;

// A tensor's shape, as a head's layout reads it.
struct Form {
  Layout layout;
  int64_t images = 1;
  int64_t anchors = 0;
  int64_t values = 1;
  int64_t stacked = 1;
  int64_t columns = 0;  // These two if it has a grid.
  int64_t rows = 0;
};

Slot SlotOf(Part part) {
  switch (part) {
    case Part::kBox:
      return kBoxSlot;
    case Part::kObjectness:
      return kObjectnessSlot;
    case Part::kScores:
    case Part::kScore:
      return kScoresSlot;
    case Part::kClass:
      return kClassSlot;
    default:
      return kExtrasSlot;
  }
}

Layout Other(Layout layout) {
  return layout == Layout::kChannelsFirst ? Layout::kChannelsLast : Layout::kChannelsFirst;
}

class Resolver {
 public:
  Resolver(const HeadDescription& head, const DetectInputs& inputs, std::optional<int64_t> classes)
      : head_(head), inputs_(inputs), given_classes_(classes), per_cell_(head.grid.per_cell) {}

  absl::StatusOr<HeadLayout> Resolve(const Geometry& geometry) {
    TD_RETURN_IF_ERROR(CheckNumbers());
    TD_RETURN_IF_ERROR(FindHolders());
    TD_RETURN_IF_ERROR(CountAnchorsOfCell());
    for (int level = 0; level < inputs_.level_count(); ++level) {
      const absl::Status status = AddLevel(level);
      if (!status.ok())
        return level > 0 ? InContext(absl::StrCat("level ", level + 1), status) : status;
    }
    TD_RETURN_IF_ERROR(CheckOtherOperands());
    const bool caps_levels =
        head_.max_per_level && inputs_.level_count() == 1 && !head_.grid.strides.empty();
    layout_.input_size = geometry.input_size ? geometry.input_size : head_.usual_input_size;
    if (layout_.anchors_from_grid || caps_levels)
      TD_RETURN_IF_ERROR(FitGrid(head_, geometry, layout_));
    return std::move(layout_);
  }

 private:
  absl::Status CheckNumbers() const {
    if (given_classes_ && *given_classes_ < 1)
      return Invalid("num_classes: expected 1 or more, got ", *given_classes_);
    if (head_.keypoint_values != 2 && head_.keypoint_values != 3) {
      return Invalid("keypoint_values: expected 2 or 3, got ", head_.keypoint_values);
    }
    if (head_.dfl_bins < 2 || head_.dfl_bins > 64)
      return Invalid("dfl_bins: expected 2 to 64, got ", head_.dfl_bins);
    if (inputs_.level_count() > kMaxHeadLevels) {
      return Invalid("predictions: expected at most ", kMaxHeadLevels, " levels, got ",
                     inputs_.level_count());
    }
    return CheckGrid(head_.grid);
  }

  absl::Status FindHolders() {
    if (inputs_.predictions == nullptr) return Invalid("predictions: expected a tensor, got none");
    for (const Part part : head_.parts) {
      if (std::exchange(holders_[SlotOf(part)], Holder::kPredictions) != Holder::kNone) {
        return Invalid(
            "parts: expected each once, with one of scores and score, and at most one of "
            "keypoints, mask and angle");
      }
      if (SlotOf(part) == kExtrasSlot) layout_.extras = part;
    }
    if (inputs_.keypoints != nullptr) {
      if (layout_.extras.value_or(Part::kKeypoints) != Part::kKeypoints) {
        return Invalid("keypoints: expected none for a head with masks or angles");
      }
      layout_.extras = Part::kKeypoints;
      holders_[kExtrasSlot] = Holder::kKeypoints;
    }
    if (inputs_.boxes != nullptr) holders_[kBoxSlot] = Holder::kBoxes;
    if (inputs_.objectness != nullptr) holders_[kObjectnessSlot] = Holder::kObjectness;
    if (inputs_.classes != nullptr) holders_[kClassSlot] = Holder::kClasses;
    layout_.anchors_from_grid =
        head_.needs_anchors() && inputs_.anchors == nullptr && inputs_.proposals == nullptr;
    return CheckHolders();
  }

  absl::Status CheckHolders() const {
    const auto has = [&](Slot slot) { return holders_[slot] != Holder::kNone; };
    if (!has(kScoresSlot)) return Invalid("parts: expected scores or score among them");
    if (!has(kBoxSlot)) return Invalid("boxes: expected a tensor, got none");
    if (head_.objectness == ObjectnessRule::kRootOfProduct && !has(kObjectnessSlot)) {
      return Invalid("objectness: expected a tensor, such as FCOS's centreness, got none");
    }
    if (has(kClassSlot) && (head_.Has(Part::kScores) || head_.box_per_class)) {
      return Invalid("classes: expected none for a head with a score for each class");
    }
    if (head_.Has(Part::kScore) &&
        (head_.background != Background::kNone || head_.activation == Activation::kSoftmax)) {
      return Invalid(
          "background and softmax: expected a score for each class, got a head with one score");
    }
    if (inputs_.classes != nullptr && inputs_.level_count() > 1)
      return Invalid("classes: expected none with several levels");
    if (layout_.extras == Part::kAngle && head_.coding != BoxCoding::kCxcywh) {
      return Invalid("box_coding: expected cxcywh for boxes with an angle");
    }
    if (layout_.extras == Part::kMask && head_.box_per_class)
      return Invalid("protos: expected none with a box for each class");
    if (inputs_.protos != nullptr && layout_.extras != Part::kMask) {
      return Invalid("protos: expected none for a head without mask coefficients, got ",
                     inputs_.protos->spec.ToString());
    }
    const bool two_kinds = inputs_.anchors != nullptr && inputs_.proposals != nullptr;
    if ((!head_.needs_anchors() || two_kinds) && inputs_.anchors != nullptr) {
      return Invalid("anchors: expected none for this head, got ",
                     inputs_.anchors->spec.ToString());
    }
    if (!head_.needs_anchors() && inputs_.proposals != nullptr) {
      return Invalid("proposals: expected none for this head, got ",
                     inputs_.proposals->spec.ToString());
    }
    if (layout_.anchors_from_grid && head_.grid.strides.empty()) {
      return Invalid(head_.box_per_class ? "proposals" : "anchors", ": expected a tensor, got none",
                     head_.box_per_class ? "" : "; or give --strides for anchors on a grid");
    }
    return absl::OkStatus();
  }

  // A tensor of anchors tells how many each cell of a grid has.
  absl::Status CountAnchorsOfCell() {
    if (inputs_.anchors == nullptr || inputs_.predictions->spec.rank() != 4)
      return absl::OkStatus();
    int64_t cells = 0;
    for (int level = 0; level < inputs_.level_count(); ++level) {
      const TensorView* tensor = inputs_.Level(level).predictions;
      const std::optional<Form> form =
          tensor != nullptr ? FormOf(tensor->spec, head_.layout, 1) : std::nullopt;
      if (!form) return absl::OkStatus();  // AddLevel() reports it.
      cells += form->anchors;
    }
    const TensorSpec& anchors = inputs_.anchors->spec;
    if (anchors.rank() != 2 || anchors.dim(1) != 4 || anchors.dim(0) == 0 || cells == 0 ||
        anchors.dim(0) % cells != 0) {
      return WrongShape("anchors", absl::StrCat("[", cells, " K, 4]"), *inputs_.anchors);
    }
    per_cell_ = anchors.dim(0) / cells;
    return absl::OkStatus();
  }

  std::optional<Form> FormOf(const TensorSpec& spec, Layout layout, int64_t per_cell) const {
    const bool first = layout == Layout::kChannelsFirst;
    if (spec.rank() == 2 && !layout_.batched)
      return Form{Layout::kChannelsLast, 1, spec.dim(0), spec.dim(1)};
    if (spec.rank() == 2) return Form{Layout::kChannelsLast, spec.dim(0), spec.dim(1)};
    if (spec.rank() == 3)
      return Form{layout, spec.dim(0), spec.dim(first ? 2 : 1), spec.dim(first ? 1 : 2)};
    if (spec.rank() != 4 || (!head_.needs_anchors() && inputs_.level_count() == 1))
      return std::nullopt;
    const int64_t channels = spec.dim(first ? 1 : 3);
    const int64_t rows = spec.dim(first ? 2 : 1);
    const int64_t columns = spec.dim(first ? 3 : 2);
    if (channels == 0 || channels % per_cell != 0 || rows * columns == 0) return std::nullopt;
    return Form{
        layout,  spec.dim(0), rows * columns * per_cell, channels / per_cell, first ? per_cell : 1,
        columns, rows};
  }

  absl::StatusOr<int64_t> MaskCoefficients() const {
    if (inputs_.protos == nullptr) return kUsualMaskCoefficients;
    const TensorSpec& protos = inputs_.protos->spec;
    const bool first = head_.protos_layout == Layout::kChannelsFirst;
    if (protos.rank() != 4 || protos.dim(1) < 1 || protos.dim(2) < 1 || protos.dim(3) < 1) {
      return WrongShape("protos",
                        first ? "[B, M, H, W] with M, H, W >= 1" : "[B, H, W, M] with H, W, M >= 1",
                        *inputs_.protos);
    }
    return protos.dim(first ? 1 : 3);
  }

  // Works out the parts' widths from the values of an anchor. False if they do not add up.
  bool FindWidths(int64_t values) {
    const auto in_predictions = [&](Slot slot) { return holders_[slot] == Holder::kPredictions; };
    const int64_t background = head_.background == Background::kLast ? 1 : 0;
    int64_t left = values;
    for (const Slot slot : {kBoxSlot, kObjectnessSlot, kClassSlot, kExtrasSlot}) {
      if (in_predictions(slot)) left -= widths_[slot];
    }
    widths_[kScoresSlot] = head_.Has(Part::kScore) ? 1 : left;
    if (layout_.extras == Part::kKeypoints && in_predictions(kExtrasSlot)) {
      if (head_.Has(Part::kScores))
        widths_[kScoresSlot] = Min(given_classes_.value_or(1), kMostValues) + background;
      widths_[kExtrasSlot] = left - widths_[kScoresSlot];
      if (widths_[kExtrasSlot] < 1 || widths_[kExtrasSlot] % head_.keypoint_values != 0)
        return false;
    } else if (left != widths_[kScoresSlot]) {
      return false;
    }
    const int64_t classes = layout_.shape.classes = widths_[kScoresSlot] - background;
    if (head_.box_per_class) widths_[kBoxSlot] *= Clamp<int64_t>(classes, 0, kMostValues);
    if (head_.box_per_class && in_predictions(kBoxSlot)) return false;
    return classes >= 1 &&
           (holders_[kClassSlot] != Holder::kNone || classes == given_classes_.value_or(classes));
  }

  absl::Status ReadFirstPredictions(const std::optional<Form>& form) {
    widths_ = {0, head_.coding == BoxCoding::kDfl ? 4 * head_.dfl_bins : 4, 1, 1, 0};
    if (layout_.extras == Part::kAngle) widths_[kExtrasSlot] = 1;
    if (layout_.extras == Part::kMask) {
      TD_ASSIGN_OR_RETURN(widths_[kExtrasSlot], MaskCoefficients());
    }
    const int rank = inputs_.predictions->spec.rank();
    const bool rank_fits = head_.grouped_by_part
                               ? rank == 4 && head_.layout == Layout::kChannelsFirst
                               : rank != 2 || head_.Has(Part::kScore);
    if (!form || !rank_fits || !FindWidths(form->values)) return WrongPredictions();
    if (form->values > kMostValues)
      return Invalid("predictions: expected at most ", kMostValues, " values an anchor, got ",
                     form->values);
    // A YOLO head with its last two axes swapped has a valid shape too, and would decode to
    // nonsense.
    constexpr int64_t kPlausibleClasses = 2000;
    const int64_t classes = layout_.shape.classes;
    if (!given_classes_ && !head_.needs_anchors() && holders_[kBoxSlot] == Holder::kPredictions &&
        classes > kPlausibleClasses && classes > form->anchors) {
      return Invalid(WrongShape("predictions", Expected(), *inputs_.predictions).message(),
                     ", which looks transposed; ", OtherLayoutHint(),
                     ", or set num_classes if it has ", classes, " classes");
    }
    layout_.shape.images = form->images;
    layout_.scores = static_cast<int32_t>(widths_[kScoresSlot]);
    if (inputs_.level_count() == 1) layout_.shape.cells = form->columns * form->rows;
    return absl::OkStatus();
  }

  std::string OtherLayoutHint() const {
    return head_.layout == Layout::kChannelsFirst ? "try --layout channels-last"
                                                  : "try --layout channels-first";
  }

  // Such as [B, 4+C+32, A].
  std::string Expected() const {
    std::string values;
    int64_t fixed = 0;
    const auto add = [&](const std::string& term) {
      absl::StrAppend(&values, values.empty() ? "" : "+", term);
    };
    const auto add_fixed = [&] {
      if (fixed > 0) add(absl::StrCat(std::exchange(fixed, 0)));
    };
    for (const Part part : head_.parts) {
      if (holders_[SlotOf(part)] != Holder::kPredictions) continue;
      if (part == Part::kScores || part == Part::kKeypoints) {
        add_fixed();
        add(part == Part::kScores ? "C" : absl::StrCat(head_.keypoint_values, "K"));
        if (part == Part::kScores && head_.background == Background::kLast) ++fixed;
      } else {
        fixed += part == Part::kScore ? 1 : widths_[SlotOf(part)];
      }
    }
    add_fixed();
    const bool first = head_.layout == Layout::kChannelsFirst;
    if (head_.grouped_by_part || (inputs_.predictions->spec.rank() == 4 && head_.needs_anchors())) {
      return absl::StrCat(first ? "[B, K(" : "[B, H, W, K(", values, first ? "), H, W]" : ")]",
                          " for K = ", per_cell_, " anchors a cell,");
    }
    return first ? absl::StrCat("[B, ", values, ", A]") : absl::StrCat("[B, A, ", values, "]");
  }

  absl::Status WrongPredictions() const {
    const TensorSpec& spec = inputs_.predictions->spec;
    const bool has_keypoints =
        layout_.extras == Part::kKeypoints && holders_[kExtrasSlot] == Holder::kPredictions;
    const std::optional<int64_t> classes =
        has_keypoints ? given_classes_.value_or(1) : given_classes_;
    std::string expected = Expected();
    if (head_.Has(Part::kScores))
      absl::StrAppend(&expected, " with C ", classes ? absl::StrCat("= ", *classes) : ">= 1");
    std::string hint;
    if (spec.rank() == 2) {
      hint = "; it needs a batch axis";
    } else if (spec.rank() == 3 &&
               (head_.layout == Layout::kChannelsFirst) == (spec.dim(1) > spec.dim(2)) &&
               spec.dim(1) != spec.dim(2)) {
      hint = "; if it is transposed, " + OtherLayoutHint();
    } else if (has_keypoints) {
      hint =
          absl::StrCat("; try --keypoint-values ", 5 - head_.keypoint_values, ", or --num-classes");
    } else if (inputs_.protos != nullptr && head_.protos_layout == Layout::kChannelsFirst &&
               inputs_.protos->spec.dim(3) < inputs_.protos->spec.dim(1)) {
      hint = "; the protos look like [B, H, W, M], so try --protos-layout channels-last";
    } else if (head_.Has(Part::kClass) && !layout_.extras) {
      hint = "; for further values, give --protos, --keypoint-values or --parts";
    }
    return Invalid(WrongShape("predictions", expected, *inputs_.predictions).message(), hint);
  }

  // `before` is the number of an anchor's values that precede the part, which has `width` values.
  PartPlace PlaceIn(Holder holder, const Form& form, int64_t before, int64_t width) const {
    const auto narrow = [](int64_t value) { return static_cast<int32_t>(value); };
    PartPlace place = {.holder = holder, .image_stride = narrow(form.anchors * form.values)};
    if (form.layout == Layout::kChannelsLast) {
      place.item_stride = narrow(form.values);
      place.value_stride = 1;
      place.first = narrow(before);
      return place;
    }
    const int64_t items = form.anchors / form.stacked;
    place.item_stride = 1;
    place.value_stride = narrow(items);
    place.shape_stride = narrow(items * (head_.grouped_by_part ? width : form.values));
    place.first = narrow(items * before * (head_.grouped_by_part ? form.stacked : 1));
    return place;
  }

  // Places a part that has its own tensor. The known anchor count decides that tensor's layout.
  absl::Status PlaceApart(const char* name, Slot slot, const TensorView* tensor,
                          const Form& predictions, LevelLayout& level) {
    const bool wanted = holders_[slot] != Holder::kNone && holders_[slot] != Holder::kPredictions;
    if (wanted != (tensor != nullptr))
      return Invalid(name, ": expected a tensor for every level or for none");
    if (!wanted) return absl::OkStatus();
    for (const Layout layout : {predictions.layout, Other(predictions.layout)}) {
      const std::optional<Form> form = FormOf(tensor->spec, layout, per_cell_);
      if (!form || form->images != predictions.images || form->anchors != predictions.anchors ||
          form->stacked != predictions.stacked || form->columns != predictions.columns) {
        continue;
      }
      if (widths_[slot] == 0 && form->values % head_.keypoint_values == 0 &&
          form->values <= kMostValues)
        widths_[slot] = form->values;
      if (form->values != widths_[slot] || form->values == 0) continue;
      TD_RETURN_IF_ERROR(CheckLength(name, *form));
      level.places[slot] = PlaceIn(holders_[slot], *form, 0, form->values);
      return absl::OkStatus();
    }
    const std::string width =
        widths_[slot] > 0 ? absl::StrCat(widths_[slot]) : absl::StrCat(head_.keypoint_values, "K");
    return WrongShape(
        name,
        predictions.columns > 0
            ? absl::StrCat("of the predictions, with ", width, " values for each of the ",
                           per_cell_, " anchors of a cell")
            : absl::StrCat("[", predictions.images, ", ", predictions.anchors, ", ", width, "]"),
        *tensor);
  }

  static absl::Status CheckLength(const char* name, const Form& form) {
    if (form.anchors <= INT32_MAX / Max<int64_t>(form.values, 1)) return absl::OkStatus();
    return Invalid(name, ": expected at most ", INT32_MAX, " values for one image, got ",
                   form.anchors, " anchors of ", form.values);
  }

  absl::Status AddLevel(int index) {
    const LevelInputs tensors = inputs_.Level(index);
    if (tensors.predictions == nullptr) return Invalid("predictions: expected a tensor, got none");
    const TensorSpec& spec = tensors.predictions->spec;
    if (index == 0)
      layout_.batched = !(head_.batch_is_optional && spec.rank() == 2 && spec.dim(1) == 1);
    const std::optional<Form> form = FormOf(spec, head_.layout, per_cell_);
    if (index == 0) {
      TD_RETURN_IF_ERROR(ReadFirstPredictions(form));
      values_ = form->values;
    } else if (!form || spec.rank() != inputs_.predictions->spec.rank() ||
               form->values != values_ || form->images != layout_.shape.images) {
      return WrongShape(
          "predictions",
          absl::StrCat(ShapeText(inputs_.predictions->spec.shape()), " with other anchors"),
          *tensors.predictions);
    }
    TD_RETURN_IF_ERROR(CheckLength("predictions", *form));
    LevelLayout level = {
        .tensors = index,
        .first_anchor = static_cast<int32_t>(layout_.shape.anchors),
        .anchors = static_cast<int32_t>(form->anchors),
        .stacked = static_cast<int32_t>(form->stacked),
        .cells = {static_cast<int32_t>(form->columns), static_cast<int32_t>(form->rows)}};
    layout_.shape.anchors += form->anchors;
    TD_RETURN_IF_ERROR(CheckLength("predictions", {.anchors = layout_.shape.anchors}));
    int64_t before = 0;
    for (const Part part : head_.parts) {
      const Slot slot = SlotOf(part);
      if (holders_[slot] != Holder::kPredictions) continue;
      level.places[slot] = PlaceIn(Holder::kPredictions, *form, before, widths_[slot]);
      before += widths_[slot];
    }
    TD_RETURN_IF_ERROR(PlaceApart("boxes", kBoxSlot, tensors.boxes, *form, level));
    TD_RETURN_IF_ERROR(PlaceApart("objectness", kObjectnessSlot, tensors.objectness, *form, level));
    TD_RETURN_IF_ERROR(PlaceApart("classes", kClassSlot, inputs_.classes, *form, level));
    TD_RETURN_IF_ERROR(PlaceApart("keypoints", kExtrasSlot, tensors.keypoints, *form, level));
    layout_.shape.extras = widths_[kExtrasSlot];
    layout_.levels.push_back(level);
    return absl::OkStatus();
  }

  absl::Status CheckOtherOperands() const {
    const HeadShape& shape = layout_.shape;
    if (inputs_.anchors != nullptr)
      TD_RETURN_IF_ERROR(CheckShape("anchors", *inputs_.anchors, {shape.anchors, 4}));
    if (inputs_.proposals != nullptr)
      TD_RETURN_IF_ERROR(
          CheckShape("proposals", *inputs_.proposals, {shape.images, shape.anchors, 4}));
    if (inputs_.counts != nullptr && inputs_.counts->spec.shape() != Shape{shape.images, 1}) {
      TD_RETURN_IF_ERROR(CheckShape("counts", *inputs_.counts, {shape.images}));
    }
    if (inputs_.protos != nullptr && inputs_.protos->spec.dim(0) != shape.images) {
      return WrongShape("protos", absl::StrCat("[", shape.images, ", M, H, W]"), *inputs_.protos);
    }
    return absl::OkStatus();
  }

  const HeadDescription& head_;
  const DetectInputs& inputs_;
  const std::optional<int64_t> given_classes_;
  int64_t per_cell_;
  int64_t values_ = 0;  // Of an anchor, in the predictions.
  std::array<Holder, kSlotCount> holders_ = {};
  std::array<int64_t, kSlotCount> widths_ = {};
  HeadLayout layout_;
};

}  // namespace

absl::StatusOr<HeadLayout> ResolveLayout(const HeadDescription& head, const DetectInputs& inputs,
                                         std::optional<int64_t> num_classes,
                                         const Geometry& geometry) {
  return Resolver(head, inputs, num_classes).Resolve(geometry);
}

const TensorView* TensorOf(Holder holder, const DetectInputs& inputs, int level) {
  const LevelInputs tensors = inputs.Level(level);
  return std::array<const TensorView*, 6>{
      nullptr,           tensors.predictions, tensors.boxes, tensors.objectness,
      tensors.keypoints, inputs.classes}[static_cast<int>(holder)];
}

}  // namespace tensord::kernels
