// What clients and the server both know of cameras.
#pragma once

#include "tensord/proto/op_text.h"
#include "tensord/v1/tracking.pb.h"

namespace tensord {

inline constexpr std::string_view kCameraPrefix = "cameras/";

// The stored tensor that holds a camera's tracks.
inline std::string StateNameOf(const std::string& camera) {
  return std::string(kCameraPrefix) + camera;
}

// Whether a field of TrackOp is one that a request with a camera may set.
inline bool IsCameraOption(const google::protobuf::FieldDescriptor& field) {
  return !Holds<v1::Operand>(field) && field.number() != v1::TrackOp::kBoxFormatFieldNumber &&
         field.number() != v1::TrackOp::kFrameFieldNumber;
}

}  // namespace tensord
