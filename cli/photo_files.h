// The photos that a command line names, and where their drawn copies go.
#pragma once

#include <vector>

#include "tensord/core/status.h"

namespace tensord::cli {

// Whether a word can only be meant as a photo, a folder of them, or a video.
bool NamesPhotos(const std::string& word);

// A folder stands for the photos directly in it, in order of name.
absl::StatusOr<std::vector<std::string>> ListPhotos(const std::vector<std::string>& words);

// It refuses a file that is too long to be sent without reading it.
absl::StatusOr<std::string> ReadPhotoFile(const std::string& file);

// A PNG file for each photo. `output` is that file if there is one photo, or else a folder, which
// this makes. No photo is overwritten.
absl::StatusOr<std::vector<std::string>> DrawingPaths(const std::vector<std::string>& photos,
                                                      const std::string& output);

// COCO names its photos after their ids. Empty unless each name is a different number.
std::vector<int64_t> IdsInNames(const std::vector<std::string>& photos);

}  // namespace tensord::cli
