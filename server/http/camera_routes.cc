// Listing and resetting cameras.
#include "tensord/formats/camera_report.h"
#include "tensord/proto/convert.h"
#include "tensord/server/http/routes.h"

namespace tensord::server {

void AddCameraRoutes(const Handlers& handlers, Routes& routes) {
  const auto list = [&handlers](const Caller& caller,
                                HttpRequest& /*request*/) -> absl::StatusOr<HttpResponse> {
    TD_ASSIGN_OR_RETURN(const auto response,
                        handlers.Call<v1::ListCamerasResponse>(caller, v1::ListCamerasRequest()));
    return HttpResponse::Of(formats::JsonOfCameras(response.cameras()));
  };
  const auto reset = [&handlers](const Caller& caller,
                                 HttpRequest& request) -> absl::StatusOr<HttpResponse> {
    TD_RETURN_IF_ERROR(CheckUtf8(request.name));
    v1::ResetCameraRequest message;
    message.set_name(request.name);
    TD_RETURN_IF_ERROR(handlers.Call<v1::ResetCameraResponse>(caller, message).status());
    return HttpResponse::Of(formats::Json::object());
  };
  routes.push_back({"GET", "/v1/cameras", Method::kUses, list});
  routes.push_back({"DELETE", "/v1/cameras/{name}", Method::kChanges, reset});
}

}  // namespace tensord::server
