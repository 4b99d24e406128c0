#pragma once

#include <deque>

#include "tensord/cli/command.h"

namespace tensord::cli {

// How many photos to have under way at this server.
absl::StatusOr<size_t> CallsToKeepBusy(const Remote& remote);

v1::PhotoResult FailedPhoto(const absl::Status& error);

// Sends each photo in a call of its own, and gives the results in order. If the request names a
// camera, the photos are tracked in that order too.
class PhotoCalls {
 public:
  // `request` lacks only the photo.
  PhotoCalls(const Remote& remote, const v1::DetectPhotosRequest& request, size_t most);

  bool has_room() const;
  bool has_answer() const;

  // `position` counts the camera's frames from 0, and may skip some. The message of a photo that
  // fails starts with its `name`.
  void Start(std::string name, int64_t position, absl::StatusOr<v1::Photo> photo);
  // Returns the oldest call's result. A photo's own error is in the result, and any other error
  // fails this method.
  absl::StatusOr<v1::PhotoResult> FinishOldest();

 private:
  struct Call {
    std::string name;
    int64_t position = 0;
    v1::DetectPhotosRequest request;
    int64_t bytes = 0;
    absl::Status unreadable;
    Client::Future<v1::DetectPhotosResponse> answer;
  };

  absl::StatusOr<v1::DetectPhotosResponse> AnswerOf(Call& call);

  const Remote& remote_;
  const v1::DetectPhotosRequest& request_;
  size_t most_;
  int64_t bytes_ = 0;
  std::deque<Call> calls_;
  // The camera's frame number for position 0. If the request has none, the first answer gives it.
  std::optional<int64_t> first_frame_;
  std::optional<int64_t> last_sent_frame_;
};

}  // namespace tensord::cli
