#include <zip.h>

#include "tensord/formats/archive.h"
#include "tensord/formats/npy.h"

namespace tensord::formats {
namespace {

class Npz final : public Archive {
 public:
  absl::Status Open(const std::string& path) {
    int code = 0;
    zip_.reset(zip_open(path.c_str(), ZIP_RDONLY, &code));
    if (zip_ == nullptr) {
      zip_error_t error;
      zip_error_init_with_code(&error, code);
      absl::Status status =
          Invalid("expected a whole .npz file, got: ", zip_error_strerror(&error));
      zip_error_fini(&error);
      return status;
    }
    for (int64_t entry = 0; entry < zip_get_num_entries(zip_.get(), 0); ++entry) {
      const char* member = zip_get_name(zip_.get(), entry, 0);
      std::string name = member != nullptr ? member : "";
      if (!name.ends_with(".npy") || name.starts_with("__MACOSX/")) continue;
      name.resize(name.rfind('.'));
      names_.push_back(name);
      entries_.push_back(entry);
    }
    return absl::OkStatus();
  }

  const std::vector<std::string>& names() const override { return names_; }

  // The index may claim any size, so memory is taken only as the data comes.
  absl::StatusOr<HostTensor> Read(size_t index) override {
    const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> member(
        zip_fopen_index(zip_.get(), entries_[index], 0), zip_fclose);
    if (member == nullptr) return Invalid("cannot be read: ", zip_strerror(zip_.get()));
    std::string file;
    std::string chunk(1 << 20, '\0');
    while (const int64_t got = zip_fread(member.get(), chunk.data(), chunk.size())) {
      if (got < 0) return Invalid("the data is damaged: ", zip_file_strerror(member.get()));
      file.append(chunk, 0, got);
    }
    return ParseNpy(std::move(file));
  }

 private:
  std::unique_ptr<zip_t, void (*)(zip_t*)> zip_{nullptr, zip_discard};
  std::vector<std::string> names_;
  std::vector<int64_t> entries_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Archive>> OpenNpz(const std::string& path) {
  auto npz = std::make_unique<Npz>();
  TD_RETURN_IF_ERROR(npz->Open(path));
  return npz;
}

}  // namespace tensord::formats
