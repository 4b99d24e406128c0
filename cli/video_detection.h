#pragma once

#include "tensord/cli/command.h"
#include "tensord/formats/labels.h"

namespace tensord::cli {

struct VideoTask {
  enum Format { kTable, kJsonLines, kMotRows };

  std::string source;
  bool live = false;
  Format format = kTable;
  std::string drawn_path;  // Or empty.
  formats::Labels labels;
};

// Prints each frame's result as soon as it has come. `request` lacks only the frames.
absl::Status DetectInVideo(const Remote& remote, const v1::DetectPhotosRequest& request,
                           const VideoTask& task);

}  // namespace tensord::cli
