#include "tensord/cli/video.h"

#include <cmath>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "tensord/formats/file.h"
#include "tensord/formats/photo.h"

namespace tensord::cli {
namespace {

using FfmpegWords = std::vector<std::string>;

bool IsUrl(const std::string& word) {
  const size_t end = word.find("://");
  return end != std::string::npos && end > 0 &&
         std::all_of(word.data(), word.data() + end, absl::ascii_isalnum);
}

// The prefix "file:" stops FFmpeg from reading part of a path as a protocol or an option.
FfmpegWords InputArguments(const std::string& source) {
  if (!IsUrl(source)) return {"-i", "file:" + source};
  constexpr const char* kLongestSilenceInMicroseconds = "30000000";
  if (!source.starts_with("rtsp"))
    return {"-rw_timeout", kLongestSilenceInMicroseconds, "-i", source};
  // Over UDP, a reader that falls behind loses packets, which garbles the frames.
  return {"-rtsp_flags", "prefer_tcp", "-timeout", kLongestSilenceInMicroseconds, "-i", source};
}

absl::StatusOr<std::unique_ptr<ChildProcess>> StartFfmpeg(
    const char* program, std::initializer_list<FfmpegWords> parts) {
  FfmpegWords arguments = {program, "-loglevel", "error"};
  for (const FfmpegWords& part : parts) arguments.insert(arguments.end(), part.begin(), part.end());
  auto child = ChildProcess::Start(std::move(arguments));
  if (!absl::IsNotFound(child.status())) return child;
  return absl::FailedPreconditionError(
      absl::StrCat("a video needs ", program, " of FFmpeg 5.1 or later, which is not on the PATH"));
}

absl::Status Unreadable(const std::string& name) {
  return Invalid(Quoted(name), ": FFmpeg could not read it as a video; its own message is above");
}

std::optional<std::string> ReadLine(std::FILE* file) {
  std::array<char, 256> line{};
  if (std::fgets(line.data(), line.size(), file) == nullptr) return std::nullopt;
  return std::string(absl::StripAsciiWhitespace(line.data()));
}

// The two parts of a text such as "30/1", or zeros.
template <typename Number>
std::pair<Number, Number> PairIn(const std::string& text, char separator) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(text, separator);
  Number first = 0;
  Number second = 0;
  if (absl::SimpleAtoi(parts.first, &first) && absl::SimpleAtoi(parts.second, &second)) {
    return {first, second};
  }
  return {};
}

}  // namespace

bool NamesVideo(const std::string& word) {
  constexpr std::array kExtensions = {".3gp", ".avi",   ".flv",  ".h264", ".h265", ".hevc", ".m2ts",
                                      ".m4v", ".mjpeg", ".mjpg", ".mkv",  ".mov",  ".mp4",  ".mpeg",
                                      ".mpg", ".mts",   ".ogv",  ".ts",   ".webm", ".wmv",  ".y4m"};
  return IsUrl(word) || std::ranges::any_of(kExtensions, [&](const char* extension) {
           return formats::HasExtension(word, extension);
         });
}

std::string ShownName(const std::string& source) {
  if (!IsUrl(source)) return source;
  const size_t start = source.find("://") + 3;
  const size_t at = source.rfind('@');
  const std::string rest = source.substr(at == std::string::npos ? start : at + 1);
  return source.substr(0, start) + rest.substr(0, rest.find('?'));
}

absl::StatusOr<std::unique_ptr<VideoReader>> VideoReader::Open(const std::string& source,
                                                               bool live) {
  TD_ASSIGN_OR_RETURN(
      auto ffmpeg,
      StartFfmpeg("ffmpeg",
                  {{"-nostdin"},
                   live && !IsUrl(source) ? FfmpegWords{"-re"} : FfmpegWords(),
                   InputArguments(source),
                   {"-map", "0:V:0", "-fps_mode", "passthrough", "-vf", "setpts=N/TB", "-pix_fmt",
                    "rgb24", "-c:v", "ppm", "-threads", "1", "-f", "image2pipe", "pipe:1"}}));
  std::unique_ptr<VideoReader> reader(new VideoReader(ShownName(source), std::move(ffmpeg)));
  if (live) reader->keeper_ = std::jthread(&VideoReader::KeepUp, reader.get());
  return reader;
}

VideoReader::~VideoReader() { ffmpeg_->StopReading(); }

