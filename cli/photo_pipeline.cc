#include "tensord/cli/photo_pipeline.h"

#include "tensord/cli/photo_calls.h"
#include "tensord/cli/photo_files.h"
#include "tensord/cli/progress_bar.h"

namespace tensord::cli {
namespace {

absl::StatusOr<v1::Photo> PhotoInFile(const std::string& path) {
  v1::Photo photo;
  TD_ASSIGN_OR_RETURN(*photo.mutable_file(), ReadPhotoFile(path));
  return photo;
}

}  // namespace

absl::Status DetectInFiles(const Remote& remote, const v1::DetectPhotosRequest& request,
                           const std::vector<std::string>& photos,
                           const std::function<void(size_t, v1::PhotoResult)>& each) {
  TD_ASSIGN_OR_RETURN(const size_t most, CallsToKeepBusy(remote));
  PhotoCalls calls(remote, request, most);
  ProgressBar bar;
  absl::Status failure;
  bool has_answers = false;
  int64_t started = 0;
  for (size_t index = 0; index < photos.size(); ++index) {
    for (; failure.ok() && started < std::ssize(photos) && calls.has_room(); ++started) {
      calls.Start(Quoted(photos[started]), started, PhotoInFile(photos[started]));
    }
    absl::StatusOr<v1::PhotoResult> result = failure.ok() ? calls.FinishOldest() : failure;
    failure = result.status();
    if (!failure.ok() && !has_answers) return failure;
    has_answers |= result.ok() && result->code() == 0;
    each(index,
         result.ok() ? *std::move(result) : FailedPhoto(InContext(Quoted(photos[index]), failure)));
    bar.ShowCount(static_cast<int64_t>(index) + 1, std::ssize(photos), "photos");
  }
  return absl::OkStatus();
}

}  // namespace tensord::cli
