// The photos that a command line names, and where their drawn copies go.
#pragma once

#include <vector>

#include "tensord/core/status.h"

namespace tensord::cli {

// Whether a word can only be meant as a photo, a folder of them, or a video.
bool NamesPhotos(const std::string& word);

// A folder stands for the photos directly in it, in order of name.
absl::StatusOr<std::vector<std::string>> ListPhotos(const std::vector<std::string>& words);

// Refuses a file that is too large to send, without reading it.
absl::StatusOr<std::string> ReadPhotoFile(const std::string& file);

// Returns the path of a PNG file for each photo. `output` is a folder, which is created, or for a
// single photo may be the PNG file itself. It fails if a photo would be overwritten.
absl::StatusOr<std::vector<std::string>> DrawingPaths(const std::vector<std::string>& photos,
                                                      const std::string& output);

// The image ids in the file names, which is how COCO names its photos. Empty unless every name is a
// different number.
std::vector<int64_t> IdsInNames(const std::vector<std::string>& photos);

}  // namespace tensord::cli
