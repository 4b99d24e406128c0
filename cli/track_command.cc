#include <iostream>

#include "tensord/cli/mot_file.h"
#include "tensord/cli/op_flags.h"
#include "tensord/cli/progress_bar.h"
#include "tensord/client/program.h"
#include "tensord/formats/file.h"
#include "tensord/proto/cameras.h"
#include "tensord/proto/convert.h"

namespace tensord::cli {
namespace {

using MotFrames = std::map<int64_t, MotFrame>;

// Adds frame 1, where the video starts even if nothing was detected there, and the first empty
// frame of each gap. That frame makes every track lost, so skipping the rest of the gap has the
// same effect as sending it.
void AddEmptyFrames(MotFrames& frames) {
  frames.try_emplace(1);
  std::vector<int64_t> numbers;
  for (const auto& [number, frame] : frames) numbers.push_back(number);
  numbers.pop_back();
  for (const int64_t number : numbers) frames.try_emplace(number + 1);
}

// Puts consecutive frames in the op, as many as fit in a call of modest size, and advances `next`.
void FillFrames(const MotFrames& all, MotFrames::const_iterator& next, v1::TrackOp& op) {
  constexpr int64_t kMostFrames = 256;
  constexpr int64_t kMostPairs = 1 << 22;
  const auto first = next;
  int64_t rows = 0;
  int64_t frames = 0;
  for (; next != all.end(); ++next) {
    const int64_t span = next->first - first->first + 1;
    const int64_t longest = std::max(rows, std::ssize(next->second.scores));
    if (span > 1 && (span > kMostFrames || span * longest * longest > kMostPairs)) break;
    rows = longest;
    frames = span;
  }
  MotFrame padded = {std::vector<float>(4 * frames * rows), std::vector<float>(frames * rows),
                     std::vector<int32_t>(frames * rows)};
  std::vector<int32_t> counts(frames);
  for (auto entry = first; entry != next; ++entry) {
    const int64_t place = entry->first - first->first;
    const MotFrame& frame = entry->second;
    std::ranges::copy(frame.boxes, padded.boxes.begin() + 4 * place * rows);
    std::ranges::copy(frame.scores, padded.scores.begin() + place * rows);
    std::ranges::copy(frame.classes, padded.classes.begin() + place * rows);
    counts[place] = static_cast<int32_t>(frame.scores.size());
  }
  op.set_frame(first->first);
  *op.mutable_boxes()->mutable_tensor() = TensorOfList(padded.boxes, {frames, rows, 4});
  *op.mutable_scores()->mutable_tensor() = TensorOfList(padded.scores, {frames, rows});
  *op.mutable_classes()->mutable_tensor() = TensorOfList(padded.classes, {frames, rows});
  *op.mutable_counts()->mutable_tensor() = TensorOfList(counts, {frames});
}

class Track final : public Command {
 public:
  explicit Track(CLI::App& parent)
      : Command(parent, "track", "Turn a MOTChallenge file of detections into one of tracks"),
        flags_(app(), *v1::TrackOp::descriptor(), OpFlags::Subset{IsCameraOption}) {
    app()
        .add_option("DETECTIONS", path_,
                    "Rows of frame, id, x, y, w, h, score, and for --by-class the class")
        ->required();
    app().add_option("-o,--output", output_, "Write the rows to this file");
  }

  // The state travels with each call, so the server keeps nothing.
  absl::Status Run(const Remote& remote) override {
    v1::RunRequest request;
    v1::TrackOp& op =
        *AddStep(*request.mutable_program(),
                 {ToFetch("state"), ToFetch("ids"), ToFetch("boxes"), ToFetch("scores"),
                  ToFetch("classes"), Intermediate(""), ToFetch("counts"), ToFetch("invalid")})
             .mutable_track();
    TD_RETURN_IF_ERROR(flags_.Fill(remote, op));
    op.set_box_format(v1::BOX_FORMAT_XYWH);
    TD_ASSIGN_OR_RETURN(MotFrames frames, ReadMotFile(path_, op.by_class(), remote.reading));
    AddEmptyFrames(frames);
    ProgressBar bar;
    for (auto next = frames.cbegin(); next != frames.end();) {
      FillFrames(frames, next, op);
      TD_ASSIGN_OR_RETURN(v1::RunResponse response, remote.client.Run(request, remote.options));
      TD_RETURN_IF_ERROR(Take(op.frame(), response));
      *op.mutable_state()->mutable_tensor() = response.fetched(0).tensor();
      bar.ShowCount(std::prev(next)->first, frames.rbegin()->first, "frames");
    }
    std::ranges::for_each(warnings_, Warn);
    if (invalid_ > 0) {
      Warn(absl::StrCat(
          invalid_,
          " of the rows were left out, for a box without area or a value that is not finite"));
    }
    if (!output_.empty()) return formats::WriteFile(output_, {rows_});
    std::cout << rows_;
    return absl::OkStatus();
  }

 private:
  absl::Status Take(int64_t first_frame, const v1::RunResponse& response) {
    std::map<std::string, HostTensor> out;
    for (const v1::NamedTensor& fetched : response.fetched()) {
      TD_ASSIGN_OR_RETURN(out[fetched.name()], FromProto(fetched.tensor()));
    }
    warnings_.insert(response.warnings().begin(), response.warnings().end());
    const std::span<const int32_t> counts = out["counts"].values<int32_t>();
    for (int64_t frame = 0; frame < std::ssize(counts); ++frame) {
      invalid_ += out["invalid"].values<int32_t>()[frame];
      const int64_t first = frame * out["ids"].spec.dim(1);
      for (int64_t row = first; row < first + counts[frame]; ++row) {
        rows_ += MotRow(first_frame + frame, out["ids"].values<int64_t>()[row],
                        out["boxes"].values<float>().subspan(4 * row, 4),
                        out["scores"].values<float>()[row], out["classes"].values<int32_t>()[row]);
      }
    }
    return absl::OkStatus();
  }

  OpFlags flags_;
  std::string path_;
  std::string output_;
  std::string rows_;
  std::set<std::string> warnings_;
  int64_t invalid_ = 0;
};

}  // namespace

void AddTrackCommand(CLI::App& app, Commands& commands) {
  commands.push_back(std::make_unique<Track>(app));
}

}  // namespace tensord::cli
