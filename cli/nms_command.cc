#include <iostream>

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "tensord/cli/command.h"
#include "tensord/cli/detection_file.h"
#include "tensord/cli/op_flags.h"
#include "tensord/proto/convert.h"

namespace tensord::cli {
namespace {

template <typename T>
std::span<const T> Group(const google::protobuf::RepeatedField<T>& values, int index, int count) {
  const size_t each = values.size() / count;
  return {values.data() + index * each, each};
}

formats::Json KeptJson(const v1::Kept& kept) {
  formats::Json json = {
      {"keep", kept.indices()}, {"invalid", kept.invalid()}, {"truncated", kept.truncated()}};
  if (!kept.scores().empty()) json["scores"] = kept.scores();
  if (!kept.classes().empty()) json["classes"] = kept.classes();
  const auto add_boxes = [&](const char* key, const auto& values) {
    for (int i = 0; !values.empty() && i < kept.indices_size(); ++i) {
      json[key].push_back(Group(values, i, kept.indices_size()));
    }
  };
  add_boxes("boxes", kept.boxes());
  add_boxes("rotated_boxes", kept.rotated_boxes());
  return json;
}

std::string KeptTable(const v1::Kept& kept) {
  const int count = kept.indices_size();
  std::string text = absl::StrCat(count, " kept", kept.truncated() ? ", cut by a cap" : "");
  if (kept.invalid() > 0) absl::StrAppend(&text, ", ", kept.invalid(), " invalid dropped");
  text += '\n';
  for (int i = 0; i < count; ++i) {
    absl::StrAppendFormat(&text, "%8d", kept.indices(i));
    const auto add = [&](const char* name, const auto& values) {
      if (values.empty()) return;
      absl::StrAppend(&text, "  ", name, " ", absl::StrJoin(Group(values, i, count), " "));
    };
    add("score", kept.scores());
    add("class", kept.classes());
    add("box", kept.rotated_boxes().empty() ? kept.boxes() : kept.rotated_boxes());
    text += '\n';
  }
  return text;
}

template <typename T>
v1::Operand PaddedOperand(DType dtype, Shape shape, std::span<const DetectionFile::Image> images,
                          std::vector<T> DetectionFile::Image::*member) {
  const TensorSpec spec = *TensorSpec::Make(dtype, std::move(shape));
  HostTensor tensor = {spec, std::string(spec.bytes(), '\0')};
  for (size_t i = 0; i < images.size(); ++i) {
    const std::vector<T>& values = images[i].*member;
    std::copy_n(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T),
                tensor.bytes.data() + i * (spec.bytes() / images.size()));
  }
  return Inline(std::move(tensor));
}

// Puts the first images in the op, as many as fit in a batch of modest size, and returns how many.
size_t FillBatch(std::span<const DetectionFile::Image> images, v1::NmsOp& op) {
  constexpr size_t kMostRows = 1 << 20;
  constexpr size_t kMostImages = 4096;
  std::vector<int32_t> counts;
  size_t longest = 0;
  for (const DetectionFile::Image& image : images.first(std::min(images.size(), kMostImages))) {
    if (!counts.empty() && std::max(longest, image.rows.size()) * (counts.size() + 1) > kMostRows)
      break;
    longest = std::max(longest, image.rows.size());
    counts.push_back(static_cast<int32_t>(image.rows.size()));
  }
  images = images.first(counts.size());
  const Shape shape = {std::ssize(counts), static_cast<int64_t>(longest)};
  const int64_t values = op.box_format() == v1::BOX_FORMAT_CXCYWHA ? 5 : 4;
  *op.mutable_boxes() = PaddedOperand(DType::kF32, {shape[0], shape[1], values}, images,
                                      &DetectionFile::Image::boxes);
  *op.mutable_scores() = PaddedOperand(DType::kF32, shape, images, &DetectionFile::Image::scores);
  *op.mutable_classes() = PaddedOperand(DType::kI32, shape, images, &DetectionFile::Image::classes);
  *op.mutable_counts() = Inline(*HostTensor::Make(
      DType::kI32, {shape[0]},
      std::string(reinterpret_cast<const char*>(counts.data()), 4 * counts.size())));
  return counts.size();
}

class Nms final : public Command {
 public:
  explicit Nms(CLI::App& parent)
      : Command(parent, "nms", "Exact non-maximum suppression, at any size"),
        flags_(app(), *v1::NmsOp::descriptor()) {
    CLI::Option* json = app().add_flag("--json", json_, "Print JSON");
    app()
        .add_option("--store-as", store_as_, "Store the results as NAME.indices and so on")
        ->excludes(json);
    app().get_option("SCORES")->required(false);
    app().footer(
        "Without SCORES, BOXES is one file with the scores and classes too: YOLO text, COCO "
        "results, the JSON of detect, or a table with named columns.");
    app()
        .add_option("--columns", columns_,
                    "The names of that table's columns, in place of its headings")
        ->delimiter(',')
        ->allow_extra_args(false);
  }

