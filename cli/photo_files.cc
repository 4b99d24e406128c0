#include "tensord/cli/photo_files.h"

#include <filesystem>
#include <set>

#include <absl/strings/numbers.h>

#include "tensord/cli/command.h"
#include "tensord/cli/video.h"
#include "tensord/formats/file.h"
#include "tensord/formats/photo.h"

namespace tensord::cli {
namespace {

using std::filesystem::path;

bool NamesOtherImage(const std::string& name) {
  return std::ranges::any_of(
      std::array{".avif", ".bmp", ".dng", ".gif", ".heic", ".heif", ".tif", ".tiff"},
      [&](const char* extension) { return formats::HasExtension(name, extension); });
}

absl::Status AddFolder(const std::string& folder, std::vector<std::string>& photos) {
  std::set<std::string> found;
  int others = 0;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error); !error && entry != end(entry);
       entry.increment(error)) {
    if (std::error_code unknown;
        entry->path().filename().string().starts_with('.') || entry->is_directory(unknown)) {
      continue;
    }
    if (formats::NamesPhoto(entry->path())) found.insert(entry->path());
    if (NamesOtherImage(entry->path())) ++others;
  }
  if (error) return absl::ErrnoToStatus(error.value(), Quoted(folder));
  if (others > 0) {
    Warn(absl::StrCat(Quoted(folder), ": ", others,
                      " of its images are left out, since they are not JPEG, PNG or WebP"));
  }
  if (found.empty()) {
    return Invalid(Quoted(folder), ": expected JPEG, PNG or WebP photos directly in it, got none");
  }
  photos.insert(photos.end(), found.begin(), found.end());
  return absl::OkStatus();
}

}  // namespace

bool NamesPhotos(const std::string& word) {
  std::error_code error;
  return formats::NamesPhoto(word) || NamesVideo(word) || is_directory(path(word), error);
}

absl::StatusOr<std::vector<std::string>> ListPhotos(const std::vector<std::string>& words) {
  std::vector<std::string> photos;
  for (const std::string& word : words) {
    if (std::error_code error; is_directory(path(word), error)) {
      TD_RETURN_IF_ERROR(AddFolder(word, photos));
    } else {
      photos.push_back(word);
    }
  }
  return photos;
}

absl::StatusOr<std::string> ReadPhotoFile(const std::string& file) {
  std::error_code error;
  const auto bytes = static_cast<int64_t>(file_size(path(file), error));
  if (!error) TD_RETURN_IF_ERROR(InContext(Quoted(file), formats::CheckPhotoBytes(bytes)));
  return formats::ReadFile(file);
}

absl::StatusOr<std::vector<std::string>> DrawingPaths(const std::vector<std::string>& photos,
                                                      const std::string& output) {
  std::error_code error;
  const bool is_file = formats::NamesPhoto(output) && !is_directory(path(output), error);
  if (is_file && (photos.size() != 1 || !formats::HasExtension(output, ".png"))) {
    return Invalid("-o: expected a folder, or for one photo a path that ends in .png, got ",
                   Quoted(output));
  }
  std::multiset<path> stems;
  std::set<path> taken;
  for (const path photo : photos) {
    stems.insert(photo.stem());
    taken.insert(weakly_canonical(photo, error));
  }
  std::vector<std::string> drawings;
  for (const path photo : photos) {
    const path name = stems.count(photo.stem()) > 1 ? photo.filename() : photo.stem();
    const path drawing = is_file ? path(output) : path(output) / (name.string() + ".png");
    if (!taken.insert(weakly_canonical(drawing, error)).second) {
      return Invalid("-o: the drawing ", Quoted(drawing.string()),
                     " would replace a photo or another drawing");
    }
    drawings.push_back(drawing);
  }
  if (is_file || std::filesystem::create_directories(output, error) || !error) return drawings;
  return absl::ErrnoToStatus(error.value(), Quoted(output));
}

std::vector<int64_t> IdsInNames(const std::vector<std::string>& photos) {
  std::vector<int64_t> ids;
  for (const path photo : photos) {
    if (!absl::SimpleAtoi(photo.stem().string(), &ids.emplace_back())) return {};
  }
  if (std::set(ids.begin(), ids.end()).size() < ids.size()) ids.clear();
  return ids;
}

}  // namespace tensord::cli