absl::StatusOr<std::optional<VideoFrame>> VideoReader::Next() {
  std::optional<VideoFrame> frame = keeper_.joinable() ? TakeNewest() : Read();
  if (frame) return frame;
  if (std::feof(ffmpeg_->output()) == 0) {
    return Invalid(Quoted(name_), ": expected frames of at most ", formats::kMaxPhotoPixels,
                   " pixels");
  }
  if (!ffmpeg_->Finish() || frames_ == 0) return Unreadable(name_);
  return frame;
}

// Each frame is a PPM file: the lines "P6", "WIDTH HEIGHT" and "255", and then the pixels.
std::optional<VideoFrame> VideoReader::Read() {
  std::FILE* file = ffmpeg_->output();
  if (ReadLine(file) != "P6") return std::nullopt;
  const auto [width, height] = PairIn<int>(ReadLine(file).value_or(""), ' ');
  const int64_t pixels = int64_t{width} * height;
  if (ReadLine(file) != "255" || pixels <= 0 || pixels > formats::kMaxPhotoPixels)
    return std::nullopt;
  formats::Picture picture = {width, height, std::vector<formats::Rgb>(pixels)};
  if (std::fread(picture.pixels.data(), 3, pixels, file) < picture.pixels.size())
    return std::nullopt;
  return VideoFrame{++frames_, std::move(picture)};
}

void VideoReader::KeepUp() {
  for (bool has_frame = true; has_frame; changed_.notify_one()) {
    std::optional<VideoFrame> frame = Read();
    has_frame = frame.has_value();
    const MutexLock lock(mutex_);
    if (has_frame) newest_.swap(frame);
    has_ended_ = !has_frame;
  }
}

std::optional<VideoFrame> VideoReader::TakeNewest() {
  MutexLock lock(mutex_);
  while (!newest_ && !has_ended_) changed_.wait(lock);
  return std::exchange(newest_, std::nullopt);
}

absl::StatusOr<VideoFacts> VideoFacts::Of(const std::string& source) {
  TD_ASSIGN_OR_RETURN(const auto ffprobe,
                      StartFfmpeg("ffprobe", {InputArguments(source),
                                              {"-select_streams", "V:0", "-show_entries",
                                               "stream=avg_frame_rate:format=duration"}}));
  VideoFacts facts;
  double seconds = 0;
  while (const std::optional<std::string> line = ReadLine(ffprobe->output())) {
    const std::pair<std::string, std::string> entry = absl::StrSplit(*line, '=');
    if (entry.first == "duration" && !absl::SimpleAtod(entry.second, &seconds)) seconds = 0;
    const auto [frames, per] = PairIn<int>(entry.second, '/');
    if (frames > 0 && per > 0) facts.frames_per_second = static_cast<double>(frames) / per;
  }
  if (!ffprobe->Finish()) return Unreadable(ShownName(source));
  facts.frames = std::llround(std::clamp(seconds * facts.frames_per_second, 0.0, 1e15));
  return facts;
}

absl::StatusOr<VideoWriter> VideoWriter::Open(const std::string& path, double frames_per_second) {
  // Most players need yuv420p, which needs even sides.
  TD_ASSIGN_OR_RETURN(
      auto ffmpeg, StartFfmpeg("ffmpeg", {{"-f", "image2pipe", "-c:v", "ppm", "-framerate",
                                           absl::StrCat(frames_per_second), "-i", "pipe:0", "-vf",
                                           "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-pix_fmt", "yuv420p",
                                           "-y", "file:" + path}}));
  return VideoWriter(path, std::move(ffmpeg));
}

absl::Status VideoWriter::Add(const formats::Picture& picture) {
  const bool is_written =
      ffmpeg_->Write(absl::StrCat("P6\n", picture.width, " ", picture.height, "\n255\n")) &&
      ffmpeg_->Write(
          {reinterpret_cast<const char*>(picture.pixels.data()), 3 * picture.pixels.size()});
  return is_written ? absl::OkStatus() : Failure();
}

absl::Status VideoWriter::Finish() { return ffmpeg_->Finish() ? absl::OkStatus() : Failure(); }

absl::Status VideoWriter::Failure() const {
  return Invalid(Quoted(path_), ": FFmpeg could not write it; its own message is above");
}

}  // namespace tensord::cli
