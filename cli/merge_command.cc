#include <iostream>

#include "tensord/cli/op_flags.h"
#include "tensord/formats/detect_json.h"
#include "tensord/formats/detect_report.h"
#include "tensord/formats/file.h"
#include "tensord/proto/convert.h"
#include "tensord/proto/op_text.h"

namespace tensord::cli {
namespace {

class Merge final : public Command {
 public:
  explicit Merge(CLI::App& parent)
      : Command(parent, "merge", "Join the detections of several tiles, workers or models"),
        flags_(app(), *v1::MergeOptions::descriptor()) {
    CLI::Option* lists = app().add_option(
        "LISTS", lists_, "Files that detect --json wrote, or names that --store-as was given");
    app()
        .add_option("--prefix", prefix_, "Take all the stored results whose names start with this")
        ->excludes(lists);
    app()
        .add_option("--image-size", image_size_,
                    "The size of the masks in the JSON. Default: all that they cover")
        ->type_name("WxH");
    app().add_option("--labels", labels_path_, "The classes' names, as for detect");
    app().add_flag("--json", json_, "Print the JSON of detect");
  }

  absl::Status Run(const Remote& remote) override {
    v1::MergeRequest request;
    TD_RETURN_IF_ERROR(flags_.Fill(remote, *request.mutable_options()));
    if (!prefix_ && lists_.empty()) return Invalid("LISTS or --prefix is required");
    if (prefix_) {
      TD_RETURN_IF_ERROR(CheckUtf8(*prefix_));
      request.set_prefix(*prefix_);
    }
    formats::Labels labels;
    for (const std::string& list : lists_) TD_RETURN_IF_ERROR(AddList(list, labels, request));
    if (!labels_path_.empty()) {
      TD_ASSIGN_OR_RETURN(labels,
                          formats::Labels::Read(labels_path_, formats::Labels::Numbering::kDetect));
    }
    TD_ASSIGN_OR_RETURN(const v1::DetectOp sizes, ImageSize());
    TD_ASSIGN_OR_RETURN(v1::MergeResponse merged, remote.client.Merge(request, remote.options));
    v1::DetectResponse response;
    response.add_images()->Swap(merged.mutable_detections());
    *response.mutable_timings() = merged.timings();
    const formats::DetectReport report = {sizes, response, labels};
    std::cout << (json_ ? report.AsJson() : report.Table());
    return absl::OkStatus();
  }

 private:
  static absl::Status AddList(const std::string& word, formats::Labels& labels,
                              v1::MergeRequest& request) {
    if (!formats::HasExtension(word, ".json")) {
      TD_RETURN_IF_ERROR(CheckUtf8(word));
      request.add_lists()->set_stored(word);
      return absl::OkStatus();
    }
    TD_ASSIGN_OR_RETURN(auto images, formats::ReadDetectJson(word, labels));
    if (images.size() > 1 && request.options().offsets().empty()) {
      return Invalid(Quoted(word), ": expected one image, got ", images.size(),
                     "; if they are tiles, give --offsets for each");
    }
    for (v1::Detections& image : images) request.add_lists()->mutable_detections()->Swap(&image);
    return absl::OkStatus();
  }

  absl::StatusOr<v1::DetectOp> ImageSize() const {
    v1::DetectOp op;
    const auto* field = v1::DetectOp::descriptor()->FindFieldByName("image_size");
    TD_RETURN_IF_ERROR(InContext("--image-size", ParseAttribute(image_size_, field, op)));
    for (const v1::Size& size : op.image_size()) {
      const auto [least, most] = std::minmax({size.width(), size.height()});
      if (op.image_size_size() == 1 && least > 0 && most <= 65536) continue;
      return Invalid("--image-size: expected one size with sides from 1 to 65536, got ",
                     Quoted(image_size_));
    }
    return op;
  }

  OpFlags flags_;
  std::vector<std::string> lists_;
  std::optional<std::string> prefix_;
  std::string image_size_;
  std::string labels_path_;
  bool json_ = false;
};

}  // namespace

void AddMergeCommand(CLI::App& app, Commands& commands) {
  commands.push_back(std::make_unique<Merge>(app));
}

}  // namespace tensord::cli
