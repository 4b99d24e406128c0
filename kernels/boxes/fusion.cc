#include "tensord/kernels/boxes/fusion.h"

#include <algorithm>
#include <numeric>

#include "tensord/kernels/arguments.h"
#include "tensord/kernels/boxes/overlap_tree.h"

namespace tensord::kernels {
namespace {

// The candidates are ranked by their scores times their models' weights. Each in turn joins a group
// or starts one, and a group goes by the rank of its first member.
class Fuser {
 public:
  Fuser(const FusionOptions& options, std::span<const ScoredBox> boxes, Integers models)
      : options_(options),
        boxes_(boxes),
        all_weights_(std::accumulate(options.weights.begin(), options.weights.end(), 0.0)),
        highest_weight_(std::ranges::max(options.weights)) {
    for (int32_t i = 0; i < std::ssize(boxes); ++i) {
      if (!boxes[i].IsValid() || boxes[i].score <= Max(options.score_threshold, 0.0F)) continue;
      const auto model = static_cast<int32_t>(models[i]);
      ranked_.push_back({double{boxes[i].score} * options.weights[model], i, model});
    }
    std::ranges::stable_sort(ranked_, std::greater(), &Candidate::strength);
    groups_.resize(ranked_.size());
  }

  absl::Status FormGroups(const Context& context) {
    std::vector<Box> places(ranked_.size());
    std::ranges::transform(ranked_, places.begin(), [&](auto& one) { return Input(one).box; });
    TD_RETURN_IF_ERROR(context.CheckInterrupt());
    // The tree holds only the groups' boxes, so it starts empty.
    OverlapTree tree(places);
    for (int32_t rank = 0; rank < std::ssize(ranked_); ++rank) tree.Remove(rank);
    SearchPacer pacer(context);
    for (int32_t rank = 0; rank < std::ssize(ranked_); ++rank) {
      Candidate& candidate = ranked_[rank];
      const ScoredBox& input = Input(candidate);
      float best = options_.iou_threshold;
      int32_t chosen = -1;
      tree.Search(input.box, [&](int32_t group) {
        pacer.Count();
        if (Input(ranked_[group]).class_id != input.class_id) return;
        const float iou = IouOf(input.box, places[group]);
        if (iou < best || (iou == best && group > chosen)) return;
        best = iou;
        chosen = group;
      });
      candidate.group = chosen >= 0 ? chosen : rank;
      places[candidate.group] = Join(candidate, groups_[candidate.group]);
      tree.Move(candidate.group, places[candidate.group]);
      TD_RETURN_IF_ERROR(pacer.AfterSearch());
    }
    return absl::OkStatus();
  }

  Fusion Result() {
    WeighModelsPresent();
    std::vector<std::pair<float, int32_t>> order;
    for (int32_t rank = 0; rank < std::ssize(ranked_); ++rank) {
      if (groups_[rank].members > 0) order.emplace_back(static_cast<float>(ScoreOf(rank)), rank);
    }
    std::ranges::stable_sort(order, [](auto& a, auto& b) { return a.first > b.first; });
    Fusion fusion = {.groups = std::vector<int32_t>(boxes_.size(), -1)};
    for (const auto& [score, rank] : order) {
      fusion.groups[ranked_[rank].index] = static_cast<int32_t>(fusion.boxes.size());
      fusion.boxes.push_back({groups_[rank].box(), score, Input(ranked_[rank]).class_id});
      fusion.best_members.push_back(ranked_[rank].index);
    }
    for (const Candidate& one : ranked_) {
      fusion.groups[one.index] = fusion.groups[ranked_[one.group].index];
    }
    return fusion;
  }

 private:
  struct Candidate {
    double strength;
    int32_t index;
    int32_t model;
    int32_t group;
  };

  // Sums over its members.
  struct Group {
    Box box() const {
      const auto mean = [&](int side) { return static_cast<float>(sides[side] / strength); };
      return {mean(0), mean(1), mean(2), mean(3)};
    }

    std::array<double, 4> sides;  // Each times its box's strength.
    double strength;
    double weight;
    double weight_of_models;  // Each model counts once.
    int32_t members;
  };

  const ScoredBox& Input(const Candidate& candidate) const { return boxes_[candidate.index]; }

  Box Join(const Candidate& candidate, Group& group) const {
    const auto sides = std::bit_cast<std::array<float, 4>>(Input(candidate).box);
    for (int side = 0; side < 4; ++side) group.sides[side] += candidate.strength * sides[side];
    group.strength += candidate.strength;
    group.weight += options_.weights[candidate.model];
    ++group.members;
    return group.box();
  }

  void WeighModelsPresent() {
    std::vector<std::pair<int32_t, int32_t>> present;
    present.reserve(ranked_.size());
    for (const Candidate& one : ranked_) present.emplace_back(one.group, one.model);
    std::ranges::sort(present);
    present.erase(std::unique(present.begin(), present.end()), present.end());
    for (const auto& [group, model] : present) {
      groups_[group].weight_of_models += options_.weights[model];
    }
  }

  double ScoreOf(int32_t rank) const {
    const Group& group = groups_[rank];
    switch (options_.fused_score) {
      case FusedScore::kMax:
        return ranked_[rank].strength / highest_weight_;
      case FusedScore::kBoxAndModelAverage:
        return group.strength / group.weight * group.weight_of_models / all_weights_;
      case FusedScore::kAbsentModelAwareAverage:
        return group.strength / (group.weight + all_weights_ - group.weight_of_models);
      case FusedScore::kAverage:
        break;
    }
    const auto models = static_cast<double>(options_.weights.size());
    const double counted = options_.allow_overflow ? 1 : Min(models / group.members, 1.0);
    return group.strength * counted / all_weights_;
  }

  const FusionOptions& options_;
  const std::span<const ScoredBox> boxes_;
  const double all_weights_;
  const double highest_weight_;
  std::vector<Candidate> ranked_;
  std::vector<Group> groups_;  // By rank. Most are empty.
};

}  // namespace

absl::Status FusionOptions::Check() const {
  if (weights.empty()) return Invalid("weights: expected one for each model, got none");
  for (const float weight : weights) TD_RETURN_IF_ERROR(CheckPositive("weights", weight));
  if (allow_overflow && fused_score != FusedScore::kAverage) {
    return Invalid("allow_overflow: expected it only with the fused_score avg");
  }
  TD_RETURN_IF_ERROR(CheckFinite("score_threshold", score_threshold));
  return CheckFraction("iou_threshold", iou_threshold);
}

absl::StatusOr<Fusion> FuseBoxes(const Context& context, const FusionOptions& options,
                                 std::span<const ScoredBox> boxes, Integers models) {
  for (int64_t i = 0; i < std::ssize(boxes); ++i) {
    if (models[i] >= 0 && models[i] < std::ssize(options.weights)) continue;
    return Invalid("models: expected 0 to ", options.weights.size() - 1, ", for the ",
                   options.weights.size(), " weights, got ", models[i]);
  }
  Fuser fuser(options, boxes, models);
  TD_RETURN_IF_ERROR(fuser.FormGroups(context));
  TD_RETURN_IF_ERROR(context.CheckInterrupt());
  return fuser.Result();
}

}  // namespace tensord::kernels
