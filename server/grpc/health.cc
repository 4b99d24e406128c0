#include "tensord/server/grpc/health.h"

#include "grpc/health/v1/health.pb.h"

namespace tensord::server {
namespace {

using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;

class HealthService final : public Service {
 public:
  HealthService(const Runtime& runtime, std::vector<std::string> services)
      : Service("grpc.health.v1.Health"), runtime_(runtime), services_(std::move(services)) {
    services_.emplace_back();
    Add({"Check", Method::kUnary, Method::kHealth, [this](Turn& turn) { return Check(turn); }});
    Add({"Watch", Method::kDownload, Method::kHealth,
         [this, request = HealthCheckRequest(), last = HealthCheckResponse()](Turn& turn) mutable {
           return Watch(turn, request, last);
         }});
  }

 private:
  HealthCheckResponse::ServingStatus StatusOf(const HealthCheckRequest& request) const {
    if (std::ranges::count(services_, request.service()) == 0) {
      return HealthCheckResponse::SERVICE_UNKNOWN;
    }
    return runtime_.ready() ? HealthCheckResponse::SERVING : HealthCheckResponse::NOT_SERVING;
  }

  absl::Status Check(Turn& turn) const {
    HealthCheckRequest request;
    TD_RETURN_IF_ERROR(turn.Parse(request));
    HealthCheckResponse response;
    response.set_status(StatusOf(request));
    if (response.status() != HealthCheckResponse::SERVICE_UNKNOWN) return turn.Send(response);
    return absl::NotFoundError(absl::StrCat("no service is named ", Quoted(request.service())));
  }

  // Once the server is not ready it never becomes ready again, so the watch ends after it has
  // reported that.
  absl::Status Watch(Turn& turn, HealthCheckRequest& request, HealthCheckResponse& last) const {
    if (turn.has_request) TD_RETURN_IF_ERROR(turn.Parse(request));
    const bool ready = runtime_.ready();
    if (StatusOf(request) == last.status()) {
      turn.pause = true;
      return ready ? absl::OkStatus() : absl::UnavailableError("the server is stopping");
    }
    last.set_status(StatusOf(request));
    return turn.Send(last);
  }

  const Runtime& runtime_;
  std::vector<std::string> services_;
};

}  // namespace

std::unique_ptr<Service> MakeHealthService(const Runtime& runtime,
                                           std::vector<std::string> services) {
  return std::make_unique<HealthService>(runtime, std::move(services));
}

}  // namespace tensord::server
