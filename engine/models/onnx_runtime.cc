#include "tensord/engine/models/onnx_runtime.h"

#include <dlfcn.h>

#include "tensord/engine/models/batched_network.h"
#include "tensord/engine/models/onnx_session.h"
#include "tensord/kernels/device_loss.h"

namespace tensord::engine {
namespace {

class OnnxRuntime final : public ModelRuntime {
 public:
  OnnxRuntime(Device& device, const OnnxRuntimeOptions& options, Ort::Env env,
              Ort::MemoryInfo memory, std::string version)
      : environment_{device, options, std::move(env), std::move(memory)},
        version_(std::move(version)) {}

  absl::StatusOr<NetworkDescription> Describe(const std::string& path) override {
    return DescribeOnnxFile(environment_, path);
  }

  absl::StatusOr<std::unique_ptr<Network>> Load(const std::string& path,
                                                std::span<const Trial> trials) override {
    AxisNames axis_names;
    TD_ASSIGN_OR_RETURN(const NetworkDescription declared,
                        DescribeOnnxFile(environment_, path, &axis_names));
    TD_ASSIGN_OR_RETURN(const std::vector<Port> inputs, InputsOfTrials(declared.inputs, trials));
    const OnnxRuntimeOptions& options = environment_.options;
    const bool shapes_vary = trials.size() > 1;
    // The CPU is no faster with a batch, and photos of different shapes cannot share one.
    const int64_t most = provider() == "cpu" || shapes_vary ? 1 : options.max_batch;
    NetworkPlan plan = {
        .facts = {.inputs = inputs,
                  .outputs = declared.outputs,
                  .runtime = absl::StrCat("ONNX Runtime ", version_, " (", provider(), ")")},
        .trials = trials,
        .batch_sizes = BatchSizesFor(declared.inputs[0], most),
        .graphs = options.graphs};
    const auto load = [&](bool fuse_convolutions) {
      return LoadBatchedNetwork(environment_.device, plan, [&](int64_t batch) {
        return OpenOnnxSession(
            environment_, path,
            {FixedLengths(axis_names, inputs, batch), shapes_vary, fuse_convolutions});
      });
    };
    // cuDNN compiles its fused kernels for each shape, so a new shape would hold up a request.
    if (shapes_vary || !MayFuseConvolutions()) return load(false);
    // It also has none for some convolutions, and ONNX Runtime then fails the whole model.
    if (auto fused = load(true); fused.ok() || !kernels::DeviceHealth().ok()) return fused;
    absl::StrAppend(&plan.facts.runtime, ", without fused convolutions");
    return load(false);
  }

 private:
  std::string provider() const {
    const std::string& named = environment_.options.provider;
    return named.empty() ? environment_.device.backend() : named;
  }

  // If ONNX Runtime cannot build a fused kernel, it turns TF32 back on for that convolution.
  bool MayFuseConvolutions() const {
    const auto& given = environment_.options.provider_options;
    return provider() == "cuda" && (!given.contains("use_tf32") || given.at("use_tf32") == "1");
  }

  static std::map<std::string, int64_t> FixedLengths(const AxisNames& names,
                                                     const std::vector<Port>& inputs,
                                                     int64_t batch) {
    std::map<std::string, int64_t> lengths;
    for (size_t i = 0; i < inputs.size(); ++i) {
      for (size_t axis = 0; axis < std::min(names[i].size(), inputs[i].shape.size()); ++axis) {
        const int64_t length = axis == 0 ? batch : inputs[i].shape[axis];
        // Some exporters give unrelated axes the same name, such as "?".
        const auto [entry, is_new] = lengths.emplace(names[i][axis], length);
        if (entry->second != length) entry->second = -1;
      }
    }
    std::erase_if(lengths,
                  [](const auto& entry) { return entry.first.empty() || entry.second < 0; });
    return lengths;
  }

  OnnxEnvironment environment_;
  const std::string version_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ModelRuntime>> OpenOnnxRuntime(Device& device,
                                                              const OnnxRuntimeOptions& options) {
  void* library = dlopen(options.library.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library != nullptr ? dlsym(library, "OrtGetApiBase") : nullptr;
  if (entry == nullptr) {
    return absl::FailedPreconditionError(absl::StrCat(
        "a model needs ONNX Runtime, which cannot be loaded: ",
        dlerror(),  // NOLINT(concurrency-mt-unsafe)
        "; install it with scripts/install-onnx-runtime, or give its path with --onnx-runtime"));
  }
  const OrtApiBase* base = reinterpret_cast<decltype(&OrtGetApiBase)>(entry)();
  const std::string version = base->GetVersionString();
  const OrtApi* api = base->GetApi(ORT_API_VERSION);
  if (api == nullptr) {
    return absl::FailedPreconditionError(
        absl::StrCat("expected ONNX Runtime 1.", ORT_API_VERSION, " or later, got ", version));
  }
  Ort::InitApi(api);
  return CatchOnnxErrors([&]() -> absl::StatusOr<std::unique_ptr<ModelRuntime>> {
    const bool on_gpu = device.lanes().backend() == kernels::Backend::kCuda;
    if (on_gpu && std::ranges::count(Ort::GetAvailableProviders(), "CUDAExecutionProvider") == 0) {
      return absl::FailedPreconditionError(
          "this ONNX Runtime has no CUDA provider; run scripts/install-onnx-runtime cuda, or give "
          "--device cpu");
    }
    if (!on_gpu && options.provider.empty() && !options.provider_options.empty()) {
      return Invalid("the CPU's own provider has no options; name another with --model-provider");
    }
    if (options.instances > (on_gpu ? 1 : options.threads)) {
      return Invalid("--model-instances: expected at most ",
                     on_gpu ? "1 on a GPU, where batches do that work"
                            : absl::StrCat(options.threads, ", which is the number of threads"),
                     ", got ", options.instances);
    }
    // ONNX Runtime also reports its errors to the caller, so its own log is silenced.
    Ort::Env env(ORT_LOGGING_LEVEL_FATAL, "tensord");
    env.DisableTelemetryEvents();
    Ort::MemoryInfo memory(on_gpu ? "Cuda" : "Cpu", OrtArenaAllocator, device.ordinal,
                           OrtMemTypeDefault);
    return std::make_unique<OnnxRuntime>(device, options, std::move(env), std::move(memory),
                                         version);
  });
}

}  // namespace tensord::engine
