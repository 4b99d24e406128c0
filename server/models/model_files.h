#pragma once

#include "tensord/server/models/model_options.h"

namespace tensord::server {

struct ModelFile {
  std::string path;
  bool in_repository = false;
};

// By name. A model that a flag names hides one of the same name in the repository.
absl::StatusOr<std::map<std::string, ModelFile>> FindModelFiles(const ModelOptions& options);

bool IsCompiledModel(const std::string& path);

}  // namespace tensord::server
