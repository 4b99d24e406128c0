#include "tensord/server/api/merge.h"

#include "tensord/kernels/boxes/overlap_tree.h"
#include "tensord/server/api/merge_masks.h"
#include "tensord/server/api/responses.h"

namespace tensord::server {
namespace {

constexpr float kJoiningOverlap = 0.5F;

class Merger {
 public:
  Merger(const Caller& caller, const MergeLists& all, const v1::MergeOptions& options)
      : caller_(caller), all_(all), options_(options) {
    for (int list = 0; list < std::ssize(all.lists); ++list) {
      for (int row = 0; row < all.lists[list].found.scores_size(); ++row) Add({list, row}, joined_);
    }
  }

  absl::StatusOr<v1::Op> Op() const {
    v1::Op op;
    TD_RETURN_IF_ERROR(options_.fuse() ? SetFusion(*op.mutable_fuse_boxes())
                                       : SetSuppression(*op.mutable_nms()));
    return op;
  }

  absl::Status Fill(engine::Outcome& outcome, v1::Detections& merged) const {
    std::span<const int32_t> best = outcome.Find("indices")->values<int32_t>();
    const HostTensor* truncated = outcome.Find("truncated");
    int64_t invalid = outcome.Find("invalid")->values<int32_t>()[0];
    merged.set_truncated(truncated != nullptr && truncated->bytes[0] != 0);
    for (const MergeList& list : all_.lists) {
      invalid += list.found.invalid();
      if (list.found.truncated()) merged.set_truncated(true);
    }
    merged.set_invalid(static_cast<int32_t>(std::clamp<int64_t>(invalid, 0, INT32_MAX)));
    if (const v1::Cap& cap = options_.max_detections();
        cap.has_value() && std::ssize(best) > cap.value()) {
      best = best.first(cap.value());
      merged.set_truncated(true);
    }
    for (const int32_t index : best) {
      const Place place = {joined_.tiles(index), index - first_rows_[joined_.tiles(index)]};
      Add(place, merged);
      AddKeypoints(place, merged);
    }
    // The op returns boxes and scores only if they can differ from those of the best detection.
    for (const auto& [name, values] :
         {std::pair{"boxes", merged.mutable_boxes()}, {"scores", merged.mutable_scores()}}) {
      if (const HostTensor* changed = outcome.Find(name)) {
        std::copy_n(changed->values<float>().begin(), values->size(), values->begin());
      }
    }
    return AddMasks(best, merged);
  }

 private:
  struct Place {
    int list;
    int row;
  };

  static std::vector<int> FirstRowsOf(const MergeLists& all) {
    std::vector<int> first_rows;
    first_rows.reserve(all.lists.size());
    for (int next = 0; const MergeList& list : all.lists) {
      first_rows.push_back(std::exchange(next, next + list.found.scores_size()));
    }
    return first_rows;
  }

  void Add(Place place, v1::Detections& to) const {
    const auto& [found, name, x, y] = all_.lists[place.list];
    for (int side = 0; side < 4; ++side) {
      to.add_boxes(found.boxes(4 * place.row + side) + (side % 2 == 0 ? x : y));
    }
    for (int i = 0; i < 5 && all_.extras.rotated; ++i) {
      to.add_rotated_boxes(found.rotated_boxes(5 * place.row + i) + std::array<float, 5>{x, y}[i]);
    }
    to.add_scores(found.scores(place.row));
    to.add_classes(found.classes(place.row));
    to.add_anchors(found.anchors().empty() ? place.row : found.anchors(place.row));
    to.add_tiles(place.list);
  }

  void AddKeypoints(Place place, v1::Detections& to) const {
    const auto& [found, name, x, y] = all_.lists[place.list];
    const int each = all_.extras.keypoint_values;
    for (int i = 0; i < each; ++i) {
      to.add_keypoints(found.keypoints(each * place.row + i) + std::array<float, 3>{x, y}[i % 3]);
    }
  }

