#include "tensord/engine/models/onnx_session.h"

#include <deque>

#include <absl/strings/numbers.h>

#include "tensord/engine/models/session_stream.h"

namespace tensord::engine {
namespace {

using OnnxType = std::pair<ONNXTensorElementDataType, DType>;

constexpr OnnxType kOnnxTypes[] = {{ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL, DType::kBool},
                                   {ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8, DType::kU8},
                                   {ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8, DType::kI8},
                                   {ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16, DType::kU16},
                                   {ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16, DType::kI16},
                                   {ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32, DType::kI32},
                                   {ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, DType::kI64},
                                   {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16, DType::kF16},
                                   {ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16, DType::kBF16},
                                   {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, DType::kF32},
                                   {ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE, DType::kF64}};

absl::StatusOr<Port> PortOf(const std::string& name, const Ort::TypeInfo& type) {
  if (type.GetONNXType() == ONNX_TYPE_TENSOR) {
    const auto tensor = type.GetTensorTypeAndShapeInfo();
    const auto* known = std::ranges::find(kOnnxTypes, tensor.GetElementType(), &OnnxType::first);
    const std::vector<int64_t> shape = tensor.GetShape();
    if (known != std::end(kOnnxTypes))
      return Port{name, known->second, {shape.begin(), shape.end()}};
  }
  return Invalid(Quoted(name), ": expected a tensor of one of tensord's types, got another kind");
}

Ort::Value ValueOf(const OrtMemoryInfo* memory, const TensorView& view) {
  const TensorSpec& spec = view.spec;
  return Ort::Value::CreateTensor(
      memory, view.data, spec.bytes(), spec.shape().data(), spec.shape().size(),
      std::ranges::find(kOnnxTypes, spec.dtype(), &OnnxType::second)->first);
}

std::vector<const char*> PointersTo(const std::vector<std::string>& names) {
  std::vector<const char*> pointers(names.size());
  std::ranges::transform(names, pointers.begin(), &std::string::c_str);
  return pointers;
}

// Threads that spin between nodes make a run about 10% faster. Only a session's own thread pool can
// stop spinning when a run ends, so each session has a pool, and RunTurns limits how many run.
Ort::SessionOptions OptionsWithThreads(int threads) {
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(threads);
  options.AddConfigEntry("session.force_spinning_stop", "1");
  return options;
}

// A node goes to the first provider that can run it, and to the CPU if none can.
void AppendProviders(OnnxEnvironment& environment, CUstream_st* stream, bool fuse_convolutions,
                     Ort::SessionOptions& session) {
  const OnnxRuntimeOptions& options = environment.options;
  const Budget& budget = environment.device.budget();
  const std::string device = std::to_string(environment.device_memory.GetDeviceId());
  const bool is_own = options.provider.empty() || options.provider == "cuda";
  std::unordered_map<std::string, std::string> given(options.provider_options.begin(),
                                                     options.provider_options.end());
  if (options.provider == "tensorrt") {
    Ort::TensorRTProviderOptions tensorrt;
    given.emplace("device_id", device);
    tensorrt.Update(given);
    if (stream != nullptr) tensorrt.UpdateWithValue("user_compute_stream", stream);
    session.AppendExecutionProvider_TensorRT_V2(*tensorrt);
  } else if (!is_own) {
    session.AppendExecutionProvider(options.provider, given);
  }
  if (environment.device.lanes().backend() != kernels::Backend::kCuda &&
      options.provider != "cuda") {
    return;
  }
  if (!is_own) given.clear();
  given.insert(
      {{"device_id", device},
       {"gpu_mem_limit", std::to_string(std::max<int64_t>(budget.limit() - budget.used(), 1))},
       {"arena_extend_strategy", "kSameAsRequested"},
       {"prefer_nhwc", "1"},
       {"fuse_conv_bias", fuse_convolutions ? "1" : "0"}});
  Ort::CUDAProviderOptions cuda;
  cuda.Update(given);
  if (stream != nullptr) cuda.UpdateWithValue("user_compute_stream", stream);
  session.AppendExecutionProvider_CUDA_V2(*cuda);
}

// One copy of the model, with its own threads and memory. It serves one run at a time.
class OnnxInstance {
 public:
  OnnxInstance(OnnxEnvironment& environment, Ort::Session session)
      : memory_(environment.device.budget()),
        session_(std::move(session)),
        arena_(session_, environment.device_memory) {}

