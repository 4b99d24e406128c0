// Detection in photos, whichever protocol asks for it.
#pragma once

#include "tensord/server/api/caller.h"
#include "tensord/server/monitor/metrics.h"
#include "tensord/v1/service.pb.h"

namespace tensord::server {

// Sets tile_size, tile_margin, a camera or an option of detect or of tracking, from text as the
// command line spells it.
absl::Status SetPhotoOption(const std::string& name, const std::string& text,
                            v1::DetectPhotosRequest& request);

// Each photo is a separate program, so that it can be batched with photos of other requests, and
// can fail without failing the rest.
absl::Status DetectPhotos(Runtime& runtime, Metrics& metrics, const Caller& caller,
                          const ServedModel& model, const v1::DetectPhotosRequest& request,
                          v1::DetectPhotosResponse& response);

}  // namespace tensord::server
