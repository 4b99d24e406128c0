#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>

#include "tensord/engine/device/upload.h"
#include "tensord/engine/exec/program.h"
#include "tensord/kernels/elements/convert.h"
#include "tensord/server/api/inference/tensors.h"
#include "tensord/server/http/infer_body.h"

namespace tensord::server {
namespace {

// Unlike formats::Json, it keeps doubles, and finds a key among many without a scan.
using ExactJson = nlohmann::json;
using InferInput = inference::ModelInferRequest::InferInputTensor;

constexpr size_t kLongestJson = 128 << 20;

// A request's body, followed by the raw form of the data that it had as JSON.
class BodyMemory final : public engine::ExternalMemory {
 public:
  BodyMemory(std::string body, std::string packed)
      : ExternalMemory(std::ssize(body) + std::ssize(packed)),
        body_(std::move(body)),
        packed_(std::move(packed)) {}

  absl::Status Read(engine::Lane& lane, int64_t offset, int64_t bytes,
                    void* destination) const override {
    return UploadFrom(lane, destination, bytes, [&](int64_t done, std::span<char> part) {
      CopyToHost(offset + done, part);
      return absl::OkStatus();
    });
  }

  bool CopyToHost(int64_t offset, std::span<char> part) const override {
    const size_t from_body =
        offset < std::ssize(body_) ? body_.copy(part.data(), part.size(), offset) : 0;
    if (from_body < part.size()) {
      packed_.copy(part.data() + from_body, part.size() - from_body,
                   offset + from_body - body_.size());
    }
    return true;
  }

