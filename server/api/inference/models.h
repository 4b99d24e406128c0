// The models of the Open Inference Protocol. A name is looked up among the registered programs,
// then the detectors, and then the heads and nms.
#pragma once

#include "inference/grpc_service.pb.h"
#include "tensord/server/state/runtime.h"

namespace tensord::server {

// Every model has this one version.
inline constexpr const char* kModelVersion = "1";

struct Model {
  enum class Kind { kProgram, kHead, kNms, kDetector };

  // If a detector and a head have the same name, a request that brings a head's tensor gets the
  // head.
  static absl::StatusOr<Model> Find(const Runtime& runtime, const std::string& name,
                                    const std::string& version, bool brings_head = false);

  // The model's name for an output of its op, and the reverse.
  std::string OuterOutput(const std::string& output) const;
  std::string InnerOutput(const std::string& output) const;

  std::string name;
  Kind kind = Kind::kProgram;
  v1::Head head = v1::HEAD_UNSPECIFIED;
  std::shared_ptr<const ServedModel> detector;
};

// In order.
std::vector<std::string> ModelNames(const Runtime& runtime);

// Optional inputs are left out, since perf_analyzer would send them all.
absl::StatusOr<inference::ModelMetadataResponse> MetadataOf(const Runtime& runtime,
                                                            const Model& model,
                                                            const engine::Origin& origin);
inference::ModelConfig ConfigOf(const inference::ModelMetadataResponse& metadata);

}  // namespace tensord::server
