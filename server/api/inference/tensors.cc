#include "tensord/server/api/inference/tensors.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "tensord/engine/exec/program.h"
#include "tensord/proto/convert.h"

namespace tensord::server {
namespace {

using Input = inference::ModelInferRequest::InferInputTensor;

// In the order of DType.
constexpr std::array<const char*, 11> kDatatypes = {
    "BOOL", "UINT8", "INT8", "UINT16", "INT16", "INT32", "INT64", "FP16", "BF16", "FP32", "FP64"};

template <typename T, typename Values>
absl::StatusOr<std::string> Pack(const Values& values) {
  std::string bytes;
  bytes.reserve(values.size() * sizeof(T));
  for (const auto value : values) {
    const auto narrow = static_cast<T>(value);
    if (sizeof(T) < sizeof(value) && narrow != value) {
      return Invalid("contents: expected values that fit the datatype, got ", value);
    }
    bytes.append(reinterpret_cast<const char*>(&narrow), sizeof(T));
  }
  return bytes;
}

absl::StatusOr<std::string> PackContents(const inference::InferTensorContents& contents,
                                         DType dtype) {
  switch (dtype) {
    case DType::kBool:
      return Pack<bool>(contents.bool_contents());
    case DType::kU8:
      return Pack<uint8_t>(contents.uint_contents());
    case DType::kU16:
      return Pack<uint16_t>(contents.uint_contents());
    case DType::kI8:
      return Pack<int8_t>(contents.int_contents());
    case DType::kI16:
      return Pack<int16_t>(contents.int_contents());
    case DType::kI32:
      return Pack<int32_t>(contents.int_contents());
    case DType::kI64:
      return Pack<int64_t>(contents.int64_contents());
    case DType::kF32:
      return Pack<float>(contents.fp32_contents());
    case DType::kF64:
      return Pack<double>(contents.fp64_contents());
    default:
      return Invalid("expected ", DatatypeOf(dtype), " data in raw_input_contents, got none");
  }
}

absl::Status ReadShared(const Input& input, DType dtype, const v1::Window& window,
                        v1::SharedTensor& shared) {
  if (input.has_contents()) return Invalid("expected shared memory or contents, got both");
  shared.set_region(window.region());
  shared.set_offset(window.offset());
  shared.set_dtype(static_cast<v1::DType>(dtype));
  *shared.mutable_shape() = input.shape();
  TD_ASSIGN_OR_RETURN(const TensorSpec spec, SpecFromProto(shared));
  if (window.length() == spec.bytes()) return absl::OkStatus();
  return Invalid("shared_memory_byte_size: expected ", spec.bytes(), " for ", spec.ToString(),
                 ", got ", window.length());
}

// `raw` counts the inputs that took raw data.
absl::Status ReadInput(const inference::ModelInferRequest& request, const Input& input, int& raw,
                       v1::Operand& operand) {
  TD_ASSIGN_OR_RETURN(const DType dtype, ReadDatatype(input.datatype()));
  TD_ASSIGN_OR_RETURN(const std::optional<v1::Window> window, WindowOf(input.parameters()));
  if (window) return ReadShared(input, dtype, *window, *operand.mutable_shared());
  v1::Tensor& tensor = *operand.mutable_tensor();
  tensor.set_dtype(static_cast<v1::DType>(dtype));
  *tensor.mutable_shape() = input.shape();
  if (request.raw_input_contents().empty()) {
    TD_ASSIGN_OR_RETURN(*tensor.mutable_data(), PackContents(input.contents(), dtype));
    return absl::OkStatus();
  }
  if (input.contents().ByteSizeLong() > 0) {
    return Invalid("expected raw_input_contents or contents, got both");
  }
  if (raw < request.raw_input_contents_size() &&
      !tensor.MergeFromString(request.raw_input_contents(raw))) {
    return absl::InternalError("the raw data was not left in the message");
  }
  ++raw;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<DType> ReadDatatype(const std::string& name) {
  const auto* found = std::find(kDatatypes.begin(), kDatatypes.end(), name);
  if (found != kDatatypes.end()) return static_cast<DType>(found - kDatatypes.begin() + 1);
  return Invalid("datatype: expected one of ", absl::StrJoin(kDatatypes, ", "), ", got ",
                 Quoted(name));
}

const char* DatatypeOf(DType dtype) {
  return kDatatypes[static_cast<int>(IsPacked(dtype) ? DType::kU8 : dtype) - 1];
}

Shape WireShape(const TensorSpec& spec) {
  Shape shape = spec.shape();
  if (IsPacked(spec.dtype())) shape.back() = BytesOf(spec.dtype(), shape.back());
  return shape;
}

std::string TextOf(const inference::InferParameter& parameter) {
  if (parameter.has_bool_param()) return parameter.bool_param() ? "true" : "false";
  if (parameter.has_int64_param()) return absl::StrCat(parameter.int64_param());
  if (parameter.has_uint64_param()) return absl::StrCat(parameter.uint64_param());
  if (parameter.has_double_param()) return absl::StrFormat("%.17g", parameter.double_param());
  return parameter.string_param();
}

absl::StatusOr<std::optional<v1::Window>> WindowOf(const Parameters& parameters) {
  // KServe's client sends these over gRPC too, though they only lay out an HTTP body.
  const auto is_for_http = [](const auto& named) {
    return named.first == "binary_data_size" || named.first == "binary_data";
  };
  if (std::all_of(parameters.begin(), parameters.end(), is_for_http)) return std::nullopt;
  v1::Window window;
  for (const auto& named : parameters) {
    if (is_for_http(named)) continue;
    const auto& [name, parameter] = named;
    const std::string text = TextOf(parameter);
    int64_t bytes = 0;
    if (name == "shared_memory_region") {
      window.set_region(text);
    } else if (name != "shared_memory_offset" && name != "shared_memory_byte_size") {
      return Invalid("parameters: expected only those of shared memory, got ", Quoted(name));
    } else if (!absl::SimpleAtoi(text, &bytes)) {
      return Invalid(name, ": expected an integer, got ", Quoted(text));
    } else if (name == "shared_memory_offset") {
      window.set_offset(bytes);
    } else {
      window.set_length(bytes);
    }
  }
  for (const char* needed : {"shared_memory_region", "shared_memory_byte_size"}) {
    if (!parameters.contains(needed)) return Invalid("parameters: expected ", needed, ", got none");
  }
  return window;
}

absl::StatusOr<google::protobuf::Map<std::string, v1::Operand>> ReadInputs(
    const inference::ModelInferRequest& request) {
  google::protobuf::Map<std::string, v1::Operand> operands;
  int raw = 0;
  for (const Input& input : request.inputs()) {
    const absl::Status status = operands.contains(input.name())
                                    ? Invalid("expected it once, got it twice")
                                    : ReadInput(request, input, raw, operands[input.name()]);
    if (!status.ok()) return InContext(absl::StrCat("the input ", Quoted(input.name())), status);
  }
  if (raw == request.raw_input_contents_size()) return operands;
  return Invalid("raw_input_contents: expected ", raw,
                 ", one for each input that is not shared, got ",
                 request.raw_input_contents_size());
}

}  // namespace tensord::server
