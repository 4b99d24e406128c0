#include "tensord/cli/photo_calls.h"

namespace tensord::cli {

absl::StatusOr<size_t> CallsToKeepBusy(const Remote& remote) {
  TD_ASSIGN_OR_RETURN(const v1::ServerInfoResponse server,
                      remote.client.ServerInfo(remote.options));
  // A GPU needs two full batches to stay busy. On the CPU, more calls would only use up their
  // deadlines in the queue.
  return server.backend() == "cuda" ? 64 : 4;
}

v1::PhotoResult FailedPhoto(const absl::Status& error) {
  v1::PhotoResult result;
  result.set_code(static_cast<int32_t>(error.code()));
  result.set_message(std::string(error.message()));
  return result;
}

PhotoCalls::PhotoCalls(const Remote& remote, const v1::DetectPhotosRequest& request, size_t most)
    : remote_(remote), request_(request), most_(most) {
  if (request.has_tracking() && request.tracking().frames(0).has_frame()) {
    first_frame_ = request.tracking().frames(0).frame();
  }
}

bool PhotoCalls::has_room() const {
  constexpr int64_t kMostBytes = 128 << 20;
  const bool can_number = first_frame_ || !request_.has_tracking();
  return calls_.empty() || (can_number && calls_.size() < most_ && bytes_ < kMostBytes);
}

bool PhotoCalls::has_answer() const {
  return !calls_.empty() &&
         (!calls_.front().answer.valid() ||
          calls_.front().answer.wait_for(std::chrono::seconds(0)) == std::future_status::ready);
}

void PhotoCalls::Start(std::string name, int64_t position, absl::StatusOr<v1::Photo> photo) {
  Call& call = calls_.emplace_back(Call{std::move(name), position, request_, 0, photo.status()});
  if (!photo.ok()) return;
  bytes_ += call.bytes = static_cast<int64_t>(photo->ByteSizeLong());
  *call.request.add_photos() = *std::move(photo);
  if (first_frame_) {
    v1::CameraFrame& frame = *call.request.mutable_tracking()->mutable_frames(0);
    frame.set_frame(*first_frame_ + position);
    if (last_sent_frame_ && calls_.size() > 1) frame.set_previous_frame(*last_sent_frame_);
    last_sent_frame_ = frame.frame();
  }
  call.answer = remote_.client.DetectPhotosAsync(call.request, remote_.options);
}

absl::StatusOr<v1::PhotoResult> PhotoCalls::FinishOldest() {
  Call call = std::move(calls_.front());
  calls_.pop_front();
  bytes_ -= call.bytes;
  if (!call.unreadable.ok()) return FailedPhoto(call.unreadable);
  absl::StatusOr<v1::DetectPhotosResponse> answer = AnswerOf(call);
  if (!answer.ok() && !absl::IsResourceExhausted(answer.status())) return answer.status();
  const absl::Status status = answer.ok() ? StatusOf(answer->photos(0)) : answer.status();
  if (!status.ok()) return FailedPhoto(InContext(call.name, status));
  if (const v1::Detections& found = answer->photos(0).detections(); found.has_frame()) {
    first_frame_ = found.frame().number() - call.position;
  }
  return std::move(*answer->mutable_photos(0));
}

absl::StatusOr<v1::DetectPhotosResponse> PhotoCalls::AnswerOf(Call& call) {
  absl::StatusOr<v1::DetectPhotosResponse> answer = call.answer.get();
  if (absl::IsResourceExhausted(answer.status())) {
    // Our other calls may have used up the server's room, so let them finish and send fewer.
    most_ = std::max<size_t>(most_ / 2, 1);
    for (const Call& other : calls_) {
      if (other.answer.valid()) other.answer.wait();
    }
  } else if (!answer.ok() || !absl::IsAborted(StatusOf(answer->photos(0)))) {
    return answer;
  }
  // All the earlier frames have been answered, so the retry need not wait for any.
  if (call.request.has_tracking()) {
    call.request.mutable_tracking()->mutable_frames(0)->clear_previous_frame();
  }
  return remote_.client.DetectPhotos(call.request, remote_.options);
}

}  // namespace tensord::cli
