#include "tensord/cli/video_detection.h"

#include <filesystem>
#include <set>

#include "tensord/cli/draw.h"
#include "tensord/cli/mot_file.h"
#include "tensord/cli/photo_calls.h"
#include "tensord/cli/progress_bar.h"
#include "tensord/cli/video.h"
#include "tensord/formats/photo_report.h"

namespace tensord::cli {
namespace {

v1::Photo PhotoOf(const formats::Picture& picture) {
  v1::Photo photo;
  v1::Tensor& tensor = *photo.mutable_pixels()->mutable_tensor();
  tensor.set_dtype(v1::D_TYPE_U8);
  for (const int length : {picture.height, picture.width, 3}) tensor.add_shape(length);
  tensor.set_data(picture.pixels.data(), 3 * picture.pixels.size());
  return photo;
}

// Where the results go, one frame after another.
class VideoOutput {
 public:
  explicit VideoOutput(const VideoTask& task) : task_(task), name_(ShownName(task.source)) {}

  // Probes the source only for a progress bar or a drawn video, since probing a camera takes a
  // second connection.
  absl::Status Open() {
    std::error_code error;
    const bool is_file = std::filesystem::is_regular_file(task_.source, error);
    if (task_.drawn_path.empty() && !(is_file && ProgressBar::IsShown())) return absl::OkStatus();
    if (std::filesystem::equivalent(task_.source, task_.drawn_path, error)) {
      return Invalid("-o: the drawn video would replace the one that is being read");
    }
    TD_ASSIGN_OR_RETURN(facts_, VideoFacts::Of(task_.source));
    if (task_.drawn_path.empty()) return absl::OkStatus();
    TD_ASSIGN_OR_RETURN(writer_, VideoWriter::Open(task_.drawn_path, facts_.frames_per_second));
    return absl::OkStatus();
  }

  absl::Status Add(VideoFrame frame, v1::PhotoResult result) {
    const int64_t dropped = frame.number - std::exchange(last_, frame.number) - 1;
    if (dropped > 0 && dropped_ == 0)
      Warn("the server is behind the stream, so frames are being dropped");
    dropped_ += dropped;
    WarnOf(frame.number, result);
    formats::PhotoReport report(task_.labels);
    report.Add(task_.format == VideoTask::kTable ? absl::StrCat("frame ", frame.number) : name_,
               std::move(result));
    const formats::DetectReport whole = report.Whole();
    std::cout << Text(whole, frame.number, dropped) << std::flush;
    if (!std::cout) return absl::ErrnoToStatus(errno, "standard output");
    // Results on the terminal show the progress by themselves.
    if (isatty(STDOUT_FILENO) == 0 || IsOnlyDrawn())
      bar_.ShowCount(frame.number, facts_.frames, "frames");
    if (!writer_) return absl::OkStatus();
    DrawDetections(whole.response.images(0), whole.labels, frame.picture);
    // Repeat the frame for each dropped one, so that the video keeps its length.
    for (int64_t i = 0; i <= dropped; ++i) TD_RETURN_IF_ERROR(writer_->Add(frame.picture));
    return absl::OkStatus();
  }

  absl::Status Finish() {
    if (dropped_ > 0) Warn(absl::StrCat(dropped_, " of the ", last_, " frames were dropped"));
    return writer_ ? writer_->Finish() : absl::OkStatus();
  }

  bool draws() const { return writer_.has_value(); }

 private:
  bool IsOnlyDrawn() const { return writer_ && task_.format == VideoTask::kTable; }

  void WarnOf(int64_t number, const v1::PhotoResult& result) {
    std::vector<std::string> warnings(result.warnings().begin(), result.warnings().end());
    if (result.detections().truncated() && task_.format == VideoTask::kMotRows) {
      warnings.emplace_back("a cap has cut the detections of some frames");
    }
    const v1::TrackedFrame& tracked = result.detections().frame();
    if (tracked.number() > number) {
      warnings.push_back(absl::StrCat("the camera ", Quoted(tracked.camera()),
                                      " goes on from its frame ", tracked.number() - number,
                                      "; `tensorctl cameras --reset` lets it start again"));
    }
    for (const std::string& warning : warnings) {
      // Limit the warnings: each may differ by quoting the frame's values, and a stream has no end.
      constexpr size_t kMostWarnings = 20;
      if (warned_.size() < kMostWarnings && warned_.insert(warning).second) Warn(warning);
    }
  }

  std::string Text(const formats::DetectReport& report, int64_t number, int64_t dropped) const {
    if (task_.format == VideoTask::kMotRows) return MotRows(number, report.response.images(0));
    if (task_.format == VideoTask::kTable) return IsOnlyDrawn() ? "" : report.Table();
    formats::Json line = report.ImagesAsJson()[0];
    line.emplace("frame", number);
    line.update({{"video_frame", number}, {"dropped_frames", dropped}});
    if (!report.response.warnings().empty()) line["warnings"] = report.response.warnings();
    return formats::JsonLine(line);
  }

  const VideoTask& task_;
  const std::string name_;
  VideoFacts facts_;
  std::optional<VideoWriter> writer_;
  ProgressBar bar_;
  std::set<std::string> warned_;
  int64_t last_ = 0;
  int64_t dropped_ = 0;
};

absl::Status SendFrames(VideoReader& reader, PhotoCalls& calls, VideoOutput& output) {
  std::deque<VideoFrame> under_way;
  absl::Status reading;
  for (bool has_more = true; has_more || !under_way.empty();) {
    if (has_more && calls.has_room() && !calls.has_answer()) {
      absl::StatusOr<std::optional<VideoFrame>> next = reader.Next();
      reading = next.status();
      std::optional<VideoFrame> frame = std::move(next).value_or(std::nullopt);
      has_more = frame.has_value();
      if (!frame) continue;
      calls.Start(absl::StrCat("frame ", frame->number), frame->number - 1,
                  PhotoOf(frame->picture));
      if (!output.draws()) frame->picture = {};
      under_way.push_back(*std::move(frame));
      continue;
    }
    TD_ASSIGN_OR_RETURN(v1::PhotoResult result, calls.FinishOldest());
    TD_RETURN_IF_ERROR(StatusOf(result));
    TD_RETURN_IF_ERROR(output.Add(std::move(under_way.front()), std::move(result)));
    under_way.pop_front();
  }
  return reading;
}

}  // namespace

absl::Status DetectInVideo(const Remote& remote, const v1::DetectPhotosRequest& request,
                           const VideoTask& task) {
  TD_ASSIGN_OR_RETURN(const size_t most, CallsToKeepBusy(remote));
  // When live, send one frame at a time, since a queued frame would only get stale.
  PhotoCalls calls(remote, request, task.live ? 1 : most);
  VideoOutput output(task);
  TD_RETURN_IF_ERROR(output.Open());
  TD_ASSIGN_OR_RETURN(const auto reader, VideoReader::Open(task.source, task.live));
  absl::Status status = SendFrames(*reader, calls, output);
  status.Update(output.Finish());  // What has been drawn is kept, even after a failure.
  return status;
}

}  // namespace tensord::cli
