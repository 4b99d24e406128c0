// Videos and cameras' streams, through the programs ffmpeg and ffprobe.
#pragma once

#include <condition_variable>
#include <optional>
#include <thread>

#include "tensord/cli/child_process.h"
#include "tensord/core/mutex.h"
#include "tensord/formats/picture.h"

namespace tensord::cli {

// Whether a word is a URL, or has the extension of a video file.
bool NamesVideo(const std::string& word);
// A URL without its user, password and query, which may be secret.
std::string ShownName(const std::string& source);

struct VideoFrame {
  int64_t number = 0;  // From 1.
  formats::Picture picture;
};

class VideoReader {
 public:
  // A live reader keeps up with its source, and skips the frames that were not asked for in time.
  // It plays a file at that file's own speed.
  static absl::StatusOr<std::unique_ptr<VideoReader>> Open(const std::string& source, bool live);
  ~VideoReader();

  // Returns nullopt after the last frame.
  absl::StatusOr<std::optional<VideoFrame>> Next();

 private:
  VideoReader(std::string name, std::unique_ptr<ChildProcess> ffmpeg)
      : name_(std::move(name)), ffmpeg_(std::move(ffmpeg)) {}

  std::optional<VideoFrame> Read();
  void KeepUp();
  std::optional<VideoFrame> TakeNewest();

  const std::string name_;
  const std::unique_ptr<ChildProcess> ffmpeg_;
  int64_t frames_ = 0;

  Mutex mutex_;
  std::condition_variable changed_;
  std::optional<VideoFrame> newest_ ABSL_GUARDED_BY(mutex_);
  bool has_ended_ ABSL_GUARDED_BY(mutex_) = false;
  std::jthread keeper_;
};

struct VideoFacts {
  // A value that the source does not report keeps its default.
  static absl::StatusOr<VideoFacts> Of(const std::string& source);

  double frames_per_second = 25;
  int64_t frames = 0;  // An estimate.
};

class VideoWriter {
 public:
  // The path's extension chooses the format.
  static absl::StatusOr<VideoWriter> Open(const std::string& path, double frames_per_second);

  absl::Status Add(const formats::Picture& picture);
  absl::Status Finish();

 private:
  VideoWriter(std::string path, std::unique_ptr<ChildProcess> ffmpeg)
      : path_(std::move(path)), ffmpeg_(std::move(ffmpeg)) {}

  absl::Status Failure() const;

  std::string path_;
  std::unique_ptr<ChildProcess> ffmpeg_;
};

}  // namespace tensord::cli
