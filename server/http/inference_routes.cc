// The Open Inference Protocol over REST, with Triton's extensions as the gRPC service has them.
#include <absl/strings/escaping.h>

#include "tensord/proto/convert.h"
#include "tensord/server/http/infer_body.h"
#include "tensord/server/http/routes.h"

namespace tensord::server {
namespace {

namespace rest = inference;

using formats::Json;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

Json JsonOfMessage(const Message& message);

// `index` is -1 for a field that is not repeated.
Json JsonOfValue(const Message& message, const FieldDescriptor* field, int index) {
  using Reflection = google::protobuf::Reflection;
  const auto get = [&](auto single, auto repeated) -> decltype(auto) {
    const Reflection& reflection = *message.GetReflection();
    return index < 0 ? (reflection.*single)(message, field)
                     : (reflection.*repeated)(message, field, index);
  };
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return JsonOfMessage(
          index < 0 ? message.GetReflection()->GetMessage(message, field)
                    : message.GetReflection()->GetRepeatedMessage(message, field, index));
    case FieldDescriptor::CPPTYPE_STRING:
      return get(&Reflection::GetString, &Reflection::GetRepeatedString);
    case FieldDescriptor::CPPTYPE_ENUM:
      return get(&Reflection::GetEnum, &Reflection::GetRepeatedEnum)->name();
    case FieldDescriptor::CPPTYPE_BOOL:
      return get(&Reflection::GetBool, &Reflection::GetRepeatedBool);
    case FieldDescriptor::CPPTYPE_INT32:
      return get(&Reflection::GetInt32, &Reflection::GetRepeatedInt32);
    case FieldDescriptor::CPPTYPE_INT64:
      return get(&Reflection::GetInt64, &Reflection::GetRepeatedInt64);
    default:
      return get(&Reflection::GetUInt64, &Reflection::GetRepeatedUInt64);
  }
}

// Protobuf's own JSON has integers of 64 bits as text, and this protocol has them as numbers.
Json JsonOfMessage(const Message& message) {
  Json json = Json::object();
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* field = message.GetDescriptor()->field(i);
    Json& value = json[field->name()] =
        field->is_repeated() ? Json::array() : JsonOfValue(message, field, -1);
    for (int index = 0;
         field->is_repeated() && index < message.GetReflection()->FieldSize(message, field);
         ++index) {
      const Json element = JsonOfValue(message, field, index);
      value.push_back(field->is_map() ? element["value"] : element);
    }
  }
  return json;
}

// A model's name may end in /versions/VERSION.
absl::StatusOr<std::pair<std::string, std::string>> NameAndVersion(const std::string& name) {
  constexpr std::string_view kVersions = "/versions/";
  TD_RETURN_IF_ERROR(CheckUtf8(name));
  const size_t at = name.rfind(kVersions);
  return std::pair(name.substr(0, at),
                   at == std::string::npos ? "" : name.substr(at + kVersions.size()));
}

template <typename Request>
absl::Status ReadRegion(const std::string& body, Request& request) {
  TD_ASSIGN_OR_RETURN(const auto json, formats::ParseJson<nlohmann::json>(body));
  try {
    request.set_byte_size(json.at("byte_size").template get<uint64_t>());
    if constexpr (requires { request.key(); }) {
      request.set_key(json.at("key").template get<std::string>());
      request.set_offset(json.value("offset", uint64_t{0}));
    } else {
      request.set_device_id(json.at("device_id").template get<int64_t>());
      absl::Base64Unescape(json.at("raw_handle").at("b64").template get<std::string>(),
                           request.mutable_raw_handle());
    }
  } catch (const nlohmann::json::exception& error) {
    return Invalid("expected the fields of a region: ", error.what());
  }
  return absl::OkStatus();
}

class InferenceRoutes {
 public:
  InferenceRoutes(const Handlers& handlers, Routes& routes)
      : handlers_(handlers), routes_(routes) {}

  // Adds a route that answers with the response as JSON, or with only its `member`. If `if_false`
  // is given, the answer is the whole response, with that HTTP status if `member` is false.
  template <typename Request, typename Response>
  void Add(const char* verb, const std::string& pattern, Method::Access access = Method::kUses,
           const char* member = nullptr, int if_false = 0) {
    const auto answer = [&handlers = handlers_, member, if_false](
                            const Caller& caller,
                            HttpRequest& given) -> absl::StatusOr<HttpResponse> {
      Request request;
      if constexpr (requires { request.version(); }) {
        TD_ASSIGN_OR_RETURN(std::tie(*request.mutable_name(), *request.mutable_version()),
                            NameAndVersion(given.name));
      } else if constexpr (requires { request.name(); }) {
        TD_RETURN_IF_ERROR(CheckUtf8(given.name));
        request.set_name(given.name);
      }
      if constexpr (requires { request.byte_size(); })
        TD_RETURN_IF_ERROR(ReadRegion(given.body, request));
      Response response;
      TD_RETURN_IF_ERROR(handlers.Exchange(caller, request, response));
      return Respond(JsonOfMessage(response), member, if_false);
    };
    routes_.push_back({verb, pattern, access, answer});
  }

