#include "tensord/cli/bench_check.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>

#include "tensord/core/element.h"
#include "tensord/proto/convert.h"
#include "tensord/proto/detections.h"

namespace tensord::cli {
namespace {

// Four times what f16 moves a score by.
constexpr float kScoreRounding = 0.02F;

// Sums and matrix products are the same only to rounding.
bool TensorsAgree(const v1::NamedTensor& one, const v1::NamedTensor& other) {
  const v1::Tensor& a = one.tensor();
  const v1::Tensor& b = other.tensor();
  if (a.dtype() != b.dtype() || !std::ranges::equal(a.shape(), b.shape())) return false;
  if (a.data() == b.data()) return true;
  const absl::StatusOr<TensorSpec> spec = SpecFromProto(a);
  if (!spec.ok() || !IsFloat(spec->dtype()) || a.data().size() != b.data().size()) return false;
  double largest = 0;
  double difference = 0;
  for (int64_t i = 0; i < spec->elements(); ++i) {
    const double x = NumberAt(a.data().data(), spec->dtype(), i);
    const double y = NumberAt(b.data().data(), spec->dtype(), i);
    if (std::isnan(x) != std::isnan(y)) return false;
    if (std::isfinite(x)) largest = std::max(largest, std::abs(x));
    difference = std::fmax(difference, std::abs(x - y));
  }
  return difference <= largest * (BlockBytes(spec->dtype()) == 2 ? 1e-2 : 1e-5);
}

std::string ComparedBytes(const v1::Kept& kept) { return kept.SerializeAsString(); }

// Tracks depend on the frames before.
std::string ComparedBytes(const v1::Detections& detections) {
  if (!detections.has_frame()) return detections.SerializeAsString();
  v1::Detections untracked = detections;
  untracked.clear_tracks();
  untracked.clear_track_boxes();
  untracked.clear_frame();
  return untracked.SerializeAsString();
}

bool AreWithin(std::span<const float> a, std::span<const float> b, float distance) {
  return std::ranges::equal(a, b, [&](float x, float y) { return std::abs(x - y) <= distance; });
}

float LongerSideOf(const Detection& found) {
  return std::max(found.box[2] - found.box[0], found.box[3] - found.box[1]);
}

std::string_view MaskBitsOf(const v1::Detections& all, size_t detection) {
  const std::string_view bits = all.masks().bits();
  const size_t each = bits.size() / all.scores_size();
  return bits.substr(detection * each, each);
}

// Rounding flips only pixels on a mask's outline.
bool MasksAgree(std::string_view a, std::string_view b) {
  if (a.size() != b.size()) return false;
  int64_t differing = 0;
  int64_t covered = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    differing += std::popcount(static_cast<uint8_t>(a[i] ^ b[i]));
    covered += std::popcount(static_cast<uint8_t>(a[i] | b[i]));
  }
  return differing <= 8 + covered / 8;
}

// For two detections of the same anchor.
bool KeypointsAndRotationAgree(const Detection& a, const Detection& b) {
  const float pixels = 2 + LongerSideOf(a) / 20;
  const auto points_agree = [&](std::span<const float> p, std::span<const float> q) {
    return AreWithin(p.first(2), q.first(2), pixels) && std::abs(p[2] - q[2]) <= 5 * kScoreRounding;
  };
  if (!std::ranges::equal(a.keypoints, b.keypoints, points_agree)) return false;
  if (!a.rotated_box || !b.rotated_box) return a.rotated_box == b.rotated_box;
  // Near the end of the angle's range, the same rectangle may come with its sides swapped.
  const auto shape_of = [](const std::array<float, 5>& box) {
    const float lean = (box[2] - box[3]) / 2;
    return std::array{box[0], box[1], (box[2] + box[3]) / 2, lean * std::cos(2 * box[4]),
                      lean * std::sin(2 * box[4])};
  };
  return AreWithin(shape_of(*a.rotated_box), shape_of(*b.rotated_box), pixels);
}

// Whether each of `those` is among `these`. When two overlapping boxes have nearly the same score,
// suppression may keep either one, so a neighbour can stand in for a detection.
bool Covers(const v1::Detections& these, const v1::Detections& those, ModelRounding rounding) {
  const std::vector<Detection> candidates = Unpack(these);
  const std::vector<Detection> wanted = Unpack(those);
  const float cut_off =
      these.truncated() && !candidates.empty() ? candidates.back().score : rounding.score_threshold;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const Detection& found = wanted[i];
    const float least = found.score - kScoreRounding;
    bool is_covered = least < cut_off;
    for (size_t j = 0; j < candidates.size() && candidates[j].score >= least; ++j) {
      const Detection& other = candidates[j];
      if (other.class_id != found.class_id) continue;
      if (!AreWithin(found.box, other.box, 1 + LongerSideOf(found) / 3)) continue;
      is_covered = true;
      if (other.anchor == found.anchor && other.tile == found.tile &&
          !(KeypointsAndRotationAgree(found, other) &&
            MasksAgree(MaskBitsOf(those, i), MaskBitsOf(these, j)))) {
        return false;
      }
    }
    if (!is_covered) return false;
  }
  return true;
}

}  // namespace

bool Agree(const v1::JobResult& a, const v1::JobResult& b,
           const std::optional<ModelRounding>& rounding) {
  const auto same = [](const auto& x, const auto& y) {
    return ComparedBytes(x) == ComparedBytes(y);
  };
  const auto photos_agree = [&](const v1::PhotoResult& x, const v1::PhotoResult& y) {
    if (x.size().width() != y.size().width() || x.size().height() != y.size().height())
      return false;
    if (!rounding) return same(x.detections(), y.detections());
    return Covers(x.detections(), y.detections(), *rounding) &&
           Covers(y.detections(), x.detections(), *rounding);
  };
  return std::ranges::equal(a.detect_photos().photos(), b.detect_photos().photos(), photos_agree) &&
         std::ranges::equal(a.detect().images(), b.detect().images(), same) &&
         std::ranges::equal(a.nms().images(), b.nms().images(), same) &&
         std::ranges::equal(a.run().fetched(), b.run().fetched(), TensorsAgree);
}

}  // namespace tensord::cli
