#include "tensord/formats/torch_package.h"

#include "tensord/formats/file.h"
#include "tensord/formats/json.h"
#include "tensord/formats/zip_file.h"

namespace tensord::formats {

absl::StatusOr<std::shared_ptr<const TorchPackage>> TorchPackage::Unpack(const std::string& path) {
  TD_ASSIGN_OR_RETURN(const ZipFile zip, ZipFile::Open(path, ".pt2"));
  std::error_code error;
  std::string folder = std::filesystem::temp_directory_path(error) / "tensord-model-XXXXXX";
  if (error || mkdtemp(folder.data()) == nullptr) {
    return absl::ErrnoToStatus(error ? error.value() : errno,
                               "cannot unpack it; set TMPDIR to a folder that can be written");
  }
  auto package = std::make_shared<TorchPackage>();
  package->folder_ = folder;
  for (int64_t entry = 0; entry < zip.size(); ++entry) {
    const std::filesystem::path member = zip.NameOf(entry);
    if (member.parent_path().parent_path().filename() != "aotinductor") continue;
    TD_ASSIGN_OR_RETURN(const std::string bytes, zip.Read(entry));
    TD_RETURN_IF_ERROR(package->Add(member.filename(), bytes));
  }
  if (package->library_.empty()) {
    return Invalid(
        "expected a compiled model, got a .pt2 file without one; make it with "
        "tensord.compiled.save");
  }
  return package;
}

TorchPackage::~TorchPackage() {
  std::error_code ignored;
  if (!folder_.empty()) remove_all(folder_, ignored);
}

absl::Status TorchPackage::Add(const std::string& name, const std::string& bytes) {
  if (name.ends_with("wrapper_metadata.json")) {
    const Json entries = Json::parse(bytes, nullptr, false);
    for (const auto& [key, value] : entries.items()) {
      if (value.is_string()) metadata_[key] = value.get<std::string>();
    }
    return absl::OkStatus();
  }
  if (name.ends_with(".so")) {
    if (!library_.empty()) return Invalid("expected a package of one model, got several");
    library_ = folder_ / name;
  } else if (!name.ends_with(".cubin")) {
    return absl::OkStatus();
  }
  return WriteFile(folder_ / name, {bytes});
}

}  // namespace tensord::formats
