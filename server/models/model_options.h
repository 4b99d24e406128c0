#pragma once

#include "tensord/engine/models/onnx_runtime.h"

namespace tensord::server {

struct ModelOptions {
  // Each is [NAME=]PATH, where the path is an ONNX file or a folder that holds model.onnx.
  std::vector<std::string> models;
  // A folder of more such files and folders. Empty for none.
  std::string repository;
  engine::OnnxRuntimeOptions runtime;
};

}  // namespace tensord::server
