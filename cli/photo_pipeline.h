#pragma once

#include "tensord/cli/command.h"

namespace tensord::cli {

// Sends each photo in a call of its own, with enough in flight to keep the server busy, and shows
// the progress. `each` gets the results in order. A failed photo's message names its file. If a
// whole call fails before any photo has succeeded, this function returns the error. If one fails
// later, each remaining photo gets the error as its result.
absl::Status DetectInFiles(const Remote& remote, const v1::DetectPhotosRequest& request,
                           const std::vector<std::string>& photos,
                           const std::function<void(size_t index, v1::PhotoResult result)>& each);

}  // namespace tensord::cli
