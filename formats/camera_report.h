#pragma once

#include "tensord/formats/json.h"
#include "tensord/v1/tracking.pb.h"

namespace tensord::formats {

// For a list of CameraInfo.
template <typename Cameras>
Json JsonOfCameras(const Cameras& cameras) {
  Json list = Json::array();
  for (const v1::CameraInfo& camera : cameras) {
    const int64_t ttl_ns = camera.state().ttl_ns();
    list.push_back({{"name", camera.name()},
                    {"last_frame", camera.last_frame()},
                    {"tracks", camera.tracks()},
                    {"last_id", camera.last_id()},
                    {"state", camera.state().name()}});
    if (ttl_ns > 0) list.back()["expires_in_s"] = static_cast<float>(ttl_ns) / 1e9F;
  }
  return {{"cameras", std::move(list)}};
}

}  // namespace tensord::formats
