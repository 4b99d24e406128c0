#include "tensord/kernels/detect/heads.h"

#include <array>

#include "tensord/kernels/detect/head_layout.h"
#include "tensord_head_families.h"

namespace tensord::kernels {

// Each file in heads/ defines one of these.
#define TD_DECLARE_FAMILY(family)    \
  namespace heads::family {          \
  std::vector<HeadTraits> Presets(); \
  }
TD_HEAD_FAMILIES(TD_DECLARE_FAMILY)

namespace {

constexpr std::array<std::string_view, kHeadCount> kEnumNames = {
    "yolov8", "yolov5", "ssd", "squeezedet", "yolo-pose", "yolo-seg", "yolo-obb", "rcnn", "detr"};

template <size_t... kHeads>
constexpr auto ShapeRules(std::index_sequence<kHeads...> /*heads*/) {
  return std::array{+[](const DetectInputs& inputs, std::optional<int64_t> classes) {
    return CheckHead(static_cast<Head>(kHeads), inputs, classes);
  }...};
}

void Complete(HeadTraits& traits) {
  const HeadDescription& head = traits.description;
  traits.takes_proposals = head.box_per_class;
  traits.takes_anchors = head.needs_anchors() && head.grid.strides.empty() && !head.box_per_class;
  traits.takes_boxes = !head.Has(Part::kBox);
  traits.takes_protos = head.Has(Part::kMask);
  traits.maps_before_suppression = head.maps_before_suppression;
}

// Those of the enum come first, in its order.
const std::vector<HeadTraits>& AllHeads() {
  static const auto* const all = [] {
    auto* list = new std::vector<HeadTraits>(kHeadCount);
    const auto add = [&](std::vector<HeadTraits> family) {
      for (HeadTraits& traits : family) {
        Complete(traits);
        const size_t place = std::ranges::find(kEnumNames, traits.name) - kEnumNames.begin();
        if (place == kEnumNames.size()) {
          list->push_back(std::move(traits));
        } else {
          traits.shape_rule = ShapeRules(std::make_index_sequence<kHeadCount>())[place];
          (*list)[place] = std::move(traits);
        }
      }
    };
#define TD_ADD_FAMILY(family) add(heads::family::Presets());
    TD_HEAD_FAMILIES(TD_ADD_FAMILY)
    return list;
  }();
  return *all;
}

}  // namespace

const HeadTraits& TraitsOf(Head head) { return AllHeads()[static_cast<int>(head)]; }

const HeadTraits* FindHead(std::string_view name) {
  const auto found = std::ranges::find(AllHeads(), name, &HeadTraits::name);
  return found != AllHeads().end() ? &*found : nullptr;
}

absl::StatusOr<HeadShape> CheckHead(Head head, const DetectInputs& inputs,
                                    std::optional<int64_t> num_classes) {
  TD_ASSIGN_OR_RETURN(const HeadLayout layout,
                      ResolveLayout(TraitsOf(head).description, inputs, num_classes, {}));
  return layout.shape;
}

}  // namespace tensord::kernels
