#include "tensord/formats/archive.h"
#include "tensord/formats/npy.h"
#include "tensord/formats/zip_file.h"

namespace tensord::formats {
namespace {

class Npz final : public Archive {
 public:
  explicit Npz(ZipFile zip) : zip_(std::move(zip)) {
    for (int64_t entry = 0; entry < zip_.size(); ++entry) {
      std::string name = zip_.NameOf(entry);
      if (!name.ends_with(".npy") || name.starts_with("__MACOSX/")) continue;
      name.resize(name.rfind('.'));
      names_.push_back(name);
      entries_.push_back(entry);
    }
  }

  const std::vector<std::string>& names() const override { return names_; }

  absl::StatusOr<HostTensor> Read(size_t index) override {
    TD_ASSIGN_OR_RETURN(std::string file, zip_.Read(entries_[index]));
    return ParseNpy(std::move(file));
  }

 private:
  const ZipFile zip_;
  std::vector<std::string> names_;
  std::vector<int64_t> entries_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Archive>> OpenNpz(const std::string& path) {
  TD_ASSIGN_OR_RETURN(ZipFile zip, ZipFile::Open(path, ".npz"));
  return std::make_unique<Npz>(std::move(zip));
}

}  // namespace tensord::formats
