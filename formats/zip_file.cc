#include "tensord/formats/zip_file.h"

#include <zip.h>

namespace tensord::formats {

absl::StatusOr<ZipFile> ZipFile::Open(const std::string& path, const char* kind) {
  int code = 0;
  ZipFile file;
  file.zip_.reset(zip_open(path.c_str(), ZIP_RDONLY, &code), zip_discard);
  if (file.zip_ != nullptr) return file;
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  absl::Status status =
      Invalid("expected a whole ", kind, " file, got: ", zip_error_strerror(&error));
  zip_error_fini(&error);
  return status;
}

int64_t ZipFile::size() const { return zip_get_num_entries(zip_.get(), 0); }

std::string ZipFile::NameOf(int64_t entry) const {
  const char* name = zip_get_name(zip_.get(), entry, 0);
  return name != nullptr ? name : "";
}

// The index may claim any size, so memory is taken only as the data comes.
absl::StatusOr<std::string> ZipFile::Read(int64_t entry) const {
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> member(
      zip_fopen_index(zip_.get(), entry, 0), zip_fclose);
  if (member == nullptr) return Invalid("cannot be read: ", zip_strerror(zip_.get()));
  std::string bytes;
  std::string chunk(1 << 20, '\0');
  while (const int64_t got = zip_fread(member.get(), chunk.data(), chunk.size())) {
    if (got < 0) return Invalid("the data is damaged: ", zip_file_strerror(member.get()));
    bytes.append(chunk, 0, got);
  }
  return bytes;
}

}  // namespace tensord::formats
