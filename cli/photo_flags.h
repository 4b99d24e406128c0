#pragma once

#include "tensord/cli/op_flags.h"

namespace tensord::cli {

// What the commands that take the options of detect need in order to take photos instead of a head.
class PhotoFlags {
 public:
  explicit PhotoFlags(CLI::App& app);

  // Whether the command line is about photos. If so, its positional words are those.
  bool chosen(const OpFlags& detect) const;
  // Takes the positional words out of `detect`, and makes a request that lacks only its photos.
  absl::StatusOr<v1::DetectPhotosRequest> Request(const Remote& remote, OpFlags& detect,
                                                  std::vector<std::string>& photos) const;

 private:
  std::map<std::string, std::optional<std::string>> texts_;  // By the request's field.
};

}  // namespace tensord::cli
