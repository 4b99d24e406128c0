// The C++ client of tensord.
//
//   tensord::Client client("127.0.0.1:50051");
//   tensord::v1::DetectRequest request;
//   request.mutable_op()->set_head(tensord::v1::HEAD_YOLOV8);
//   *request.mutable_op()->mutable_predictions() = tensord::Inline(std::move(head));
//   absl::StatusOr<tensord::v1::DetectResponse> response = client.Detect(request);
//
// The requests and responses are the messages of tensord/v1/service.proto.
#pragma once

#include <chrono>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "tensord/client/options.h"
#include "tensord/core/tensor.h"
#include "tensord/proto/result_status.h"
#include "tensord/v1/service.pb.h"

namespace tensord {
namespace internal {
class Connection;
}  // namespace internal

inline constexpr const char* kDefaultAddress = "127.0.0.1:50051";

// Operands: a stored tensor, or one that is sent with the request.
v1::Operand Stored(std::string name);
v1::Operand Inline(HostTensor tensor);

struct CallOptions {
  // After this long the call fails with DEADLINE_EXCEEDED, and the server stops working on it.
  std::optional<std::chrono::nanoseconds> timeout;
  // For Put and Get: called on the calling thread after each chunk.
  std::function<void(int64_t done_bytes, int64_t total_bytes)> progress;
  // For Detect, also in a batch or on a stream: send only those anchors of an inline YOLO or SSD
  // head that can pass the score threshold. The results are the same.
  bool filter_anchors = false;
  // For Put: the tensor is on the server's disk when the call returns, and outlasts a restart.
  bool persist = false;
  // For Put: the tensor expires after this long. Default: the server's --ttl.
  std::optional<std::chrono::nanoseconds> ttl;
  // For Put and Delete: fail with ABORTED unless the stored tensor has this version, which
  // Describe() returns. 0 means that no tensor may have the name.
  std::optional<int64_t> if_version;
  // The camera's name is sent as a header, so that a load balancer can route all of a camera's
  // calls to one server. Default: the request's first camera, or the camera whose state tensor the
  // call names. Streams and batches have no default, so set it for them.
  std::string camera;
};

// Whether this is NOT_FOUND from a server that has restarted since the client first reached it.
bool ServerRestarted(const absl::Status& status);

// Thread-safe. Copies share one connection, and destroying the last copy waits for the asynchronous
// calls in flight. An error has the server's code and message.
class Client {
 public:
  template <typename Response>
  using Future = std::future<absl::StatusOr<Response>>;

  // HOST:PORT or unix:PATH. It connects at the first call, and again whenever it needs to.
  //
  // With replicas:HOST:PORT or replicas:IP:PORT,IP:PORT, calls go to the servers in turn, and are
  // retried if a server fails. Such calls cannot store or register anything.
  explicit Client(const std::string& address = kDefaultAddress);
  // Like the constructor, with a token or TLS. Fails if the token or a list of replicas is
  // malformed, or if a TLS file cannot be read.
  static absl::StatusOr<Client> Create(const std::string& address, const ClientOptions& options);

  // OK if the server is ready for requests. It needs no token.
  absl::Status CheckHealth(const CallOptions& options = {}) const;

  absl::StatusOr<v1::ServerInfoResponse> ServerInfo(const CallOptions& options = {}) const;

  // These move tensors of any size, in chunks.
  absl::Status Put(const std::string& name, const TensorSpec& spec, std::string_view bytes,
                   const CallOptions& options = {}) const;
  absl::Status Put(const std::string& name, const HostTensor& tensor,
                   const CallOptions& options = {}) const;
  absl::StatusOr<HostTensor> Get(const std::string& name, const CallOptions& options = {}) const;

  // The requested ranges of a tensor's data. `spec` describes the whole tensor.
  struct Parts {
    TensorSpec spec;
    std::string bytes;
  };
  absl::StatusOr<Parts> GetParts(const v1::GetRequest& request,
                                 const CallOptions& options = {}) const;

