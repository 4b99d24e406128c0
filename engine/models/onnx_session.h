// One ONNX Runtime session, which runs a model at one batch size.
#pragma once

#include <onnxruntime_cxx_api.h>

#include "tensord/engine/models/onnx_runtime.h"
#include "tensord/engine/models/run_turns.h"
#include "tensord/engine/models/session.h"

namespace tensord::engine {

// What all the sessions of a process share.
struct OnnxEnvironment {
  Device& device;
  const OnnxRuntimeOptions options;
  Ort::Env env;
  Ort::MemoryInfo device_memory;
  RunTurns turns{options.instances};
};

// Calls `work`, which returns a Status or a StatusOr, and converts ONNX Runtime's exceptions.
template <typename Work>
auto CatchOnnxErrors(const Work& work) -> decltype(work()) {
  try {
    return work();
  } catch (const Ort::Exception& error) {
    return Invalid("ONNX Runtime: ", error.what());
  }
}

// The names that a model gives the free axes of its inputs. Each input has one for each axis.
using AxisNames = std::vector<std::vector<std::string>>;

absl::StatusOr<NetworkDescription> DescribeOnnxFile(OnnxEnvironment& environment,
                                                    const std::string& path,
                                                    AxisNames* axis_names = nullptr);

struct OnnxSessionOptions {
  // The lengths of the free axes that will not vary, which lets the runtime plan for them.
  std::map<std::string, int64_t> lengths;
  bool shapes_vary = false;
  // On a GPU, each convolution adds its bias in the same kernel.
  bool fuse_convolutions = false;
};

absl::StatusOr<std::unique_ptr<Session>> OpenOnnxSession(OnnxEnvironment& environment,
                                                         const std::string& path,
                                                         const OnnxSessionOptions& wanted);

}  // namespace tensord::engine