  Ort::Session& session() { return session_; }
  const Ort::Session& session() const { return session_; }
  int64_t memory_bytes() const { return memory_.bytes(); }

  // Charges the arena's growth to the budget. The arena holds the weights and the runs' working
  // memory, and never shrinks.
  absl::Status CountMemory() {
    const Ort::KeyValuePairs statistics = arena_.GetStats();
    const char* text = statistics.GetValue("TotalAllocated");
    int64_t held = 0;
    if (text == nullptr || !absl::SimpleAtoi(text, &held)) {
      return absl::InternalError("ONNX Runtime does not say how much memory it holds");
    }
    return memory_.GrowTo(held);
  }

 private:
  Reservation memory_;
  Ort::Session session_;
  Ort::Allocator arena_;
};

class OnnxSession final : public Session {
 public:
  // There is an instance for each of the runs that may go at once.
  OnnxSession(OnnxEnvironment& environment, SessionStream stream,
              std::deque<OnnxInstance> instances)
      : environment_(environment),
        stream_(std::move(stream)),
        instances_(std::move(instances)),
        input_names_(instances_[0].session().GetInputNames()),
        output_names_(instances_[0].session().GetOutputNames()) {}

  absl::StatusOr<std::vector<TensorSpec>> WarmUp(std::span<const TensorSpec> inputs) override {
    return CatchOnnxErrors([&]() -> absl::StatusOr<std::vector<TensorSpec>> {
      const auto host = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
      std::list<std::string> zeros;
      std::vector<Ort::Value> values;
      for (const TensorSpec& spec : inputs) {
        TD_RETURN_IF_ERROR(environment_.device.budget().CheckRoom(spec.bytes()));
        values.push_back(ValueOf(host, {spec, zeros.emplace_back(spec.bytes(), '\0').data()}));
      }
      std::vector<Ort::Value> results(output_names_.size());
      for (size_t instance = 0; instance < instances_.size(); ++instance) {
        TD_RETURN_IF_ERROR(RunInTurn({}, values, results, instance));
      }
      std::vector<TensorSpec> specs;
      for (const Ort::Value& result : results) {
        TD_ASSIGN_OR_RETURN(const Port port,
                            PortOf(output_names_[specs.size()], result.GetTypeInfo()));
        TD_ASSIGN_OR_RETURN(specs.emplace_back(), TensorSpec::Make(port.dtype, port.shape));
      }
      return specs;
    });
  }

  absl::Status Run(const Interrupt& interrupt, Views inputs, Views outputs) override {
    return CatchOnnxErrors([&] {
      std::vector<Ort::Value> results = ValuesOf(outputs);
      return RunInTurn(interrupt, ValuesOf(inputs), results);
    });
  }

  const SessionStream& stream() const override { return stream_; }
  int instances() const override { return static_cast<int>(instances_.size()); }

  absl::Status Capture(Views inputs, Views outputs) override {
    return CatchOnnxErrors([&] {
      Ort::RunOptions options;
      options.AddConfigEntry("disable_synchronize_execution_providers", "1");
      std::vector<Ort::Value> results = ValuesOf(outputs);
      return RunNow(instances_[0], options, ValuesOf(inputs), results);
    });
  }

  int64_t memory_bytes() const override {
    int64_t bytes = 0;
    for (const OnnxInstance& instance : instances_) bytes += instance.memory_bytes();
    return bytes;
  }

  std::vector<std::string> NodesOnCpu() const override {
    std::vector<std::string> nodes;
    if (stream_.get() == nullptr && environment_.options.provider.empty()) return nodes;
    for (const auto& part : instances_[0].session().GetEpGraphAssignmentInfo()) {
      if (part.GetEpName() != "CPUExecutionProvider") continue;
      for (const auto& node : part.GetNodes()) {
        nodes.push_back(absl::StrCat(node.GetOperatorType(), " ", Quoted(node.GetName())));
      }
    }
    return nodes;
  }

 private:
  std::vector<Ort::Value> ValuesOf(Views views) const {
    std::vector<Ort::Value> values;
    for (const TensorView& view : views)
      values.push_back(ValueOf(environment_.device_memory, view));
    return values;
  }

  // ONNX Runtime allocates any entry of `outputs` that is empty.
  absl::Status RunNow(OnnxInstance& instance, const Ort::RunOptions& options,
                      const std::vector<Ort::Value>& inputs, std::vector<Ort::Value>& outputs) {
    instance.session().Run(options, PointersTo(input_names_).data(), inputs.data(), inputs.size(),
                           PointersTo(output_names_).data(), outputs.data(), outputs.size());
    return instance.CountMemory();
  }

