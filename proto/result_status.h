// The status of one part of a call: a job of a batch or a stream, or a photo.
#pragma once

#include <absl/status/status.h>

#include "tensord/v1/service.pb.h"

namespace tensord {

absl::Status StatusOf(const v1::JobResult& result);
absl::Status StatusOf(const v1::PhotoResult& result);

}  // namespace tensord
