#include "tensord/server/http/message.h"

#include "tensord/server/api/caller.h"

namespace tensord::server {
namespace {

int HttpCodeOf(absl::StatusCode code) {
  using enum absl::StatusCode;
  constexpr std::pair<absl::StatusCode, int> kCodes[] = {
      {kInvalidArgument, 400}, {kFailedPrecondition, 400}, {kOutOfRange, 400},
      {kUnauthenticated, 401}, {kPermissionDenied, 403},   {kNotFound, 404},
      {kAborted, 409},         {kAlreadyExists, 409},      {kResourceExhausted, 429},
      {kCancelled, 499},       {kUnimplemented, 501},      {kUnavailable, 503},
      {kDeadlineExceeded, 504}};
  const auto* found = std::ranges::find(kCodes, code, &std::pair<absl::StatusCode, int>::first);
  return found != std::end(kCodes) ? found->second : 500;
}

}  // namespace

HttpResponse HttpResponse::Of(const formats::Json& json) {
  return {.body = formats::JsonLine(json)};
}

HttpResponse HttpResponse::OfError(const absl::Status& error, int code) {
  // DeepStack's clients look for "success", and all the others only for "error".
  HttpResponse response = Of({{"error", MessageOf(error)},
                              {"code", absl::StatusCodeToString(error.code())},
                              {"success", false}});
  response.code = code != 0 ? code : HttpCodeOf(error.code());
  response.status = error;
  if (response.code == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  return response;
}

}  // namespace tensord::server
