#include "tensord/engine/models/torch_session.h"

#include <dlfcn.h>

#include <filesystem>

#include "tensord/engine/models/session_stream.h"

namespace tensord::engine {
namespace {

using TorchTensor = std::unique_ptr<void, int32_t (*)(void*)>;

constexpr std::pair<DType, const char*> kTorchTypes[] = {
    {DType::kBool, "bool"},   {DType::kU8, "uint8"},    {DType::kI8, "int8"},
    {DType::kU16, "uint16"},  {DType::kI16, "int16"},   {DType::kI32, "int32"},
    {DType::kI64, "int64"},   {DType::kF16, "float16"}, {DType::kBF16, "bfloat16"},
    {DType::kF32, "float32"}, {DType::kF64, "float64"}};

absl::Status CannotLoad(const char* what, const char* advice) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  return absl::FailedPreconditionError(absl::StrCat(what, ": ", dlerror(), "; ", advice));
}

// A model's library. libtorch's functions are found through it too, since it depends on them.
class ModelLibrary {
 public:
  // PyTorch registers callbacks in it, so it is never unloaded.
  static absl::StatusOr<ModelLibrary> Open(const std::string& path) {
    void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle != nullptr) return ModelLibrary(handle);
    return CannotLoad("its code cannot be loaded",
                      "give --libtorch the PyTorch that compiled it, and check that TMPDIR "
                      "allows programs to run");
  }

  // All these functions return 0 for success, and print the reason of a failure themselves.
  template <typename... Arguments>
  absl::Status Call(const char* name, Arguments... arguments) const {
    const auto function = reinterpret_cast<int32_t (*)(Arguments...)>(dlsym(handle_, name));
    if (function == nullptr) return CannotLoad("PyTorch is too old", "use 2.11 or later");
    if (function(arguments...) == 0) return absl::OkStatus();
    return Invalid("PyTorch failed in ", name, ", and has written why to standard error");
  }

  // -1 if this PyTorch lacks it.
  int32_t Constant(const std::string& name) const {
    const auto function = reinterpret_cast<int32_t (*)()>(dlsym(handle_, name.c_str()));
    return function != nullptr ? function() : -1;
  }

  int32_t NumberOf(DType dtype) const {
    const auto* known = std::ranges::find(kTorchTypes, dtype, [](auto one) { return one.first; });
    return Constant(absl::StrCat("aoti_torch_dtype_", known->second));
  }

  TorchTensor Own(void* tensor) const {
    return {tensor, reinterpret_cast<int32_t (*)(void*)>(
                        dlsym(handle_, "aoti_torch_delete_tensor_object"))};
  }

 private:
  explicit ModelLibrary(void* handle) : handle_(handle) {}

  void* handle_;
};

class TorchSession final : public Session {
 public:
  TorchSession(Device& device, RunTurns& turns, CompiledModel model, ModelLibrary library,
               SessionStream stream)
      : device_(device),
        turns_(turns),
        model_(std::move(model)),
        library_(library),
        stream_(std::move(stream)) {}

  ~TorchSession() override {
    if (container_ != nullptr) {
      library_.Call("AOTInductorModelContainerDelete", container_).IgnoreError();
    }
  }

  absl::Status Start() {
    const std::string place = on_gpu() ? absl::StrCat("cuda:", device_.ordinal) : "cpu";
    TD_RETURN_IF_ERROR(library_.Call("AOTInductorModelContainerCreateWithDevice", &container_,
                                     size_t{1}, place.c_str(), model_.kernel_folder.c_str()));
    return weights_.GrowTo(static_cast<int64_t>(std::filesystem::file_size(model_.library)));
  }

  absl::StatusOr<std::vector<TensorSpec>> WarmUp(std::span<const TensorSpec> inputs) override {
    std::vector<std::shared_ptr<void>> memory;
    const auto view_of = [&](const TensorSpec& spec) -> absl::StatusOr<TensorView> {
      TD_RETURN_IF_ERROR(device_.budget().CheckRoom(spec.bytes()));
      TD_ASSIGN_OR_RETURN(memory.emplace_back(), stream_.Allocate(spec.bytes()));
      return TensorView{spec, memory.back().get()};
    };
    std::vector<TensorView> zeros;
    for (const TensorSpec& spec : inputs) {
      TD_ASSIGN_OR_RETURN(zeros.emplace_back(), view_of(spec));
      const std::string bytes(spec.bytes(), '\0');
      TD_RETURN_IF_ERROR(stream_.Copy(zeros.back().data, bytes.data(), spec.bytes()));
    }
    std::vector<TensorSpec> specs;
    std::vector<TensorView> results;
    for (const Port& port : model_.outputs) {
      Shape shape = port.shape;
      shape[0] = inputs[0].dim(0);
      TD_ASSIGN_OR_RETURN(specs.emplace_back(), TensorSpec::Make(port.dtype, std::move(shape)));
      TD_ASSIGN_OR_RETURN(results.emplace_back(), view_of(specs.back()));
    }
    TD_RETURN_IF_ERROR(Run({}, zeros, results));
    return specs;
  }

