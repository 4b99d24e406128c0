#pragma once

#include "tensord/cli/op_flags.h"

namespace tensord::cli {

// The flags that let a command with the options of detect take photos instead of a head.
class PhotoFlags {
 public:
  explicit PhotoFlags(CLI::App& app);

  // Whether the command line asks for photos. If so, its positional arguments name them.
  bool chosen(const OpFlags& detect) const;
  // Takes the positional words out of `detect`, and makes a request that lacks only its photos.
  absl::StatusOr<v1::DetectPhotosRequest> Request(const Remote& remote, OpFlags& detect,
                                                  std::vector<std::string>& photos) const;

 private:
  std::map<std::string, std::optional<std::string>> texts_;  // By the request's field.
};

}  // namespace tensord::cli
