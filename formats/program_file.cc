#include "tensord/formats/program_file.h"

#include <filesystem>

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include "tensord/formats/file.h"
#include "tensord/formats/tensor_file.h"
#include "tensord/proto/convert.h"

namespace tensord::formats {
namespace {

namespace fs = std::filesystem;

struct FirstError final : google::protobuf::io::ErrorCollector {
  void AddError(int line, int column, const std::string& message) override {
    status.Update(Invalid("line ", line + 1, ", column ", column + 1, ": ", message));
  }

  absl::Status status;
};

absl::Status ReadConstant(const fs::path& folder, const ReadOptions& options,
                          v1::Constant& constant) {
  const fs::path relative = fs::path(constant.file()).lexically_normal();
  if (relative.is_absolute() || *relative.begin() == "..") {
    return Invalid("file: expected a path within the program's folder, got ",
                   Quoted(constant.file()));
  }
  if (constant.has_tensor()) return Invalid("expected a file or a tensor, got both");
  TD_ASSIGN_OR_RETURN(HostTensor tensor,
                      ReadTensorFile(folder / relative,
                                     {.dtype = KnownType(constant.dtype()), .reading = options}));
  *constant.mutable_tensor() = ToProto(std::move(tensor));
  constant.clear_file();
  constant.clear_dtype();
  return absl::OkStatus();
}

absl::Status Parse(const std::string& file, const fs::path& folder, const ReadOptions& options,
                   v1::Program& program) {
  const std::string text = PlainText(file);
  if (!IsUtf8(text) || text.find('\0') != std::string::npos) {
    return Invalid("expected UTF-8 text; save the file as UTF-8");
  }
  FirstError error;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  if (!parser.ParseFromString(text, &program)) return error.status;
  for (v1::Constant& constant : *program.mutable_constants()) {
    if (constant.file().empty()) continue;
    TD_RETURN_IF_ERROR(InContext(absl::StrCat("the constant ", Quoted(constant.name())),
                                 ReadConstant(folder, options, constant)));
  }
  return absl::OkStatus();
}

}  // namespace

bool NamesProgramFile(const std::string& path) {
  return HasExtension(path, ".txtpb") || HasExtension(path, ".textproto") ||
         HasExtension(path, ".pbtxt");
}

absl::StatusOr<v1::Program> ReadProgramFile(const std::string& path, const ReadOptions& options) {
  TD_ASSIGN_OR_RETURN(const std::string file, ReadFile(path));
  v1::Program program;
  TD_RETURN_IF_ERROR(
      InContext(Quoted(path), Parse(file, fs::path(path).parent_path(), options, program)));
  return program;
}

absl::StatusOr<std::map<std::string, v1::Program>> ReadProgramFolder(const std::string& folder,
                                                                     const ReadOptions& options) {
  std::map<std::string, v1::Program> programs;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != end(entry);
       entry.increment(error)) {
    const std::string name = entry->path().stem();
    if (name.starts_with('.') || !NamesProgramFile(entry->path())) continue;
    TD_RETURN_IF_ERROR(InContext(Quoted(folder), CheckUtf8(name)));
    if (programs.contains(name)) {
      return Invalid(Quoted(folder), ": expected one file for ", Quoted(name), ", got several");
    }
    TD_ASSIGN_OR_RETURN(programs[name], ReadProgramFile(entry->path(), options));
  }
  if (error) return absl::ErrnoToStatus(error.value(), Quoted(folder));
  return programs;
}

}  // namespace tensord::formats