  // A run cannot be stopped half-way.
  absl::Status Run(const Interrupt& interrupt, Views inputs, Views outputs) override {
    const auto run = [&](int /*place*/) {
      absl::Status status = Capture(inputs, outputs);
      status.Update(stream_.Wait());
      return status;
    };
    return turns_.Take(interrupt, run, [] {});
  }

  const SessionStream& stream() const override { return stream_; }

  absl::Status Capture(Views inputs, Views outputs) override {
    std::vector<TorchTensor> lent;
    for (const TensorView& input : inputs) {
      TD_ASSIGN_OR_RETURN(TorchTensor tensor, Lend(input));
      lent.push_back(std::move(tensor));
    }
    std::vector<void*> given(lent.size());
    std::ranges::transform(lent, given.begin(), &TorchTensor::release);  // The model deletes them.
    std::vector<void*> made(outputs.size());
    absl::Status status = library_.Call(
        "AOTInductorModelContainerRunSingleThreaded", container_, given.data(), given.size(),
        made.data(), made.size(), stream_.get(), /*proxy_executor=*/static_cast<void*>(nullptr));
    for (size_t i = 0; i < made.size(); ++i) {
      const TorchTensor result = library_.Own(made[i]);
      if (status.ok()) status = CopyResult(result, outputs[i]);
    }
    return status;
  }

  int64_t memory_bytes() const override { return weights_.bytes(); }

 private:
  bool on_gpu() const { return stream_.get() != nullptr; }

  absl::StatusOr<TorchTensor> Lend(const TensorView& view) const {
    const Shape& shape = view.spec.shape();
    Shape strides(shape.size(), 1);
    for (size_t axis = shape.size() - 1; axis > 0; --axis) {
      strides[axis - 1] = strides[axis] * shape[axis];
    }
    void* tensor = nullptr;
    TD_RETURN_IF_ERROR(library_.Call(
        "aoti_torch_create_tensor_from_blob", view.data, int64_t{view.spec.rank()}, shape.data(),
        strides.data(), /*offset=*/int64_t{0}, library_.NumberOf(view.spec.dtype()),
        library_.Constant(absl::StrCat("aoti_torch_device_type_", device_.backend())),
        int32_t{on_gpu() ? device_.ordinal : -1}, &tensor));
    return library_.Own(tensor);
  }

  absl::Status CopyResult(const TorchTensor& result, const TensorView& to) const {
    void* data = nullptr;
    int64_t rank = 0;
    int64_t* sizes = nullptr;
    int32_t type = 0;
    bool is_dense = false;
    TD_RETURN_IF_ERROR(library_.Call("aoti_torch_get_data_ptr", result.get(), &data));
    TD_RETURN_IF_ERROR(library_.Call("aoti_torch_get_dim", result.get(), &rank));
    TD_RETURN_IF_ERROR(library_.Call("aoti_torch_get_sizes", result.get(), &sizes));
    TD_RETURN_IF_ERROR(library_.Call("aoti_torch_get_dtype", result.get(), &type));
    TD_RETURN_IF_ERROR(library_.Call("aoti_torch_is_contiguous", result.get(), &is_dense));
    if (!is_dense || type != library_.NumberOf(to.spec.dtype()) ||
        Shape(sizes, sizes + rank) != to.spec.shape()) {
      return Invalid("expected the model to give a dense ", to.spec.ToString(), ", got ",
                     ShapeText({sizes, sizes + rank}), " or another type");
    }
    return stream_.Copy(to.data, data, to.spec.bytes());
  }

  Device& device_;
  RunTurns& turns_;
  const CompiledModel model_;
  const ModelLibrary library_;
  const SessionStream stream_;
  void* container_ = nullptr;
  Reservation weights_{device_.budget()};
};

}  // namespace

absl::Status LoadLibtorch(const std::string& folder) {
  const std::filesystem::path library = std::filesystem::path(folder) / "libtorch.so";
  if (dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL) != nullptr) return absl::OkStatus();
  return CannotLoad("a compiled model needs libtorch, which cannot be loaded",
                    "give --libtorch the folder torch/lib of the PyTorch that compiled it");
}

absl::StatusOr<std::unique_ptr<Session>> OpenTorchSession(Device& device, RunTurns& turns,
                                                          const CompiledModel& model) {
  TD_ASSIGN_OR_RETURN(const ModelLibrary library, ModelLibrary::Open(model.library));
  TD_ASSIGN_OR_RETURN(SessionStream stream, SessionStream::Open(device));
  auto session = std::make_unique<TorchSession>(device, turns, model, library, std::move(stream));
  TD_RETURN_IF_ERROR(session->Start());
  return session;
}

}  // namespace tensord::engine
