#include "tensord/engine/models/onnx_runtime.h"

#include <dlfcn.h>

#include "tensord/engine/models/onnx_session.h"
#include "tensord/kernels/layout/layout.h"

namespace tensord::engine {
namespace {

using Views = std::span<const TensorView* const>;
using Sessions = std::map<int64_t, std::unique_ptr<OnnxSession>, std::greater<>>;  // By batch.

TensorSpec WithBatch(const TensorSpec& spec, int64_t batch) {
  Shape shape = spec.shape();
  shape[0] = batch;
  return *TensorSpec::Make(spec.dtype(), std::move(shape));
}

TensorView ItemsOf(const TensorView& batch, int64_t first, int64_t count) {
  return {WithBatch(batch.spec, count),
          batch.as<char>() + first * WithBatch(batch.spec, 1).bytes()};
}

// Runs a batch of any length in parts, each of a length that one of its sessions has.
class OnnxNetwork final : public Network {
 public:
  OnnxNetwork(Facts facts, Sessions sessions)
      : facts_(std::move(facts)), sessions_(std::move(sessions)) {}

  const Facts& facts() const override { return facts_; }

  int64_t memory_bytes() const override {
    int64_t bytes = 0;
    for (const auto& [batch, session] : sessions_) bytes += session->memory_bytes();
    return bytes;
  }

  absl::Status Run(kernels::Context& context, Views inputs, Views outputs) const override {
    const int64_t count = inputs[0]->spec.dim(0);
    for (int64_t first = 0; first < count;) {
      const auto fitting = sessions_.lower_bound(count - first);
      if (fitting == sessions_.end()) return RunPadded(context, inputs, outputs, first);
      const auto part_of = [&](Views views) {
        std::vector<TensorView> parts;
        for (const TensorView* view : views) parts.push_back(ItemsOf(*view, first, fitting->first));
        return parts;
      };
      TD_RETURN_IF_ERROR(fitting->second->Run([&] { return context.CheckInterrupt(); },
                                              part_of(inputs), part_of(outputs)));
      first += fitting->first;
    }
    return absl::OkStatus();
  }

 private:
  // The items from `first` on are fewer than any session takes, so the last of them is repeated.
  absl::Status RunPadded(kernels::Context& context, Views inputs, Views outputs,
                         int64_t first) const {
    const auto& [batch, session] = *sessions_.rbegin();
    const int64_t count = inputs[0]->spec.dim(0) - first;
    std::vector<kernels::Buffer> buffers;
    const auto room_for = [&,
                           batch = batch](Views views) -> absl::StatusOr<std::vector<TensorView>> {
      std::vector<TensorView> padded;
      for (const TensorView* view : views) {
        const TensorSpec spec = WithBatch(view->spec, batch);
        TD_ASSIGN_OR_RETURN(buffers.emplace_back(), context.Allocate(spec.bytes()));
        padded.push_back({spec, buffers.back().get()});
      }
      return padded;
    };
    const auto copy = [&](const TensorView& from, const TensorView& to) {
      return Copy(context, kernels::StridedView(from), kernels::StridedView(to));
    };
    TD_ASSIGN_OR_RETURN(const auto padded_inputs, room_for(inputs));
    TD_ASSIGN_OR_RETURN(const auto padded_outputs, room_for(outputs));
    for (size_t i = 0; i < inputs.size(); ++i) {
      for (int64_t item = 0; item < batch; ++item) {
        TD_RETURN_IF_ERROR(copy(ItemsOf(*inputs[i], first + std::min(item, count - 1), 1),
                                ItemsOf(padded_inputs[i], item, 1)));
      }
    }
    TD_RETURN_IF_ERROR(context.FinishPhase());
    TD_RETURN_IF_ERROR(
        session->Run([&] { return context.CheckInterrupt(); }, padded_inputs, padded_outputs));
    for (size_t i = 0; i < outputs.size(); ++i) {
      TD_RETURN_IF_ERROR(
          copy(ItemsOf(padded_outputs[i], 0, count), ItemsOf(*outputs[i], first, count)));
    }
    return context.FinishPhase();
  }

  const Facts facts_;
  const Sessions sessions_;
};

// The declared inputs, with the lengths that all the trials agree on.
std::vector<Port> InputsOfTrials(std::vector<Port> inputs,
                                 std::span<const ModelRuntime::Trial> trials) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    Shape& shape = inputs[i].shape = trials[0][i].shape();
    for (const ModelRuntime::Trial& trial : trials) {
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (axis == 0 || shape[axis] != trial[i].shape()[axis]) shape[axis] = -1;
      }
    }
  }
  return inputs;
}

