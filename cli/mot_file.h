// MOTChallenge's text format: rows of frame, id, x, y, width, height, score and up to three more.
#pragma once

#include <array>
#include <map>
#include <span>

#include "tensord/core/status.h"
#include "tensord/formats/read_options.h"
#include "tensord/v1/service.pb.h"

namespace tensord::cli {

struct MotFrame {
  std::vector<float> boxes;  // Four each: x, y, width, height.
  std::vector<float> scores;
  std::vector<int32_t> classes;
};

// The rows may be in any order, and their ids are ignored. Classes are read only if they are asked
// for, from the eighth column. Headings may name the columns instead.
absl::StatusOr<std::map<int64_t, MotFrame>> ReadMotFile(const std::string& path, bool with_classes,
                                                        const formats::ReadOptions& options);

// `box` is x, y, width, height. The class goes in the eighth column.
std::string MotRow(int64_t frame, int64_t id, std::span<const float> box, float score,
                   int32_t class_id);
// The rows of the tracks, for a tracked frame. Otherwise those of all the detections, with id -1.
std::string MotRows(int64_t frame, const v1::Detections& detections);

}  // namespace tensord::cli
