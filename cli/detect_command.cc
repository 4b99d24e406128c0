#include <filesystem>
#include <iostream>

#include "tensord/cli/camera_flags.h"
#include "tensord/cli/draw.h"
#include "tensord/cli/mot_file.h"
#include "tensord/cli/photo_files.h"
#include "tensord/cli/photo_flags.h"
#include "tensord/cli/photo_pipeline.h"
#include "tensord/cli/video.h"
#include "tensord/cli/video_detection.h"
#include "tensord/formats/file.h"
#include "tensord/formats/orientation.h"
#include "tensord/formats/photo_report.h"
#include "tensord/proto/convert.h"

namespace tensord::cli {
namespace {

// Reads the photo to draw on, and turns it upright. It sets the op's image size, or if the flags
// gave a size, checks that it is the photo's.
absl::StatusOr<formats::Picture> ReadSourcePhoto(const std::string& path, v1::DetectOp& op) {
  TD_ASSIGN_OR_RETURN(const formats::StoredPicture file, formats::ReadPicture(path));
  const formats::Picture& stored = file.picture;
  formats::Picture photo = formats::Upright(stored, file.orientation);
  if (op.has_tile_offsets()) return photo;  // The image size is then a tile's.
  if (op.image_size().empty()) {
    v1::Size& size = *op.add_image_size();
    size.set_width(photo.width);
    size.set_height(photo.height);
  }
  const v1::Size& size = op.image_size(0);
  if (size.width() == photo.width && size.height() == photo.height) return photo;
  if (size.width() != stored.width || size.height() != stored.height) {
    return Invalid("--draw: expected a photo of ", size.width(), "x", size.height(),
                   ", as --image-size says, got one of ", photo.width, "x", photo.height);
  }
  Warn(
      absl::StrCat("--image-size is that of the photo as it is stored, so its EXIF orientation is "
                   "not applied; upright, it is ",
                   photo.width, "x", photo.height));
  return stored;
}

absl::Status DrawLastPhoto(const formats::DetectReport& report, const std::string& output) {
  TD_ASSIGN_OR_RETURN(const auto stored, formats::ReadPicture(report.photos.back().path));
  formats::Picture picture = formats::Upright(stored.picture, stored.orientation);
  DrawDetections(*report.response.images().rbegin(), report.labels, picture);
  return formats::WritePng(output, picture);
}

bool IsVideo(const std::string& word) {
  std::error_code error;
  return NamesVideo(word) && !std::filesystem::is_directory(word, error);
}

class Detect final : public Command {
 public:
  explicit Detect(CLI::App& parent)
      : Command(
            parent, "detect",
            "Detect objects in photos or a video, or turn a detector's raw head into detections"),
        flags_(app(), *v1::DetectOp::descriptor()),
        photo_flags_(app()),
        camera_flags_(app()) {
    CLI::Option* json =
        app().add_flag("--json", json_, "Print JSON, or for a video a line of it for each frame");
    CLI::Option* coco = app().add_flag("--coco", coco_, "Print COCO results JSON")->excludes(json);
    CLI::Option* mot =
        app().add_flag("--mot", mot_, "Print MOTChallenge rows")->excludes(json, coco);
    app().add_flag("--live", live_,
                   "For a video: when the server falls behind, drop the older frames");
    const auto add_ids = [&](const char* name, std::vector<int64_t>& ids, const char* help) {
      app().add_option(name, ids, help)->delimiter(',')->allow_extra_args(false)->needs(coco);
    };
    add_ids("--image-ids", image_ids_, "COCO's id of each image. Default: 0,1,...");
    add_ids("--category-ids", category_ids_, "COCO's id of each class. Default: 0,1,...");
    app().add_option("--labels", labels_path_,
                     "The classes' names: a text, YAML or JSON file, or coco or coco91");
    app().add_flag_function(
        "--labels-numbered,!--no-labels-numbered",
        [this](int64_t count) {
          numbering_ = count > 0 ? formats::Labels::Numbering::kNumbered
                                 : formats::Labels::Numbering::kByLine;
        },
        "Whether each line of that text file starts with its class's id");
    CLI::Option* draw =
        app().add_option("--draw", photo_path_, "With a head: the source photo, to draw on");
    draw->needs(app().add_option("-o,--output", picture_path_,
                                 "The PNG or the video to draw, or for several photos a folder"));
    app()
        .add_option("--store-as", store_as_, "Store the results as NAME.boxes and so on")
        ->excludes(json, coco, mot, draw);
    app().add_flag("--filter-anchors", filter_anchors_,
                   "Send only the anchors that can pass the score threshold");
  }

