#include "tensord/server/models/torch_runtime.h"

#include "tensord/engine/models/batched_network.h"
#include "tensord/engine/models/torch_session.h"
#include "tensord/formats/json.h"
#include "tensord/formats/torch_package.h"
#include "tensord/proto/convert.h"

namespace tensord::server {
namespace {

// What tensord.compiled.save adds to a package, since the compiled code does not say what it takes.
struct Signature {
  engine::NetworkDescription network;
  int64_t max_batch = 1;
  std::string torch_version;
};

absl::StatusOr<std::vector<engine::Port>> PortsOf(const formats::Json& list) {
  std::vector<engine::Port> ports;
  for (const formats::Json& port : list) {
    const std::optional<DType> dtype = KnownType(port.at("dtype"));
    const auto shape = port.at("shape").get<std::vector<int64_t>>();
    if (!dtype || IsPacked(*dtype) || shape.empty()) {
      return Invalid("expected tensors of plain types that have a batch, got ", port.dump());
    }
    ports.push_back({port.at("name"), *dtype, {shape.begin(), shape.end()}});
  }
  return ports;
}

absl::StatusOr<Signature> SignatureOf(const formats::TorchPackage& package) {
  const auto entry = package.metadata().find("tensord");
  if (entry == package.metadata().end()) {
    return Invalid(
        "expected a package that describes its inputs; make it with "
        "tensord.compiled.save");
  }
  try {
    const formats::Json text = formats::Json::parse(entry->second);
    Signature signature = {.max_batch = text.at("max_batch"), .torch_version = text.at("torch")};
    TD_ASSIGN_OR_RETURN(signature.network.inputs, PortsOf(text.at("inputs")));
    TD_ASSIGN_OR_RETURN(signature.network.outputs, PortsOf(text.at("outputs")));
    text.at("metadata").get_to(signature.network.metadata);
    return signature;
  } catch (const formats::Json::exception& error) {
    return Invalid("its description is damaged: ", error.what());
  }
}

class TorchRuntime final : public engine::ModelRuntime {
 public:
  TorchRuntime(engine::Device& device, const ModelOptions& options)
      : device_(device), options_(options) {}

  absl::StatusOr<engine::NetworkDescription> Describe(const std::string& path) override {
    TD_ASSIGN_OR_RETURN(const auto package, formats::TorchPackage::Unpack(path));
    TD_ASSIGN_OR_RETURN(Signature signature, SignatureOf(*package));
    return std::move(signature.network);
  }

  absl::StatusOr<std::unique_ptr<engine::Network>> Load(const std::string& path,
                                                        std::span<const Trial> trials) override {
    TD_ASSIGN_OR_RETURN(const auto package, formats::TorchPackage::Unpack(path));
    TD_ASSIGN_OR_RETURN(const Signature signature, SignatureOf(*package));
    const engine::NetworkDescription& declared = signature.network;
    TD_RETURN_IF_ERROR(CheckDevice(*package));
    TD_ASSIGN_OR_RETURN(const auto inputs, InputsOfTrials(declared.inputs, trials));
    const engine::NetworkPlan plan = {
        .facts = {.inputs = inputs,
                  .outputs = declared.outputs,
                  .runtime = absl::StrCat("AOTInductor ", signature.torch_version, " (",
                                          device_.backend(), ")")},
        .trials = trials,
        .batch_sizes = BatchSizesFor(declared.inputs[0],
                                     std::min(signature.max_batch, options_.runtime.max_batch)),
        .graphs = options_.runtime.graphs};
    const engine::CompiledModel model = {package->library(), package->folder(), declared.outputs,
                                         package};
    return LoadBatchedNetwork(
        device_, plan, [&](int64_t /*batch*/) { return OpenTorchSession(device_, turns_, model); });
  }

 private:
  absl::Status CheckDevice(const formats::TorchPackage& package) const {
    const auto entry = package.metadata().find("AOTI_DEVICE_KEY");
    const std::string compiled_for = entry != package.metadata().end() ? entry->second : "";
    if (compiled_for == device_.backend()) return absl::OkStatus();
    return Invalid("expected a model that is compiled for ", device_.backend(), ", got one for ",
                   Quoted(compiled_for));
  }

  engine::Device& device_;
  const ModelOptions options_;
  engine::RunTurns turns_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<engine::ModelRuntime>> OpenTorchRuntime(
    engine::Device& device, const ModelOptions& options) {
  TD_RETURN_IF_ERROR(engine::LoadLibtorch(options.libtorch));
  return std::make_unique<TorchRuntime>(device, options);
}

}  // namespace tensord::server