  // Only a warm-up may name its instance, since no request can be using one then.
  absl::Status RunInTurn(const Interrupt& interrupt, const std::vector<Ort::Value>& inputs,
                         std::vector<Ort::Value>& outputs, std::optional<size_t> named = {}) {
    Ort::RunOptions options;
    const auto run = [&](int place) {
      OnnxInstance& instance = instances_[named.value_or(place)];
      absl::Status status =
          CatchOnnxErrors([&] { return RunNow(instance, options, inputs, outputs); });
      // A run that stops half-way may leave work queued on the caller's tensors.
      status.Update(stream_.Wait());
      return status;
    };
    return environment_.turns.Take(interrupt, run, [&] { options.SetTerminate(); });
  }

  OnnxEnvironment& environment_;
  const SessionStream stream_;
  std::deque<OnnxInstance> instances_;
  const std::vector<std::string> input_names_;
  const std::vector<std::string> output_names_;
};

}  // namespace

absl::StatusOr<NetworkDescription> DescribeOnnxFile(OnnxEnvironment& environment,
                                                    const std::string& path,
                                                    AxisNames* axis_names) {
  return CatchOnnxErrors([&]() -> absl::StatusOr<NetworkDescription> {
    Ort::SessionOptions options = OptionsWithThreads(1);
    options.SetGraphOptimizationLevel(ORT_DISABLE_ALL);
    options.AddConfigEntry("session.disable_prepacking", "1");
    const Ort::Session session(environment.env, path.c_str(), options);
    NetworkDescription description;
    for (const std::string& name : session.GetInputNames()) {
      const Ort::TypeInfo type = session.GetInputTypeInfo(description.inputs.size());
      TD_ASSIGN_OR_RETURN(description.inputs.emplace_back(), PortOf(name, type));
      if (axis_names == nullptr) continue;
      const auto names = type.GetTensorTypeAndShapeInfo().GetSymbolicDimensions();
      axis_names->emplace_back(names.begin(), names.end());
    }
    for (const std::string& name : session.GetOutputNames()) {
      const Ort::TypeInfo type = session.GetOutputTypeInfo(description.outputs.size());
      TD_ASSIGN_OR_RETURN(description.outputs.emplace_back(), PortOf(name, type));
    }
    const Ort::ModelMetadata metadata = session.GetModelMetadata();
    const Ort::AllocatorWithDefaultOptions allocator;
    for (const auto& key : metadata.GetCustomMetadataMapKeysAllocated(allocator)) {
      description.metadata[key.get()] =
          metadata.LookupCustomMetadataMapAllocated(key.get(), allocator).get();
    }
    return description;
  });
}

absl::StatusOr<std::unique_ptr<Session>> OpenOnnxSession(OnnxEnvironment& environment,
                                                         const std::string& path,
                                                         const OnnxSessionOptions& wanted) {
  return CatchOnnxErrors([&]() -> absl::StatusOr<std::unique_ptr<Session>> {
    TD_ASSIGN_OR_RETURN(SessionStream stream, SessionStream::Open(environment.device));
    const bool on_gpu = stream.get() != nullptr;
    const int count = environment.options.instances;
    Ort::SessionOptions options =
        OptionsWithThreads(on_gpu ? 1 : environment.options.threads / count);
    options.AddConfigEntry("session.record_ep_graph_assignment_info", "1");
    // With memory patterns, ONNX Runtime keeps a plan and a block of memory for every shape that it
    // has seen. A CUDA graph does not need the plan either.
    if (wanted.shapes_vary || on_gpu) options.DisableMemPattern();
    for (const auto& [axis, length] : wanted.lengths) {
      options.AddFreeDimensionOverrideByName(axis.c_str(), length);
    }
    AppendProviders(environment, stream.get(), wanted.fuse_convolutions, options);
    std::deque<OnnxInstance> instances;
    for (int i = 0; i < count; ++i) {
      instances.emplace_back(environment, Ort::Session(environment.env, path.c_str(), options));
      TD_RETURN_IF_ERROR(instances.back().CountMemory());
    }
    return std::make_unique<OnnxSession>(environment, std::move(stream), std::move(instances));
  });
}

}  // namespace tensord::engine
