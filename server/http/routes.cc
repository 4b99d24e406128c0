#include "tensord/server/http/routes.h"

namespace tensord::server {
namespace {

class DirectTurn final : public Turn {
 public:
  DirectTurn(const Caller& from, Message& request, Message& response)
      : Turn(from, true), request_(request), response_(response) {}

  absl::Status Parse(Message& request) override {
    request.GetReflection()->Swap(&request, &request_);
    return absl::OkStatus();
  }

 private:
  void SendCopy(const Message& response, int64_t /*bytes*/) override {
    response_.CopyFrom(response);
  }
  void SendKept(const std::shared_ptr<const Message>& response) override {
    response_.CopyFrom(*response);
  }

  Message& request_;
  Message& response_;
};

// The text that stands for {name}, if the path fits.
std::optional<std::string> NameIn(std::string_view path, std::string_view pattern) {
  constexpr std::string_view kName = "{name}";
  const size_t at = pattern.find(kName);
  if (at == std::string_view::npos)
    return path == pattern ? std::optional<std::string>("") : std::nullopt;
  const std::string_view after = pattern.substr(at + kName.size());
  if (path.size() <= at + after.size() || !path.starts_with(pattern.substr(0, at)) ||
      !path.ends_with(after)) {
    return std::nullopt;
  }
  return std::string(path.substr(at, path.size() - at - after.size()));
}

}  // namespace

Handlers::Handlers(std::span<const std::unique_ptr<Service>> services) {
  for (const std::unique_ptr<Service>& service : services) {
    const std::string package = service->name().substr(0, service->name().rfind('.') + 1);
    for (const Method& method : service->methods()) {
      by_request_type_[package + method.name + "Request"] = &method;
    }
  }
}

absl::Status Handlers::Exchange(const Caller& caller, Turn::Message& request,
                                Turn::Message& response) const {
  DirectTurn turn(caller, request, response);
  return by_request_type_.at(request.GetTypeName())->handler(turn);
}

Routes MakeRoutes(const Handlers& handlers, const std::string& deepstack_model) {
  Routes routes;
  AddPhotoRoutes(handlers, deepstack_model, routes);
  AddCameraRoutes(handlers, routes);
  AddInferenceRoutes(handlers, routes);
  AddPageRoutes(handlers, routes);
  return routes;
}

std::variant<const Route*, HttpResponse> FindRoute(const Routes& routes, HttpRequest& request) {
  for (const Route& route : routes) {
    std::optional<std::string> name = NameIn(request.path, route.pattern);
    if (!name) continue;
    request.name = *std::move(name);
    if (route.verb == (request.verb == "HEAD" ? "GET" : request.verb)) return &route;
    HttpResponse refusal = HttpResponse::OfError(
        Invalid("expected ", route.verb, " for this path, got ", Quoted(request.verb)), 405);
    refusal.headers.emplace_back("Allow", route.verb == "GET" ? "GET, HEAD" : route.verb);
    return refusal;
  }
  return HttpResponse::OfError(absl::NotFoundError(
      absl::StrCat("there is no path ", Quoted(request.path), "; /openapi.json lists them")));
}

}  // namespace tensord::server
