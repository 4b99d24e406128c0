#pragma once

#include "tensord/server/models/recipe.h"
#include "tensord/v1/model.pb.h"

namespace tensord::server {

// One version of a model, ready to serve. A request keeps the version that it started with.
struct ServedModel {
  static absl::StatusOr<std::shared_ptr<const ServedModel>> Load(const std::string& name,
                                                                 const std::string& path,
                                                                 engine::ModelRuntime& runtime);

  v1::ModelInfo Info() const;

  std::string name;
  std::shared_ptr<const engine::Network> network;
  std::optional<Recipe> recipe;  // None for a model that is no detector.
  formats::Labels labels;
};

}  // namespace tensord::server