  template <typename Op>
  void SetShared(Op& op) const {
    const int64_t count = all_.detections;
    *op.mutable_boxes()->mutable_tensor() = all_.extras.rotated
                                                ? TensorOfList(joined_.rotated_boxes(), {count, 5})
                                                : TensorOfList(joined_.boxes(), {count, 4});
    *op.mutable_scores()->mutable_tensor() = TensorOfList(joined_.scores(), {count});
    if (!options_.class_agnostic()) {
      *op.mutable_classes()->mutable_tensor() = TensorOfList(joined_.classes(), {count});
    }
    if (options_.has_iou_threshold()) op.set_iou_threshold(options_.iou_threshold());
    if (options_.has_score_threshold()) *op.mutable_score_threshold() = options_.score_threshold();
  }

  v1::Suppression method() const {
    if (options_.suppression() != v1::SUPPRESSION_UNSPECIFIED) return options_.suppression();
    return all_.extras.rotated || options_.fuse() ? v1::SUPPRESSION_GREEDY : v1::SUPPRESSION_MERGE;
  }

  absl::Status SetSuppression(v1::NmsOp& op) const {
    if (!options_.weights().empty() || options_.fused_score() != 0 || options_.allow_overflow()) {
      return Invalid("expected weights, fused_score and allow_overflow only with fuse");
    }
    op.set_iou_threshold(kJoiningOverlap);
    SetShared(op);
    op.set_suppression(method());
    op.set_overlap(options_.overlap() != 0 ? options_.overlap() : v1::OVERLAP_IOS);
    if (all_.extras.rotated) op.set_box_format(v1::BOX_FORMAT_CXCYWHA);
    if (options_.has_max_detections()) *op.mutable_max_detections() = options_.max_detections();
    return absl::OkStatus();
  }

  absl::Status SetFusion(v1::FuseBoxesOp& op) const {
    if (options_.suppression() != 0 || options_.overlap() != 0) {
      return Invalid("fuse: expected no suppression or overlap with it");
    }
    if (all_.extras.rotated) return Invalid("fuse: expected upright boxes, got rotated ones");
    if (options_.max_detections().value() < 0) {
      return Invalid("max_detections: expected 0 or more, got ", options_.max_detections().value());
    }
    const int lists = static_cast<int>(all_.lists.size());
    if (!options_.weights().empty() && options_.weights_size() != lists) {
      return Invalid("weights: expected one for each of the ", lists, " lists, got ",
                     options_.weights_size());
    }
    SetShared(op);
    *op.mutable_models()->mutable_tensor() = TensorOfList(joined_.tiles(), {all_.detections});
    *op.mutable_weights() = options_.weights();
    op.mutable_weights()->Resize(std::max(lists, 1), 1);
    op.set_fused_score(options_.fused_score());
    op.set_allow_overflow(options_.allow_overflow());
    return absl::OkStatus();
  }

  kernels::Box BoxAt(int index) const {
    const float* sides = joined_.boxes().data() + int64_t{4} * index;
    return kernels::Ordered({sides[0], sides[1], sides[2], sides[3]});
  }

  // Whether NMS lets the first box drop the second.
  bool Absorbs(int kept, int other) const {
    if (!options_.class_agnostic() && joined_.classes(kept) != joined_.classes(other)) return false;
    const kernels::Box a = BoxAt(kept);
    const kernels::Box b = BoxAt(other);
    return kernels::OverlapRatio(Intersection(a, b, 0), Area(a, 0), Area(b, 0),
                                 options_.overlap() != v1::OVERLAP_IOU) >
           (options_.has_iou_threshold() ? options_.iou_threshold() : kJoiningOverlap);
  }

