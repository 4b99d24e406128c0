#include "tensord/cli/photo_pipeline.h"

#include <deque>

#include "tensord/cli/photo_files.h"
#include "tensord/cli/progress_bar.h"

namespace tensord::cli {
namespace {

using PhotoAnswer = absl::StatusOr<v1::DetectPhotosResponse>;

v1::PhotoResult FailedPhoto(const absl::Status& error) {
  v1::PhotoResult result;
  result.set_code(static_cast<int32_t>(error.code()));
  result.set_message(std::string(error.message()));
  return result;
}

// The calls that are under way, oldest first.
class PhotoCalls {
 public:
  PhotoCalls(const Remote& remote, const v1::DetectPhotosRequest& request, size_t most)
      : remote_(remote), request_(request), most_(most) {}

  bool has_room() const { return calls_.empty() || (calls_.size() < most_ && bytes_ < kMostBytes); }

  void Start(const std::string& path) {
    Call& call = calls_.emplace_back(Call{path, request_});
    absl::StatusOr<std::string> file = ReadPhotoFile(path);
    call.unreadable = file.status();
    if (!file.ok()) return;
    bytes_ += call.bytes = std::ssize(*file);
    call.request.add_photos()->set_file(*std::move(file));
    call.answer = remote_.client.DetectPhotosAsync(call.request, remote_.options);
  }

  absl::StatusOr<v1::PhotoResult> FinishOldest() {
    Call call = std::move(calls_.front());
    calls_.pop_front();
    bytes_ -= call.bytes;
    if (!call.unreadable.ok()) return FailedPhoto(call.unreadable);
    PhotoAnswer answer = call.answer.get();
    if (absl::IsResourceExhausted(answer.status())) {
      // It may be our other calls that left no room.
      most_ = std::max<size_t>(most_ / 2, 1);
      for (const Call& other : calls_) {
        if (other.answer.valid()) other.answer.wait();
      }
      answer = remote_.client.DetectPhotos(call.request, remote_.options);
    }
    if (!answer.ok() && !absl::IsResourceExhausted(answer.status())) return answer.status();
    const absl::Status status = answer.ok() ? StatusOf(answer->photos(0)) : answer.status();
    return status.ok() ? answer->photos(0) : FailedPhoto(InContext(Quoted(call.path), status));
  }

 private:
  static constexpr int64_t kMostBytes = 128 << 20;

  struct Call {
    std::string path;
    v1::DetectPhotosRequest request;
    int64_t bytes = 0;
    absl::Status unreadable;
    Client::Future<v1::DetectPhotosResponse> answer;
  };

  const Remote& remote_;
  const v1::DetectPhotosRequest& request_;
  size_t most_;
  int64_t bytes_ = 0;
  std::deque<Call> calls_;
};

}  // namespace

absl::Status DetectInFiles(const Remote& remote, const v1::DetectPhotosRequest& request,
                           const std::vector<std::string>& photos,
                           const std::function<void(size_t, v1::PhotoResult)>& each) {
  TD_ASSIGN_OR_RETURN(const v1::ServerInfoResponse server,
                      remote.client.ServerInfo(remote.options));
  // A GPU needs two full batches. On the CPU, more would only wait against their deadlines.
  PhotoCalls calls(remote, request, server.backend() == "cuda" ? 64 : 4);
  ProgressBar bar;
  absl::Status failure;
  bool has_answers = false;
  for (size_t index = 0, started = 0; index < photos.size(); ++index) {
    while (failure.ok() && started < photos.size() && calls.has_room())
      calls.Start(photos[started++]);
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
