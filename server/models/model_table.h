#pragma once

#include "tensord/core/mutex.h"
#include "tensord/server/models/model.h"
#include "tensord/server/models/model_files.h"

namespace tensord::server {

// The models that a server runs. They come only from the operator's options. Thread-safe.
class ModelTable final : public engine::NetworkNames {
 public:
  explicit ModelTable(engine::Device& device) : device_(device) {}

  // Loads the models for the first time. It fails if a model named by --model cannot be loaded. If
  // a model in the repository cannot be loaded, the error is only reported by List().
  absl::Status Open(ModelOptions options);
  // Each model is replaced once its new version is warm. If that cannot be loaded, the old one
  // stays.
  absl::Status Reload(const engine::Interrupt& interrupt = {});

  // An empty name stands for the only model.
  absl::StatusOr<std::shared_ptr<const ServedModel>> Get(const std::string& name) const;
  absl::StatusOr<std::shared_ptr<const engine::Network>> Find(
      const std::string& name) const override;
  std::vector<v1::ModelInfo> List() const;

 private:
  struct Entry {
    std::shared_ptr<const ServedModel> model;  // Null if no version has loaded yet.
    absl::Status last_load;
  };

  // Each runtime is loaded when a model first needs it.
  absl::StatusOr<engine::ModelRuntime*> RuntimeFor(const std::string& path)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(loading_);
  absl::Status Load(const std::string& name, const ModelFile& file)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(loading_);

  engine::Device& device_;
  Mutex loading_;
  ModelOptions options_ ABSL_GUARDED_BY(loading_);
  std::unique_ptr<engine::ModelRuntime> onnx_runtime_ ABSL_GUARDED_BY(loading_);
  std::unique_ptr<engine::ModelRuntime> torch_runtime_ ABSL_GUARDED_BY(loading_);
  mutable SharedMutex mutex_;
  std::map<std::string, Entry> entries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord::server
