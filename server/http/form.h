#pragma once

#include "tensord/server/http/message.h"

namespace tensord::server {

struct FormField {
  std::string name;
  std::string filename;
  std::string_view value;  // Within the request's body.
};

// Whether the body is multipart/form-data.
bool HoldsForm(const HttpRequest& request);

absl::StatusOr<std::vector<FormField>> ReadForm(const HttpRequest& request);

}  // namespace tensord::server
