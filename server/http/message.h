// Requests and responses of HTTP, apart from the library that carries them.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "tensord/formats/json.h"

namespace tensord::server {

using TextPairs = std::vector<std::pair<std::string, std::string>>;

struct HttpRequest {
  // `name` is in lower case.
  std::optional<std::string> Header(const std::string& name) const {
    const auto found = headers.find(name);
    return found != headers.end() ? std::optional(found->second) : std::nullopt;
  }

  std::string verb;
  std::string path;  // It and the query have their percent signs decoded.
  TextPairs query;
  std::map<std::string, std::string> headers;
  std::string name;  // The part of the path that stands for {name} in its route.
  std::string body;
};

struct HttpResponse {
  static HttpResponse Of(const formats::Json& json);
  // `code` replaces the one that follows from the status.
  static HttpResponse OfError(const absl::Status& error, int code = 0);

  int code = 200;
  std::string body;
  std::string content_type = "application/json";
  TextPairs headers;
  absl::Status status;  // For the metrics and the log.
};

}  // namespace tensord::server
