#pragma once

#include "tensord/engine/models/onnx_runtime.h"

namespace tensord::server {

struct ModelOptions {
  // Each is [NAME=]PATH, where the path is an ONNX or .pt2 file, or a folder that holds model.onnx.
  std::vector<std::string> models;
  // A folder of more such files and folders. Empty for none.
  std::string repository;
  engine::OnnxRuntimeOptions runtime;
  // The folder of libtorch, for compiled models. Empty for wherever the system finds it.
  std::string libtorch;
};

}  // namespace tensord::server
