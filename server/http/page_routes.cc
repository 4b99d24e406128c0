// The page at /, what it asks the server about itself, and the OpenAPI description.
#include <absl/strings/str_split.h>

#include "tensord/core/version.h"
#include "tensord/formats/model_report.h"
#include "tensord/proto/cameras.h"
#include "tensord/server/http/routes.h"
#include "tensord/server/models/recipe.h"
#include "tensord/v1/service.pb.h"

// NOLINTBEGIN(readability-identifier-naming): the build links these files in under such names.
extern "C" const char tensord_page_html_begin[], tensord_page_html_end[];
extern "C" const char tensord_page_css_begin[], tensord_page_css_end[];
extern "C" const char tensord_page_js_begin[], tensord_page_js_end[];
extern "C" const char tensord_openapi_begin[], tensord_openapi_end[];
// NOLINTEND(readability-identifier-naming)

namespace tensord::server {
namespace {

using formats::Json;
using google::protobuf::FieldDescriptor;

Json SchemaOfOption(const FieldDescriptor& field) {
  const std::string syntax = Syntax(field);
  if (field.is_repeated()) return {{"type", "string"}};
  if (field.enum_type() != nullptr) {
    return {{"type", "string"}, {"enum", std::vector<std::string>(absl::StrSplit(syntax, '|'))}};
  }
  const std::map<std::string, std::string> types = {
      {"INTEGER", "integer"}, {"NUMBER", "number"}, {"true|false", "boolean"}};
  return {{"type", types.contains(syntax) ? types.at(syntax) : "string"}};
}

// openapi.json lacks the options of detect and of tracking, which are added from their messages.
std::string OpenApiText() {
  Json api = Json::parse(tensord_openapi_begin, tensord_openapi_end);
  api["info"]["version"] = kVersion;
  Json& parameters = api["paths"]["/v1/detect/{name}"]["post"]["parameters"];
  for (const std::string& name : FieldNames(*v1::DetectOp::descriptor())) {
    const FieldDescriptor& field = *v1::DetectOp::descriptor()->FindFieldByName(name);
    if (Holds<v1::Operand>(field) || !CheckNotGeometry(field).ok()) continue;
    parameters.push_back(
        {{"name", name},
         {"in", "query"},
         {"description", absl::StrCat("An option of detect: ", Syntax(field),
                                      field.is_repeated() ? ", or several with commas" : "")},
         {"schema", SchemaOfOption(field)}});
  }
  for (const std::string& name : FieldNames(*v1::TrackOp::descriptor())) {
    const FieldDescriptor& field = *v1::TrackOp::descriptor()->FindFieldByName(name);
    if (!IsCameraOption(field)) continue;
    parameters.push_back({{"name", name},
                          {"in", "query"},
                          {"description", "With a camera, an option of track: " + Syntax(field)},
                          {"schema", SchemaOfOption(field)}});
  }
  return formats::JsonLine(api);
}

absl::StatusOr<HttpResponse> AnswerModels(const Handlers& handlers, const Caller& caller,
                                          HttpRequest& /*request*/) {
  TD_ASSIGN_OR_RETURN(const auto response,
                      handlers.Call<v1::ListModelsResponse>(caller, v1::ListModelsRequest()));
  Json models = Json::array();
  for (const v1::ModelInfo& model : response.models())
    models.push_back(formats::JsonOfModel(model));
  return HttpResponse::Of({{"models", std::move(models)}});
}

absl::StatusOr<HttpResponse> AnswerStatus(const Handlers& handlers, const Caller& caller,
                                          HttpRequest& /*request*/) {
  constexpr int kMostTensorsListed = 1000;
  TD_ASSIGN_OR_RETURN(const auto info,
                      handlers.Call<v1::ServerInfoResponse>(caller, v1::ServerInfoRequest()));
  Json status = {{"version", info.version()},
                 {"backend", info.backend()},
                 {"device_name", info.device_name()},
                 {"memory_limit_bytes", info.memory_limit_bytes()},
                 {"memory_used_bytes", info.memory_used_bytes()},
                 {"queued_requests", info.queued_requests()},
                 {"tensor_count", info.tensor_count()}};
  if (info.tensor_count() > kMostTensorsListed) return HttpResponse::Of(status);
  TD_ASSIGN_OR_RETURN(const auto stored,
                      handlers.Call<v1::ListResponse>(caller, v1::ListRequest()));
  Json& tensors = status["tensors"] = Json::array();
  for (const v1::TensorInfo& tensor : stored.tensors())
    tensors.push_back(formats::JsonOfTensor(tensor));
  return HttpResponse::Of(status);
}

}  // namespace

void AddPageRoutes(const Handlers& handlers, Routes& routes) {
  routes.push_back(
      {"GET", "/v1/models", Method::kUses, std::bind_front(AnswerModels, std::cref(handlers))});
  routes.push_back(
      {"GET", "/v1/status", Method::kUses, std::bind_front(AnswerStatus, std::cref(handlers))});
  // These are the same in every server, so they need no token.
  const auto add_file = [&](const char* path, const char* type, std::string text) {
    HttpResponse response = {
        .body = std::move(text),
        .content_type = type,
        .headers = {
            {"Content-Security-Policy",
             "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
             "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"}}};
    routes.push_back({"GET", path, Method::kHealth,
                      [file = std::move(response)](auto&... /*unused*/) { return file; }});
  };
  add_file("/", "text/html; charset=utf-8", {tensord_page_html_begin, tensord_page_html_end});
  add_file("/page.css", "text/css; charset=utf-8", {tensord_page_css_begin, tensord_page_css_end});
  add_file("/page.js", "text/javascript; charset=utf-8",
           {tensord_page_js_begin, tensord_page_js_end});
  add_file("/openapi.json", "application/json", OpenApiText());
}

}  // namespace tensord::server