  template <typename Status, typename StatusResponse, typename Register, typename RegisterResponse,
            typename Unregister, typename UnregisterResponse>
  void AddRegions(const std::string& root) {
    for (const std::string& path : {root, root + "/region/{name}"}) {
      Add<Status, StatusResponse>("GET", path + "/status", Method::kUses, "regions");
      Add<Unregister, UnregisterResponse>("POST", path + "/unregister", Method::kChanges);
    }
    Add<Register, RegisterResponse>("POST", root + "/region/{name}/register", Method::kChanges);
  }

 private:
  static HttpResponse Respond(const Json& json, const char* member, int if_false) {
    HttpResponse response =
        HttpResponse::Of(member != nullptr && if_false == 0 ? json[member] : json);
    if (if_false != 0 && json[member] == false) response.code = if_false;
    return response;
  }

  const Handlers& handlers_;
  Routes& routes_;
};

absl::StatusOr<HttpResponse> AnswerInference(const Handlers& handlers, const Caller& caller,
                                             HttpRequest& request) {
  TD_ASSIGN_OR_RETURN(InferBody body, ReadInferBody(caller, request));
  TD_ASSIGN_OR_RETURN(
      std::tie(*body.request.mutable_model_name(), *body.request.mutable_model_version()),
      NameAndVersion(request.name));
  Caller with_data = caller;
  with_data.message = body.data;
  TD_ASSIGN_OR_RETURN(const auto response,
                      handlers.Call<rest::ModelInferResponse>(with_data, std::move(body.request)));
  return WriteInferBody(caller, body, response);
}

}  // namespace

void AddInferenceRoutes(const Handlers& handlers, Routes& routes) {
  routes.push_back({"POST", "/v2/models/{name}/infer", Method::kUses,
                    std::bind_front(AnswerInference, std::cref(handlers)), kMaxInlineBytes});
  InferenceRoutes adder(handlers, routes);
  adder.Add<rest::ServerLiveRequest, rest::ServerLiveResponse>("GET", "/v2/health/live",
                                                               Method::kHealth, "live", 503);
  adder.Add<rest::ServerReadyRequest, rest::ServerReadyResponse>("GET", "/v2/health/ready",
                                                                 Method::kHealth, "ready", 503);
  adder.Add<rest::ModelReadyRequest, rest::ModelReadyResponse>("GET", "/v2/models/{name}/ready",
                                                               Method::kHealth, "ready", 404);
  adder.Add<rest::ServerMetadataRequest, rest::ServerMetadataResponse>("GET", "/v2");
  adder.Add<rest::RepositoryIndexRequest, rest::RepositoryIndexResponse>(
      "POST", "/v2/repository/index", Method::kUses, "models");
  adder.Add<rest::ModelConfigRequest, rest::ModelConfigResponse>("GET", "/v2/models/{name}/config",
                                                                 Method::kUses, "config");
  for (const char* pattern : {"/v2/models/stats", "/v2/models/{name}/stats"}) {
    adder.Add<rest::ModelStatisticsRequest, rest::ModelStatisticsResponse>("GET", pattern);
  }
  adder.Add<rest::ModelMetadataRequest, rest::ModelMetadataResponse>("GET", "/v2/models/{name}");
  adder
      .AddRegions<rest::SystemSharedMemoryStatusRequest, rest::SystemSharedMemoryStatusResponse,
                  rest::SystemSharedMemoryRegisterRequest, rest::SystemSharedMemoryRegisterResponse,
                  rest::SystemSharedMemoryUnregisterRequest,
                  rest::SystemSharedMemoryUnregisterResponse>("/v2/systemsharedmemory");
  adder.AddRegions<rest::CudaSharedMemoryStatusRequest, rest::CudaSharedMemoryStatusResponse,
                   rest::CudaSharedMemoryRegisterRequest, rest::CudaSharedMemoryRegisterResponse,
                   rest::CudaSharedMemoryUnregisterRequest,
                   rest::CudaSharedMemoryUnregisterResponse>("/v2/cudasharedmemory");
}

}  // namespace tensord::server