 private:
  const std::string body_;
  const std::string packed_;
};

// Null if there is no such member.
const ExactJson& MemberOf(const ExactJson& object, const char* key) {
  static const ExactJson* const none = new ExactJson;
  return object.contains(key) ? object[key] : *none;
}

absl::Status WrongJson(const char* name, const char* expected, const ExactJson& got) {
  return Invalid(name, ": expected ", expected, ", got ",
                 got.is_primitive() && !got.is_string() ? got.dump() : got.type_name());
}

absl::StatusOr<ExactJson> ParseCounted(const Caller& caller, std::string_view text) {
  if (text.size() > kLongestJson) {
    return Invalid("expected at most ", BytesText(kLongestJson),
                   " of JSON; send large tensors as binary data");
  }
  // Estimates the parsed size. Each value follows a comma, or one of '[', '{' and ':', which also
  // imply an allocation.
  int64_t bytes = 2 * std::ssize(text);
  for (const char mark : text)
    bytes += mark == ',' ? 64 : (mark == '[' || mark == '{' || mark == ':' ? 256 : 0);
  TD_RETURN_IF_ERROR(caller.origin.Hold(bytes, "the parsed request"));
  return formats::ParseJson<ExactJson>(text);
}

absl::Status ReadParameters(const ExactJson& holder, Parameters& parameters) {
  const ExactJson& given = MemberOf(holder, "parameters");
  if (!given.is_null() && !given.is_object()) return WrongJson("parameters", "an object", given);
  for (const auto& [name, value] : given.items()) {
    inference::InferParameter& parameter = parameters[name];
    if (value.is_boolean()) {
      parameter.set_bool_param(value.get<bool>());
    } else if (value.is_number_unsigned()) {
      parameter.set_uint64_param(value.get<uint64_t>());
    } else if (value.is_number_integer()) {
      parameter.set_int64_param(value.get<int64_t>());
    } else if (value.is_number()) {
      parameter.set_double_param(value.get<double>());
    } else if (value.is_string()) {
      parameter.set_string_param(value.get<std::string>());
    } else {
      return InContext(Quoted(name),
                       WrongJson("a parameter", "a number, text, true or false", value));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> TextIn(const ExactJson& holder, const char* key) {
  const ExactJson& text = MemberOf(holder, key);
  if (!text.is_string()) return WrongJson(key, "text", text);
  return text.get<std::string>();
}

// JSON cannot hold a file as it is, so an element of BYTES is in base64.
absl::Status PackFile(const ExactJson& value, std::string& packed) {
  std::string file;
  if (!value.is_string() || !absl::Base64Unescape(value.get_ref<const std::string&>(), &file)) {
    return Invalid("data: expected files in base64");
  }
  const auto length = static_cast<uint32_t>(file.size());
  packed.append(reinterpret_cast<const char*>(&length), sizeof(length)).append(file);
  return absl::OkStatus();
}

absl::Status PackNumber(const ExactJson& value, DType dtype, std::string& packed) {
  int64_t storage = 0;
  const kernels::Elements element = {&storage, dtype};
  if (IsFloat(dtype)) {
    if (!value.is_number()) return WrongJson("data", "numbers", value);
    element.Store(0, value.get<double>());
  } else {
    const bool is_integer = value.is_number_integer() &&
                            (!value.is_number_unsigned() || value.get<uint64_t>() <= INT64_MAX);
    const int64_t integer = is_integer ? value.get<int64_t>() : static_cast<int64_t>(value == true);
    element.Store(0, integer);
    if ((!is_integer && !(value.is_boolean() && dtype == DType::kBool)) ||
        IntegerAt(&storage, dtype, 0) != integer) {
      return WrongJson("data", "whole numbers that fit the datatype", value);
    }
  }
  packed.append(reinterpret_cast<const char*>(&storage), BlockBytes(dtype));
  return absl::OkStatus();
}

// The data is one flat list, or else nested exactly as the shape is. `dtype` is nullopt for BYTES.
absl::Status PackData(const ExactJson& data, std::span<const int64_t> shape, bool is_nested,
                      std::optional<DType> dtype, std::string& packed) {
  if (!data.is_array()) return WrongJson("data", "a list", data);
  if (is_nested && (shape.empty() || std::ssize(data) != shape[0])) {
    return Invalid("data: expected one flat list, or lists that are nested as the shape is");
  }
  for (const ExactJson& value : data) {
    if (is_nested && shape.size() > 1) {
      TD_RETURN_IF_ERROR(PackData(value, shape.subspan(1), true, dtype, packed));
    } else {
      TD_RETURN_IF_ERROR(dtype ? PackNumber(value, *dtype, packed) : PackFile(value, packed));
    }
  }
  return absl::OkStatus();
}

class InferReader {
 public:
  InferReader(int64_t json_bytes, int64_t body_bytes)
      : next_binary_(json_bytes), body_bytes_(body_bytes) {}

  absl::Status Read(const ExactJson& json, InferBody& body) {
    inference::ModelInferRequest& request = body.request;
    const ExactJson& inputs = MemberOf(json, "inputs");
    const ExactJson& outputs = MemberOf(json, "outputs");
    if (!inputs.is_array()) return WrongJson("inputs", "a list", inputs);
    if (!outputs.is_null() && !outputs.is_array()) return WrongJson("outputs", "a list", outputs);
    if (inputs.size() + outputs.size() > engine::kMaxOperands) {
      return Invalid("expected at most ", engine::kMaxOperands, " inputs and outputs");
    }
    if (!MemberOf(json, "id").is_null()) {
      TD_ASSIGN_OR_RETURN(*request.mutable_id(), TextIn(json, "id"));
    }
    TD_RETURN_IF_ERROR(ReadParameters(json, *request.mutable_parameters()));
    body.binary_by_default = MemberOf(MemberOf(json, "parameters"), "binary_data_output") == true;
    for (const ExactJson& given : inputs) {
      InferInput& input = *request.add_inputs();
      TD_ASSIGN_OR_RETURN(*input.mutable_name(), InContext("an input", TextIn(given, "name")));
      TD_RETURN_IF_ERROR(
          InContext("the input " + Quoted(input.name()), ReadInput(given, input, request)));
    }
    if (next_binary_ != body_bytes_) {
      return Invalid("expected the body to end with its inputs' binary data, got ",
                     body_bytes_ - next_binary_, " more bytes");
    }
    for (const ExactJson& given : outputs) {
      auto& output = *request.add_outputs();
      TD_ASSIGN_OR_RETURN(*output.mutable_name(), InContext("an output", TextIn(given, "name")));
      TD_RETURN_IF_ERROR(ReadParameters(given, *output.mutable_parameters()));
      const ExactJson& binary = MemberOf(MemberOf(given, "parameters"), "binary_data");
      if (!binary.is_null()) body.binary_outputs[output.name()] = binary == true;
      output.mutable_parameters()->erase("binary_data");
    }
    return absl::OkStatus();
  }

  std::string TakePacked() { return std::move(packed_); }

 private:
  absl::Status ReadInput(const ExactJson& given, InferInput& input,
                         inference::ModelInferRequest& request) {
    TD_ASSIGN_OR_RETURN(*input.mutable_datatype(), TextIn(given, "datatype"));
    const ExactJson& shape = MemberOf(given, "shape");
    if (!shape.is_array() || shape.size() > kMaxRank ||
        !std::ranges::all_of(shape, &ExactJson::is_number_unsigned)) {
      return Invalid("shape: expected a list of at most ", kMaxRank, " lengths");
    }
    for (const ExactJson& length : shape) input.add_shape(length.get<int64_t>());
    TD_RETURN_IF_ERROR(ReadParameters(given, *input.mutable_parameters()));
    const ExactJson& data = MemberOf(given, "data");
    const ExactJson& binary = MemberOf(MemberOf(given, "parameters"), "binary_data_size");
    const bool is_shared = input.parameters().contains("shared_memory_region");
    if (std::ranges::count(std::array{!data.is_null(), !binary.is_null(), is_shared}, true) != 1) {
      return Invalid("expected one of data, binary_data_size and shared_memory_region");
    }
    if (is_shared) return absl::OkStatus();
    if (!binary.is_null()) {
      if (!binary.is_number_unsigned() ||
          binary.get<uint64_t>() > static_cast<uint64_t>(body_bytes_ - next_binary_)) {
        return Invalid("binary_data_size: expected at most the ", body_bytes_ - next_binary_,
                       " bytes that are left of the body");
      }
      const auto bytes = binary.get<int64_t>();
      request.add_raw_input_contents(
          NoteOf(std::exchange(next_binary_, next_binary_ + bytes), bytes));
      return absl::OkStatus();
    }
    std::optional<DType> dtype;
    if (input.datatype() != "BYTES") {
      TD_ASSIGN_OR_RETURN(dtype, ReadDatatype(input.datatype()));
    }
    const int64_t start = std::ssize(packed_);
    const bool is_nested = data.is_array() && !data.empty() && data[0].is_array();
    TD_RETURN_IF_ERROR(PackData(data, Shape(input.shape().begin(), input.shape().end()), is_nested,
                                dtype, packed_));
    request.add_raw_input_contents(NoteOf(body_bytes_ + start, std::ssize(packed_) - start));
    return absl::OkStatus();
  }

  // Makes the note that the gRPC transport leaves in place of raw data. See ParseLeavingData().
  static std::string NoteOf(int64_t offset, int64_t length) {
    v1::Tensor note;
    v1::Tensor::GetReflection()->MutableUnknownFields(&note)->AddFixed64(
        engine::kLeftInMessageField, engine::PackedRange(offset, length));
    return note.SerializeAsString();
  }

  int64_t next_binary_;
  const int64_t body_bytes_;
  std::string packed_;
};

}  // namespace

absl::StatusOr<InferBody> ReadInferBody(const Caller& caller, HttpRequest& request) {
  size_t json_bytes = request.body.size();
  if (const auto header = request.Header("inference-header-content-length");
      header && (!absl::SimpleAtoi(*header, &json_bytes) || json_bytes > request.body.size())) {
    return Invalid("Inference-Header-Content-Length: expected 0 to ", request.body.size(), ", got ",
                   Quoted(*header));
  }
  TD_ASSIGN_OR_RETURN(const ExactJson json,
                      ParseCounted(caller, std::string_view(request.body).substr(0, json_bytes)));
  InferBody body;
  InferReader reader(static_cast<int64_t>(json_bytes), std::ssize(request.body));
  TD_RETURN_IF_ERROR(reader.Read(json, body));
  body.data = std::make_shared<BodyMemory>(std::move(request.body), reader.TakePacked());
  return body;
}

}  // namespace tensord::server
