#include "tensord/formats/yaml.h"

#include <yaml-cpp/yaml.h>

#include "tensord/proto/convert.h"

namespace tensord::formats {
namespace {

// Aliases can make a small file hold many nodes, so only `budget` are read.
Json JsonOfYaml(const YAML::Node& node, int depth, int64_t& budget) {
  if (--budget < 0) throw YAML::Exception(node.Mark(), "too many entries");
  if (node.IsScalar()) return node.Scalar();
  Json json = node.IsSequence() ? Json::array() : Json();
  for (auto entry = node.begin(); depth > 0 && entry != node.end(); ++entry) {
    if (node.IsSequence()) {
      json.push_back(JsonOfYaml(*entry, depth - 1, budget));
    } else if (json.contains(entry->first.Scalar())) {
      throw YAML::Exception(entry->first.Mark(), "a key is there twice");
    } else {
      json[entry->first.Scalar()] = JsonOfYaml(entry->second, depth - 1, budget);
    }
  }
  return json;
}

}  // namespace

absl::StatusOr<Json> ParseYaml(const std::string& text) {
  int64_t budget = 1 << 20;
  try {
    return JsonOfYaml(YAML::Load(text), 3, budget);
  } catch (const YAML::Exception& error) {
    return Invalid("line ", error.mark.line + 1,
                   ": expected YAML, got an error: ", IsUtf8(error.msg) ? error.msg : "");
  }
}

// The literal is valid YAML once its strings are in double quotes and its tuples are in brackets.
absl::StatusOr<Json> ParsePythonLiteral(const std::string& text) {
  std::string yaml;
  char quote = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (quote == 0 && (letter == '(' || letter == ')')) {
      yaml += letter == '(' ? '[' : ']';
    } else if (quote == 0 ? letter == '\'' || letter == '"' : letter == quote) {
      quote = quote == 0 ? letter : '\0';
      yaml += '"';
    } else if (letter == '\\') {
      yaml += text[++i] == '\'' ? "'" : text.substr(i - 1, 2);
    } else {
      yaml += letter == '"' ? "\\\"" : std::string(1, letter);
    }
  }
  return ParseYaml(yaml);
}

}  // namespace tensord::formats
