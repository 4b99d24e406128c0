// What the HTTP port serves. Each route translates to the handlers that gRPC calls.
#pragma once

#include <list>
#include <variant>

#include "tensord/server/api/method.h"
#include "tensord/server/http/message.h"

namespace tensord::server {

// Calls the services' unary methods with messages that are parsed already.
class Handlers {
 public:
  // The services must outlive this.
  explicit Handlers(std::span<const std::unique_ptr<Service>> services);

  template <typename Response, typename Request>
  absl::StatusOr<Response> Call(const Caller& caller, Request request) const {
    Response response;
    TD_RETURN_IF_ERROR(Exchange(caller, request, response));
    return response;
  }

  // Moves the contents out of `request`.
  absl::Status Exchange(const Caller& caller, Turn::Message& request,
                        Turn::Message& response) const;

 private:
  std::map<std::string, const Method*> by_request_type_;
};

struct Route {
  using Handler = std::function<absl::StatusOr<HttpResponse>(const Caller&, HttpRequest&)>;

  std::string verb;
  std::string pattern;  // A path, in which {name} stands for any text.
  Method::Access access = Method::kUses;
  Handler handler;
  int64_t max_body_bytes = 64 << 10;
  bool takes_key_in_form = false;  // The token may be the form's api_key.
};

// The first route whose pattern matches a path handles it.
using Routes = std::list<Route>;

// `deepstack_model` may be empty. `handlers` must outlive the result.
Routes MakeRoutes(const Handlers& handlers, const std::string& deepstack_model);

// Also sets `request.name`. If no route matches, it returns the error response.
std::variant<const Route*, HttpResponse> FindRoute(const Routes& routes, HttpRequest& request);

// The parts of MakeRoutes().
void AddPhotoRoutes(const Handlers& handlers, const std::string& deepstack_model, Routes& routes);
void AddCameraRoutes(const Handlers& handlers, Routes& routes);
void AddInferenceRoutes(const Handlers& handlers, Routes& routes);
void AddPageRoutes(const Handlers& handlers, Routes& routes);

}  // namespace tensord::server
