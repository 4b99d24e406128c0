#include <charconv>

#include "tensord/core/element.h"
#include "tensord/server/api/inference/tensors.h"
#include "tensord/server/http/infer_body.h"

namespace tensord::server {
namespace {

// JSON has no NaN or infinities, so those become null.
void AppendElement(const std::string& raw, DType dtype, int64_t index, std::string& text) {
  const double number = NumberAt(raw.data(), dtype, index);
  std::array<char, 32> digits = {};
  if (dtype == DType::kBool) {
    text += number != 0 ? "true" : "false";
  } else if (!IsFloat(dtype)) {
    absl::StrAppend(&text, IntegerAt(raw.data(), dtype, index));
  } else if (!std::isfinite(number)) {
    text += "null";
  } else if (dtype == DType::kF64) {
    text.append(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr);
  } else {
    text.append(digits.data(),
                std::to_chars(digits.begin(), digits.end(), static_cast<float>(number)).ptr);
  }
}

// The numbers are written straight to the text, since a tree of them would take far more memory.
absl::Status AppendData(const Caller& caller, const std::string& datatype, const std::string& raw,
                        std::string& text) {
  constexpr int64_t kBytesPerElement = 48;
  if (datatype == "BYTES") {
    TD_RETURN_IF_ERROR(caller.origin.Hold(kBytesPerElement * std::ssize(raw), "the answer"));
    formats::Json strings = formats::Json::array();
    for (size_t at = 0; at < raw.size();) {
      uint32_t length = 0;
      at += raw.copy(reinterpret_cast<char*>(&length), sizeof(length), at);
      strings.push_back(raw.substr(std::exchange(at, at + length), length));
    }
    text += formats::JsonText(strings);
    return absl::OkStatus();
  }
  TD_ASSIGN_OR_RETURN(const DType dtype, ReadDatatype(datatype));
  const int64_t count = std::ssize(raw) / BlockBytes(dtype);
  TD_RETURN_IF_ERROR(caller.origin.Hold(kBytesPerElement * count, "the answer"));
  text += '[';
  for (int64_t i = 0; i < count; ++i) {
    if (i > 0) text += ',';
    if (i % (1 << 20) == 0) TD_RETURN_IF_ERROR(engine::Check(caller.interrupt));
    AppendElement(raw, dtype, i, text);
  }
  text += ']';
  return absl::OkStatus();
}

// The object's JSON without its closing brace, so that more members can be appended.
std::string OpenObject(const formats::Json& object) {
  std::string text = formats::JsonText(object);
  text.pop_back();
  return text;
}

}  // namespace

absl::StatusOr<HttpResponse> WriteInferBody(const Caller& caller, const InferBody& asked,
                                            const inference::ModelInferResponse& response) {
  formats::Json head = {{"model_name", response.model_name()},
                        {"model_version", response.model_version()}};
  if (!response.id().empty()) head["id"] = response.id();
  for (const auto& [name, value] : response.parameters()) head["parameters"][name] = TextOf(value);
  HttpResponse answer = {.body = OpenObject(head) + ",\"outputs\":["};
  std::vector<const std::string*> binary;
  for (int i = 0; i < response.outputs_size(); ++i) {
    const auto& output = response.outputs(i);
    const std::string& raw = response.raw_output_contents(i);
    const auto chosen = asked.binary_outputs.find(output.name());
    const bool is_shared = !output.parameters().empty();
    const bool is_binary =
        !is_shared &&
        (chosen != asked.binary_outputs.end() ? chosen->second : asked.binary_by_default);
    formats::Json entry = {
        {"name", output.name()}, {"datatype", output.datatype()}, {"shape", output.shape()}};
    // Triton's C++ client takes any parameters as a sign of binary data, so only binary outputs get
    // parameters.
    if (is_binary) {
      TD_RETURN_IF_ERROR(caller.origin.Hold(2 * std::ssize(raw), "the answer"));
      entry["parameters"] = {{"binary_data_size", raw.size()}};
      binary.push_back(&raw);
    }
    absl::StrAppend(&answer.body, i > 0 ? "," : "", OpenObject(entry));
    if (!is_shared && !is_binary) {
      answer.body += ",\"data\":";
      TD_RETURN_IF_ERROR(AppendData(caller, output.datatype(), raw, answer.body));
    }
    answer.body += '}';
  }
  answer.body += "]}";
  if (binary.empty()) return answer;
  answer.content_type = "application/octet-stream";
  answer.headers.emplace_back("Inference-Header-Content-Length", absl::StrCat(answer.body.size()));
  for (const std::string* raw : binary) answer.body += *raw;
  return answer;
}

}  // namespace tensord::server
