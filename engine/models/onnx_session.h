// One ONNX Runtime session, which runs a model at one batch size.
#pragma once

#include <onnxruntime_cxx_api.h>

#include "tensord/engine/models/onnx_runtime.h"
#include "tensord/engine/models/run_turns.h"

namespace tensord::engine {

// What all the sessions of a process share.
struct OnnxEnvironment {
  Device& device;
  const OnnxRuntimeOptions options;
  Ort::Env env;
  Ort::MemoryInfo device_memory;
  RunTurns turns{};
};

// ONNX Runtime's C++ interface throws its errors. `work` returns a status, or a value or a status.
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

// Its memory is counted in the device's budget. Thread-safe.
class OnnxSession {
 public:
  // `lengths` are those of the free axes that will not vary, which lets the runtime plan for them.
  static absl::StatusOr<std::unique_ptr<OnnxSession>> Open(
      OnnxEnvironment& environment, const std::string& path,
      const std::map<std::string, int64_t>& lengths, bool shapes_vary);

  OnnxSession(OnnxEnvironment& environment, Ort::Session session);
  ~OnnxSession() { environment_.device.budget().Release(reserved_); }

  // Runs it on zeros, and returns what its outputs were.
  absl::StatusOr<std::vector<TensorSpec>> WarmUp(std::span<const TensorSpec> inputs);
  // The tensors are in the device's memory, and nothing queued may be using them.
  absl::Status Run(const Interrupt& interrupt, std::span<const TensorView> inputs,
                   std::span<const TensorView> outputs);

  std::chrono::nanoseconds last_run_time() const { return last_run_time_; }
  int64_t memory_bytes() const { return reserved_; }
  std::vector<std::string> NodesOnCpu() const;

 private:
  // The runtime makes the outputs that are empty.
  absl::Status RunValues(const Interrupt& interrupt, const std::vector<Ort::Value>& inputs,
                         std::vector<Ort::Value>& outputs);
  absl::Status CountMemory();

  OnnxEnvironment& environment_;
  Ort::Session session_;
  Ort::Allocator arena_;
  const std::vector<std::string> input_names_;
  const std::vector<std::string> output_names_;
  std::atomic<int64_t> reserved_ = 0;
  std::atomic<std::chrono::nanoseconds> last_run_time_;
};

}  // namespace tensord::engine
