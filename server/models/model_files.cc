#include "tensord/server/models/model_files.h"

#include <filesystem>

#include "tensord/engine/exec/names.h"
#include "tensord/formats/file.h"
#include "tensord/proto/convert.h"

namespace tensord::server {
namespace {

using std::filesystem::path;

std::optional<path> ModelInFolder(const path& folder) {
  for (const char* place : {"model.onnx", "onnx/model.onnx"}) {
    if (std::error_code error; exists(folder / place, error)) return folder / place;
  }
  return std::nullopt;
}

absl::Status CheckModelName(const std::string& name) {
  TD_RETURN_IF_ERROR(engine::CheckName(name));
  return CheckUtf8(name);
}

absl::StatusOr<std::pair<std::string, ModelFile>> FileOfFlag(const std::string& flag) {
  std::error_code error;
  // A path may hold an equals sign too, but a name holds no slash.
  const size_t mark = flag.find_first_of("=/");
  const bool is_named =
      mark != std::string::npos && flag[mark] == '=' && !exists(path(flag), error);
  path file = is_named ? flag.substr(mark + 1) : flag;
  std::string name = file.stem();
  if (is_directory(file, error)) {
    name = (absolute(file, error) / "").lexically_normal().parent_path().filename();
    const std::optional<path> inside = ModelInFolder(file);
    if (!inside) return Invalid("expected an ONNX file, or a folder that holds model.onnx");
    file = *inside;
  }
  if (is_named) name = flag.substr(0, mark);
  TD_RETURN_IF_ERROR(CheckModelName(name));
  return std::pair(name, ModelFile{file});
}

absl::StatusOr<std::map<std::string, ModelFile>> FilesInRepository(const std::string& folder) {
  std::map<std::string, ModelFile> files;
  std::map<std::string, ModelFile> compiled;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error); !error && entry != end(entry);
       entry.increment(error)) {
    const std::optional<path> inside = ModelInFolder(*entry);
    const std::string name = inside ? entry->path().filename() : entry->path().stem();
    if (name.starts_with('.') || !CheckModelName(name).ok()) continue;
    if (inside) {
      files.emplace(name, ModelFile{*inside, true});
    } else if (formats::HasExtension(entry->path(), ".onnx")) {
      files[name] = {entry->path(), true};  // A file overrides a folder of the same name.
    } else if (IsCompiledModel(entry->path())) {
      compiled[name] = {entry->path(), true};
    }
  }
  if (error) return absl::ErrnoToStatus(error.value(), Quoted(folder));
  compiled.merge(files);  // A compiled model overrides an ONNX file of the same name.
  return compiled;
}

}  // namespace

bool IsCompiledModel(const std::string& path) { return formats::HasExtension(path, ".pt2"); }

absl::StatusOr<std::map<std::string, ModelFile>> FindModelFiles(const ModelOptions& options) {
  std::map<std::string, ModelFile> files;
  for (const std::string& flag : options.models) {
    TD_ASSIGN_OR_RETURN(const auto file, InContext("--model " + Quoted(flag), FileOfFlag(flag)));
    if (files.insert(file).second) continue;
    return Invalid("--model: expected one model named ", Quoted(file.first),
                   ", got several; name them as NAME=FILE");
  }
  if (options.repository.empty()) return files;
  TD_ASSIGN_OR_RETURN(auto more, FilesInRepository(options.repository));
  files.merge(more);
  return files;
}

}  // namespace tensord::server
