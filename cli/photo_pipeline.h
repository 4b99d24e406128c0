#pragma once

#include "tensord/cli/command.h"

namespace tensord::cli {

// Sends each photo in a call of its own, with enough under way to keep the server busy, and shows
// the progress. `each` gets the results in order. The message of a photo that failed names its
// file. If a call fails as a whole, this does, or if others came before it, the rest of the photos
// do.
absl::Status DetectInFiles(const Remote& remote, const v1::DetectPhotosRequest& request,
                           const std::vector<std::string>& photos,
                           const std::function<void(size_t index, v1::PhotoResult result)>& each);

}  // namespace tensord::cli
