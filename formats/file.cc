#include "tensord/formats/file.h"

#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <fstream>

#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

namespace tensord::formats {

absl::StatusOr<std::string> ReadFile(const std::string& path) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  if (error) return absl::ErrnoToStatus(error.value(), Quoted(path));
  std::string bytes(size, '\0');
  if (!std::ifstream(path, std::ios::binary)
           .read(bytes.data(), static_cast<std::streamsize>(size))) {
    return absl::ErrnoToStatus(errno, Quoted(path));
  }
  return bytes;
}

std::string PlainText(const std::string& file) {
  return absl::StrReplaceAll(absl::StripPrefix(file, "\xEF\xBB\xBF"),
                             {{"\r\n", "\n"}, {"\r", "\n"}});
}

absl::Status WriteFile(const std::string& path, const std::vector<std::string_view>& parts) {
  const std::string partial = absl::StrCat(path, ".partial-", getpid());
  std::ofstream file(partial, std::ios::binary);
  for (const std::string_view part : parts) file << part;
  file.close();
  if (file && std::rename(partial.c_str(), path.c_str()) == 0) return absl::OkStatus();
  const int error = errno;
  std::remove(partial.c_str());
  return absl::ErrnoToStatus(error, Quoted(path));
}

bool HasExtension(const std::string& path, const char* extension) {
  return absl::EndsWithIgnoreCase(path, extension);
}

}  // namespace tensord::formats
