#include "tensord/server/grpc/reflection.h"

#include <set>

#include <google/protobuf/descriptor.pb.h>

#include "grpc/reflection/v1alpha/reflection.pb.h"

namespace tensord::server {
namespace {

using google::protobuf::DescriptorPool;
using grpc::reflection::v1alpha::ServerReflectionRequest;
using grpc::reflection::v1alpha::ServerReflectionResponse;

// Adds a file, and after it those that it imports.
void AddWithImports(const google::protobuf::FileDescriptor& file, std::set<std::string>& added,
                    ServerReflectionResponse& response) {
  if (!added.insert(file.name()).second) return;
  google::protobuf::FileDescriptorProto described;
  file.CopyTo(&described);
  response.mutable_file_descriptor_response()->add_file_descriptor_proto(
      described.SerializeAsString());
  for (int i = 0; i < file.dependency_count(); ++i)
    AddWithImports(*file.dependency(i), added, response);
}

absl::Status DescribeFile(const google::protobuf::FileDescriptor* file, const std::string& asked,
                          ServerReflectionResponse& response) {
  if (file == nullptr)
    return absl::NotFoundError(absl::StrCat("the schema has no ", Quoted(asked)));
  std::set<std::string> added;
  AddWithImports(*file, added, response);
  return absl::OkStatus();
}

class ReflectionService final : public Service {
 public:
  explicit ReflectionService(std::vector<std::string> services)
      : Service("grpc.reflection.v1alpha.ServerReflection"), services_(std::move(services)) {
    services_.push_back(name());
    Add({"ServerReflectionInfo", Method::kStream, Method::kHealth,
         [this](Turn& turn) { return Answer(turn); }});
  }

 private:
  absl::Status Answer(Turn& turn) const {
    ServerReflectionResponse response;
    ServerReflectionRequest& request = *response.mutable_original_request();
    TD_RETURN_IF_ERROR(turn.Parse(request));
    response.set_valid_host(request.host());
    turn.job_status = Describe(request, response);
    if (!turn.job_status.ok()) {
      response.mutable_error_response()->set_error_code(turn.job_status.raw_code());
      response.mutable_error_response()->set_error_message(MessageOf(turn.job_status));
    }
    return turn.Send(std::move(response));
  }

  // The schema has no extensions.
  absl::Status Describe(const ServerReflectionRequest& request,
                        ServerReflectionResponse& response) const {
    const DescriptorPool& schema = *DescriptorPool::generated_pool();
    switch (request.message_request_case()) {
      case ServerReflectionRequest::kListServices:
        for (const std::string& service : services_) {
          response.mutable_list_services_response()->add_service()->set_name(service);
        }
        return absl::OkStatus();
      case ServerReflectionRequest::kFileByFilename:
        return DescribeFile(schema.FindFileByName(request.file_by_filename()),
                            request.file_by_filename(), response);
      case ServerReflectionRequest::kFileContainingSymbol: {
        const std::string& symbol = request.file_containing_symbol();
        return DescribeFile(schema.FindFileContainingSymbol(symbol), symbol, response);
      }
      case ServerReflectionRequest::kAllExtensionNumbersOfType: {
        const std::string& type = request.all_extension_numbers_of_type();
        if (schema.FindMessageTypeByName(type) == nullptr)
          return DescribeFile(nullptr, type, response);
        response.mutable_all_extension_numbers_response()->set_base_type_name(type);
        return absl::OkStatus();
      }
      case ServerReflectionRequest::kFileContainingExtension:
        return absl::NotFoundError("the schema has no extensions");
      case ServerReflectionRequest::MESSAGE_REQUEST_NOT_SET:
        break;
    }
    return absl::UnimplementedError("expected a question that this server knows, got none");
  }

  std::vector<std::string> services_;
};

}  // namespace

std::unique_ptr<Service> MakeReflectionService(std::vector<std::string> services) {
  return std::make_unique<ReflectionService>(std::move(services));
}

}  // namespace tensord::server
