// Files that hold boxes with their scores and classes: YOLO text, COCO results, the JSON of
// `detect`, or a table with named columns.
#pragma once

#include "tensord/core/status.h"
#include "tensord/formats/json.h"
#include "tensord/formats/read_options.h"
#include "tensord/v1/detection_ops.pb.h"

namespace tensord::cli {

struct DetectionFile {
  struct Image {
    formats::Json id;  // Null if the file names none.
    std::vector<int32_t>
        rows;  // Each box's row in the file from 0, or within the image for `detect` JSON.
    std::vector<float> boxes;
    std::vector<float> scores;
    std::vector<int32_t> classes;
  };

  // `columns` names a table's columns, in place of its headings. `format` is the caller's, or none.
  static absl::StatusOr<DetectionFile> Read(const std::string& path,
                                            const std::vector<std::string>& columns,
                                            v1::BoxFormat format,
                                            const formats::ReadOptions& options);

  v1::BoxFormat format = v1::BOX_FORMAT_XYXY;
  bool names_images = false;
  std::vector<Image> images;  // In the order in which the file first has each.
};

}  // namespace tensord::cli