  absl::Status Run(const Remote& remote) override {
    const std::vector<std::string>& words = flags_.Words("predictions");
    const bool is_video = photo_flags_.chosen(flags_) && std::ranges::any_of(words, IsVideo);
    if (is_video) return RunOnVideo(remote);
    if (live_) return Invalid("--live is for a video or a camera's URL");
    return photo_flags_.chosen(flags_) ? RunOnPhotos(remote) : RunOnHead(remote);
  }

 private:
  absl::Status RunOnHead(const Remote& remote) {
    v1::DetectRequest request;
    TD_RETURN_IF_ERROR(CheckUtf8(store_as_));
    request.set_store_as(store_as_);
    TD_RETURN_IF_ERROR(flags_.Fill(remote, *request.mutable_op()));
    TD_RETURN_IF_ERROR(camera_flags_.Fill(remote, request));
    TD_ASSIGN_OR_RETURN(const formats::Labels labels, ReadLabels());
    if (photo_path_.empty() && !picture_path_.empty()) return Invalid("--output requires --draw");
    std::optional<formats::Picture> photo;
    if (!photo_path_.empty()) {
      if (!formats::HasExtension(picture_path_, ".png")) {
        return Invalid("-o: expected a path that ends in .png, got ", Quoted(picture_path_));
      }
      TD_ASSIGN_OR_RETURN(photo, ReadSourcePhoto(photo_path_, *request.mutable_op()));
    }

    CallOptions options = remote.options;
    options.filter_anchors = filter_anchors_;
    TD_ASSIGN_OR_RETURN(const auto response, remote.client.Detect(request, options));
    std::ranges::for_each(response.warnings(), Warn);
    if (photo) {
      if (response.images_size() != 1) {
        return Invalid("--draw: expected the head of one image, got ", response.images_size());
      }
      DrawDetections(response.images(0), labels, *photo);
      TD_RETURN_IF_ERROR(formats::WritePng(picture_path_, *photo));
    }
    for (const v1::TensorInfo& stored : response.stored()) std::cout << stored.name() << "\n";
    return Print({request.op(), response, labels});
  }

  absl::StatusOr<v1::DetectPhotosRequest> PhotoRequest(const Remote& remote,
                                                       std::vector<std::string>& paths) {
    if (!store_as_.empty() || filter_anchors_) {
      return Invalid("--store-as and --filter-anchors are for a head, not for photos");
    }
    TD_ASSIGN_OR_RETURN(auto request, photo_flags_.Request(remote, flags_, paths));
    TD_RETURN_IF_ERROR(camera_flags_.Fill(remote, request));
    return request;
  }

  absl::Status RunOnVideo(const Remote& remote) {
    std::vector<std::string> paths;
    TD_ASSIGN_OR_RETURN(const auto request, PhotoRequest(remote, paths));
    if (paths.size() > 1)
      return Invalid("expected one video by itself, got ", paths.size(), " inputs");
    if (coco_ || !photo_path_.empty()) {
      return Invalid("--coco and --draw are not for a video; it takes --json, --mot and -o");
    }
    if (!picture_path_.empty() && !NamesVideo(picture_path_)) {
      return Invalid("-o: expected the path of a video, such as drawn.mp4, got ",
                     Quoted(picture_path_));
    }
    VideoTask task = {.source = paths[0], .live = live_, .drawn_path = picture_path_};
    if (json_ || mot_) task.format = json_ ? VideoTask::kJsonLines : VideoTask::kMotRows;
    TD_ASSIGN_OR_RETURN(task.labels, ReadLabels());
    return DetectInVideo(remote, request, task);
  }