  absl::Status Run(const Remote& remote) override {
    if (!flags_.Has("scores")) return RunOnFile(remote);
    if (!columns_.empty()) return Invalid("--columns: expected one file, without SCORES");
    v1::NmsRequest request;
    TD_RETURN_IF_ERROR(CheckUtf8(store_as_));
    request.set_store_as(store_as_);
    TD_RETURN_IF_ERROR(flags_.Fill(remote, *request.mutable_op()));
    TD_ASSIGN_OR_RETURN(const auto response, remote.client.Nms(request, remote.options));
    for (const v1::TensorInfo& stored : response.stored()) std::cout << stored.name() << "\n";
    const auto& images = response.images();
    if (!json_) {
      for (int i = 0; i < images.size(); ++i) {
        std::cout << (images.size() > 1 ? absl::StrCat("image ", i, ": ") : "")
                  << KeptTable(images[i]);
      }
      return absl::OkStatus();
    }
    TD_ASSIGN_OR_RETURN(const bool batched, IsBatched(remote, request.op()));
    formats::Json list = formats::Json::array();
    for (const v1::Kept& kept : images) list.push_back(KeptJson(kept));
    std::cout << (batched || list.size() != 1 ? formats::Json{{"images", list}} : list[0]) << "\n";
    return absl::OkStatus();
  }

 private:
  absl::Status RunOnFile(const Remote& remote) {
    if (flags_.Has("classes") || flags_.Has("counts") || flags_.Has("tile_offsets") ||
        !store_as_.empty()) {
      return Invalid("SCORES is required with --classes, --counts, --tile-offsets or --store-as");
    }
    const std::string path = flags_.Take("boxes");
    v1::NmsRequest request;
    TD_RETURN_IF_ERROR(flags_.Fill(remote, *request.mutable_op()));
    TD_ASSIGN_OR_RETURN(
        const auto file,
        DetectionFile::Read(path, columns_, request.op().box_format(), remote.reading));
    request.mutable_op()->set_box_format(file.format);
    formats::Json list = formats::Json::array();
    std::string text;
    for (std::span<const DetectionFile::Image> left = file.images; !left.empty();) {
      const size_t count = FillBatch(left, *request.mutable_op());
      TD_ASSIGN_OR_RETURN(auto response, remote.client.Nms(request, remote.options));
      for (size_t i = 0; i < count; ++i) {
        v1::Kept& kept = *response.mutable_images(static_cast<int>(i));
        for (int32_t& index : *kept.mutable_indices()) index = left[i].rows.at(index);
        list.push_back(KeptJson(kept));
        if (file.names_images) list.back()["image"] = left[i].id;
        absl::StrAppend(&text, file.names_images ? "image " + left[i].id.dump() + ": " : "",
                        KeptTable(kept));
      }
      left = left.subspan(count);
    }
    std::cout << (json_ ? (file.names_images ? formats::Json{{"images", list}} : list[0]).dump() +
                              "\n"
                        : text);
    return absl::OkStatus();
  }

  // The form of the JSON follows the rank of the boxes, so that a batch of one is still a batch.
  static absl::StatusOr<bool> IsBatched(const Remote& remote, const v1::NmsOp& op) {
    if (op.has_tile_offsets()) return false;
    if (op.boxes().has_tensor()) return op.boxes().tensor().shape_size() == 3;
    TD_ASSIGN_OR_RETURN(const TensorSpec spec,
                        remote.client.Stat(op.boxes().name(), remote.options));
    return spec.rank() == 3;
  }

  OpFlags flags_;
  bool json_ = false;
  std::string store_as_;
  std::vector<std::string> columns_;
};

}  // namespace

void AddNmsCommand(CLI::App& app, Commands& commands) {
  commands.push_back(std::make_unique<Nms>(app));
}

}  // namespace tensord::cli
