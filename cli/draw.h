#pragma once

#include "tensord/formats/labels.h"
#include "tensord/formats/picture.h"
#include "tensord/v1/service.pb.h"

namespace tensord::cli {

// Draws labelled boxes, with their masks and keypoints. Coordinates are the picture's pixels.
void DrawDetections(const v1::Detections& detections, const formats::Labels& labels,
                    formats::Picture& picture);

}  // namespace tensord::cli