  // For each box, the result that its mask goes into, or -1.
  absl::StatusOr<std::vector<int32_t>> OwnersOfMasks(std::span<const int32_t> best) const {
    std::vector<int32_t> owners(all_.detections, -1);
    std::vector<kernels::Box> kept;
    for (const int32_t index : best) {
      owners[index] = static_cast<int32_t>(kept.size());
      kept.push_back(BoxAt(index));
    }
    if (method() != v1::SUPPRESSION_MERGE) return owners;
    const kernels::OverlapTree tree(kept);
    const v1::Threshold& least = options_.score_threshold();
    for (int index = 0; index < all_.detections; ++index) {
      TD_RETURN_IF_ERROR(engine::Check(caller_.interrupt));
      const float score = joined_.scores(index);
      int32_t& owner = owners[index];
      if (owner >= 0 || std::isnan(score) || !IsFinite(BoxAt(index))) continue;
      if (least.has_value() && score <= least.value()) continue;
      tree.Search(BoxAt(index), [&](int32_t row) {
        if ((owner < 0 || row < owner) && Absorbs(best[row], index)) owner = row;
      });
    }
    return owners;
  }

  absl::Status AddMasks(std::span<const int32_t> best, v1::Detections& merged) const {
    const auto has_masks = [](const MergeList& list) { return list.found.has_masks(); };
    if (all_.detections > 0 ? !all_.extras.masks : std::ranges::none_of(all_.lists, has_masks)) {
      return absl::OkStatus();
    }
    v1::Masks& masks = *merged.mutable_masks();
    const v1::Size* size = options_.has_mask_size() ? &options_.mask_size() : nullptr;
    TD_RETURN_IF_ERROR(MakeCommonMasks(all_.lists, size, std::ssize(best), caller_.origin, masks));
    TD_ASSIGN_OR_RETURN(const std::vector<int32_t> owners, OwnersOfMasks(best));
    for (int index = 0; index < all_.detections; ++index) {
      if (owners[index] < 0) continue;
      TD_RETURN_IF_ERROR(engine::Check(caller_.interrupt));
      const int list = joined_.tiles(index);
      PaintMask(all_.lists[list], index - first_rows_[list], owners[index], masks);
    }
    return absl::OkStatus();
  }

  const Caller& caller_;
  const MergeLists& all_;
  const v1::MergeOptions& options_;
  const std::vector<int> first_rows_ = FirstRowsOf(all_);
  v1::Detections joined_;  // All the lists, moved by their offsets, without keypoints or masks.
};

}  // namespace

absl::Status MergeDetections(Runtime& runtime, Metrics& metrics, const Caller& caller,
                             const v1::MergeRequest& request, v1::MergeResponse& response) {
  constexpr int64_t kMostDetections = 10'000'000;
  TD_RETURN_IF_ERROR(caller.origin.Hold(int64_t{1024} * request.lists_size(), "the plan"));
  MergeLists all;
  TD_RETURN_IF_ERROR(all.Gather(runtime, caller, request));
  if (all.detections > kMostDetections) {
    return Invalid("expected at most ", kMostDetections, " detections, got ", all.detections);
  }
  // Each detection is copied into the joined list, the op and the response, and those lists have
  // spare capacity.
  const int64_t bytes_each = 512 + int64_t{16} * all.extras.keypoint_values;
  TD_RETURN_IF_ERROR(caller.origin.Hold(all.detections * bytes_each, "the detections"));
  const Merger merger(caller, all, request.options());
  TD_ASSIGN_OR_RETURN(const v1::Op op, merger.Op());
  TD_ASSIGN_OR_RETURN(const engine::OpRef held, engine::OpRef::HeldBy(op));
  const engine::Step step = {.op = held, .all = engine::Destination{.fetch = true}};
  TD_ASSIGN_OR_RETURN(engine::Outcome outcome,
                      Execute(runtime.device, runtime.store, {&step, 1}, caller.interrupt, {},
                              {.origin = caller.origin}));
  metrics.RecordRun(outcome);
  *response.mutable_timings() = TimingsOf(outcome);
  for (const MergeList& list : all.lists) response.add_lists(list.stored_as);
  return merger.Fill(outcome, *response.mutable_detections());
}

}  // namespace tensord::server