// Sets the outputs' shapes if this is the first run, and otherwise checks them.
absl::Status LearnOutputs(const std::vector<TensorSpec>& specs, int64_t batch, bool is_first,
                          std::vector<Port>& outputs) {
  for (size_t i = 0; i < specs.size(); ++i) {
    if (is_first) outputs[i].shape = specs[i].shape();
    if (specs[i].rank() > 0) outputs[i].shape[0] = -1;
    if (specs[i].rank() == 0 || specs[i].dim(0) != batch || specs[i].elements() == 0 ||
        !outputs[i].Accepts(specs[i])) {
      return Invalid("the output ", Quoted(outputs[i].name),
                     ": expected the batch and then axes of fixed lengths, got ",
                     ShapeText(specs[i].shape()), " for a batch of ", batch,
                     "; if the model holds its own NMS, export it without");
    }
  }
  return absl::OkStatus();
}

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
    const auto has_as_many_inputs = [&](const Trial& trial) {
      return trial.size() == declared.inputs.size();
    };
    if (declared.inputs.empty() || !std::ranges::all_of(trials, has_as_many_inputs)) {
      return Invalid("expected the model to have the inputs that it was configured for");
    }
    Network::Facts facts = {
        .inputs = InputsOfTrials(declared.inputs, trials),
        .outputs = declared.outputs,
        .runtime = absl::StrCat("ONNX Runtime ", version_, " (", provider(), ")")};
    const bool shapes_vary = trials.size() > 1;
    Sessions sessions;
    for (const int64_t batch : BatchSizes(declared.inputs[0], shapes_vary)) {
      TD_ASSIGN_OR_RETURN(
          sessions[batch],
          OnnxSession::Open(environment_, path, FixedLengths(axis_names, facts.inputs, batch),
                            shapes_vary));
      TD_RETURN_IF_ERROR(WarmUp(*sessions[batch], batch, trials, facts));
    }
    if (provider() != "cpu") facts.cpu_nodes = sessions.begin()->second->NodesOnCpu();
    return std::make_unique<OnnxNetwork>(std::move(facts), std::move(sessions));
  }

 private:
  std::string provider() const {
    const std::string& named = environment_.options.provider;
    return named.empty() ? environment_.device.backend() : named;
  }

  // A GPU plans each convolution again when a shape changes, so each size has its own session. The
  // CPU is no faster with a batch.
  std::vector<int64_t> BatchSizes(const Port& input, bool shapes_vary) const {
    if (!input.shape.empty() && input.shape[0] > 0) return {input.shape[0]};
    if (provider() == "cpu" || shapes_vary) return {1};
    return {1, 4, 16};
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

  // With fixed shapes, the second run is the first to use the runtime's plan of its memory.
  static absl::Status WarmUp(OnnxSession& session, int64_t batch, std::span<const Trial> trials,
                             Network::Facts& facts) {
    const bool is_first_session = facts.nanoseconds_per_item == 0;
    for (size_t run = 0; run < std::max<size_t>(trials.size(), 2); ++run) {
      Trial inputs = trials[run % trials.size()];
      for (TensorSpec& spec : inputs) spec = WithBatch(spec, batch);
      TD_ASSIGN_OR_RETURN(const std::vector<TensorSpec> outputs, session.WarmUp(inputs));
      TD_RETURN_IF_ERROR(LearnOutputs(outputs, batch, is_first_session && run == 0, facts.outputs));
      if (run % trials.size() != 0) continue;
      facts.nanoseconds_per_item =
          static_cast<double>(session.last_run_time().count()) / static_cast<double>(batch);
    }
    return absl::OkStatus();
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
    // Its errors come back to the caller as well, so its own log has nothing to add.
    Ort::Env env(ORT_LOGGING_LEVEL_FATAL, "tensord");
    env.DisableTelemetryEvents();
    Ort::MemoryInfo memory(on_gpu ? "Cuda" : "Cpu", OrtArenaAllocator, device.ordinal,
                           OrtMemTypeDefault);
    return std::make_unique<OnnxRuntime>(device, options, std::move(env), std::move(memory),
                                         version);
  });
}

}  // namespace tensord::engine