  absl::Status RunOnPhotos(const Remote& remote) {
    std::vector<std::string> paths;
    TD_ASSIGN_OR_RETURN(const auto request, PhotoRequest(remote, paths));
    if (!photo_path_.empty() && paths != std::vector{photo_path_}) {
      return Invalid("--draw is for a head; with photos, -o alone draws them");
    }
    if (image_ids_.empty()) image_ids_ = IdsInNames(paths);
    if (!image_ids_.empty() && image_ids_.size() != paths.size()) {
      return Invalid("--image-ids: expected ", paths.size(), ", got ", image_ids_.size());
    }
    TD_ASSIGN_OR_RETURN(formats::Labels labels, ReadLabels());
    std::vector<std::string> drawings;
    if (!picture_path_.empty()) {
      TD_ASSIGN_OR_RETURN(drawings, DrawingPaths(paths, picture_path_));
    }
    formats::PhotoReport report(std::move(labels));
    std::vector<absl::Status> errors;
    const auto take = [&](size_t index, v1::PhotoResult result) {
      absl::Status status = StatusOf(result);
      report.Add(paths[index], std::move(result));
      if (status.ok() && !drawings.empty()) status = DrawLastPhoto(report.Whole(), drawings[index]);
      if (!status.ok()) errors.push_back(std::move(status));
    };
    TD_RETURN_IF_ERROR(DetectInFiles(remote, request, paths, take));
    std::ranges::for_each(report.Whole().response.warnings(), Warn);
    TD_RETURN_IF_ERROR(Print(report.Whole()));
    if (errors.size() <= 1) return errors.empty() ? absl::OkStatus() : errors[0];
    for (const absl::Status& error : errors) std::cerr << error << "\n";
    return {errors[0].code(),
            absl::StrCat(errors.size(), " of the ", paths.size(), " photos failed")};
  }

  absl::StatusOr<formats::Labels> ReadLabels() const {
    return labels_path_.empty() ? formats::Labels()
                                : formats::Labels::Read(labels_path_, numbering_);
  }

  absl::Status Print(const formats::DetectReport& report) const {
    if (!coco_ && !mot_) {
      std::cout << (json_ ? report.AsJson() : report.Table());
      return absl::OkStatus();
    }
    if (coco_) {
      TD_ASSIGN_OR_RETURN(const std::string text, report.AsCoco(image_ids_, category_ids_));
      std::cout << text;
    }
    for (int i = 0; i < report.response.images_size(); ++i) {
      const v1::Detections& found = report.response.images(i);
      if (mot_) std::cout << MotRows(found.has_frame() ? found.frame().number() : i + 1, found);
      // Neither COCO's nor MOT's format can report truncation.
      if (found.truncated()) std::cerr << "image " << i << " was cut by a cap\n";
    }
    return absl::OkStatus();
  }

  OpFlags flags_;
  PhotoFlags photo_flags_;
  CameraFlags camera_flags_;
  bool json_ = false;
  bool mot_ = false;
  bool live_ = false;
  bool coco_ = false;
  bool filter_anchors_ = false;
  std::vector<int64_t> image_ids_;
  std::vector<int64_t> category_ids_;
  std::string labels_path_;
  formats::Labels::Numbering numbering_ = formats::Labels::Numbering::kDetect;
  std::string photo_path_;
  std::string picture_path_;
  std::string store_as_;
};

}  // namespace

void AddDetectCommand(CLI::App& app, Commands& commands) {
  commands.push_back(std::make_unique<Detect>(app));
}

}  // namespace tensord::cli