  absl::StatusOr<std::vector<v1::TensorInfo>> List(const std::string& prefix = "",
                                                   const CallOptions& options = {}) const;
  absl::StatusOr<TensorSpec> Stat(const std::string& name, const CallOptions& options = {}) const;
  // Like Stat(), but also returns the tensor's version and lifetime.
  absl::StatusOr<v1::TensorInfo> Describe(const std::string& name,
                                          const CallOptions& options = {}) const;
  absl::Status Delete(const std::string& name, const CallOptions& options = {}) const;

  // Each photo has its own status: see StatusOf().
  absl::StatusOr<v1::DetectPhotosResponse> DetectPhotos(const v1::DetectPhotosRequest& request,
                                                        const CallOptions& options = {}) const;
  absl::StatusOr<std::vector<v1::ModelInfo>> ListModels(const CallOptions& options = {}) const;
  // A model whose file could not be loaded has an error in the result.
  absl::StatusOr<std::vector<v1::ModelInfo>> ReloadModels(const CallOptions& options = {}) const;

  absl::StatusOr<std::vector<v1::CameraInfo>> ListCameras(const CallOptions& options = {}) const;
  absl::Status ResetCamera(const std::string& name, const CallOptions& options = {}) const;

  // A request holds up to 2 GiB of inline tensors. Put larger ones first.
  absl::StatusOr<v1::DetectResponse> Detect(const v1::DetectRequest& request,
                                            const CallOptions& options = {}) const;
  absl::StatusOr<v1::NmsResponse> Nms(const v1::NmsRequest& request,
                                      const CallOptions& options = {}) const;
  absl::StatusOr<v1::MergeResponse> Merge(const v1::MergeRequest& request,
                                          const CallOptions& options = {}) const;
  absl::StatusOr<v1::DecodeBoxesResponse> DecodeBoxes(const v1::DecodeBoxesRequest& request,
                                                      const CallOptions& options = {}) const;
  absl::StatusOr<v1::SortResponse> Sort(const v1::SortRequest& request,
                                        const CallOptions& options = {}) const;
  // client/program.h helps to build the request.
  absl::StatusOr<v1::RunResponse> Run(const v1::RunRequest& request,
                                      const CallOptions& options = {}) const;
  // Independent jobs in one call. Each result has its own status: see StatusOf().
  absl::StatusOr<v1::BatchResponse> Batch(const v1::BatchRequest& request,
                                          const CallOptions& options = {}) const;

  // These return at once, and start no thread.
  Future<v1::DetectPhotosResponse> DetectPhotosAsync(v1::DetectPhotosRequest request,
                                                     const CallOptions& options = {}) const;
  Future<v1::DetectResponse> DetectAsync(v1::DetectRequest request,
                                         const CallOptions& options = {}) const;
  Future<v1::NmsResponse> NmsAsync(v1::NmsRequest request, const CallOptions& options = {}) const;
  Future<v1::DecodeBoxesResponse> DecodeBoxesAsync(v1::DecodeBoxesRequest request,
                                                   const CallOptions& options = {}) const;
  Future<v1::SortResponse> SortAsync(v1::SortRequest request,
                                     const CallOptions& options = {}) const;
  Future<v1::RunResponse> RunAsync(v1::RunRequest request, const CallOptions& options = {}) const;

  absl::Status RegisterProgram(const std::string& name, v1::Program program,
                               const CallOptions& options = {}) const;
  absl::StatusOr<std::vector<v1::ProgramInfo>> ListPrograms(const CallOptions& options = {}) const;
  absl::Status UnregisterProgram(const std::string& name, const CallOptions& options = {}) const;

  // SharedRegion, in client/shared_region.h, makes these calls for you.
  absl::Status RegisterRegion(const v1::RegisterRegionRequest& request,
                              const CallOptions& options = {}) const;
  absl::StatusOr<std::vector<v1::RegionInfo>> ListRegions(const CallOptions& options = {}) const;
  absl::Status UnregisterRegion(const std::string& name, const CallOptions& options = {}) const;

 private:
  friend class Stream;

  explicit Client(std::shared_ptr<internal::Connection> connection)
      : connection_(std::move(connection)) {}

  std::shared_ptr<internal::Connection> connection_;
};

}  // namespace tensord
