#include "tensord/server/api/inference/photos.h"

#include <absl/strings/str_join.h>

#include "tensord/engine/ops/detect_options.h"
#include "tensord/proto/detections.h"
#include "tensord/proto/result_status.h"
#include "tensord/server/api/inference/infer.h"
#include "tensord/server/api/inference/tensors.h"
#include "tensord/server/api/limits.h"
#include "tensord/server/api/photos.h"

namespace tensord::server {
namespace {

using PhotoResults = google::protobuf::RepeatedPtrField<v1::PhotoResult>;

// In raw data, each element of a BYTES tensor follows its length, which takes four bytes.
absl::Status SplitFiles(const Caller& caller, const std::string& note,
                        v1::DetectPhotosRequest& photos) {
  v1::Tensor holder;
  if (!holder.ParseFromString(note))
    return absl::InternalError("the raw data was not left in the message");
  TD_ASSIGN_OR_RETURN(const engine::ExternalRange raw, engine::DataLeftIn(caller.message, holder));
  TD_RETURN_IF_ERROR(caller.origin.Hold(raw.length, "the photos"));
  for (int64_t at = 0; at < raw.length && photos.photos_size() <= kMaxJobs;) {
    uint32_t length = 0;
    const bool has_length =
        raw.length - at >= 4 &&
        raw.memory->CopyToHost(raw.offset + at, {reinterpret_cast<char*>(&length), 4});
    if (!has_length || length > raw.length - at - 4) {
      return Invalid("expected each file to follow its length in 4 bytes, as BYTES data does");
    }
    std::string& file = *photos.add_photos()->mutable_file();
    file.resize(length);
    raw.memory->CopyToHost(raw.offset + at + 4, file);
    at += 4 + int64_t{length};
  }
  return absl::OkStatus();
}

absl::Status ReadFiles(const Caller& caller, const inference::ModelInferRequest& request,
                       v1::DetectPhotosRequest& photos) {
  const auto& input = request.inputs(0);
  TD_ASSIGN_OR_RETURN(const auto window, WindowOf(input.parameters()));
  if (window) return Invalid("expected files in the request; only UINT8 pixels may be shared");
  if (request.raw_input_contents_size() + (input.contents().ByteSizeLong() > 0 ? 1 : 0) > 1) {
    return Invalid("expected its contents, or one entry of raw_input_contents");
  }
  for (const std::string& note : request.raw_input_contents()) {
    TD_RETURN_IF_ERROR(SplitFiles(caller, note, photos));
  }
  for (const std::string& file : input.contents().bytes_contents()) {
    TD_RETURN_IF_ERROR(caller.origin.Hold(128 + std::ssize(file), "the photos"));
    photos.add_photos()->set_file(file);
  }
  TD_ASSIGN_OR_RETURN(const TensorSpec spec,
                      TensorSpec::Make(DType::kU8, {input.shape().begin(), input.shape().end()}));
  if (spec.elements() == photos.photos_size()) return absl::OkStatus();
  return Invalid("expected ", spec.elements(), " files, as its shape says, and at most ", kMaxJobs,
                 ", got ", photos.photos_size());
}

absl::Status ReadPhotos(const Caller& caller, const inference::ModelInferRequest& request,
                        v1::DetectPhotosRequest& photos) {
  if (request.inputs_size() != 1 || request.inputs(0).name() != "image") {
    return Invalid("inputs: expected one, named 'image'");
  }
  if (request.inputs(0).datatype() == "BYTES") {
    return InContext("the input 'image'", ReadFiles(caller, request, photos));
  }
  TD_ASSIGN_OR_RETURN(auto operands, ReadInputs(request));
  *photos.add_photos()->mutable_pixels() = std::move(operands["image"]);
  return absl::OkStatus();
}

// One of a detector's outputs. Those with rows are padded to the most detections of any photo.
struct PhotoOutput {
  const char* name;
  const char* datatype;
  Shape shape;  // Without the batch axis. A leading -1 is the number of detections.
  std::string_view (*bytes_of)(const v1::Detections&) = nullptr;
};

template <typename Values>
std::string_view RawBytes(const Values& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(*values.data())};
}

std::vector<PhotoOutput> OutputsOf(const ServedModel& model, bool is_tracked = false) {
  using Found = const v1::Detections&;
  std::vector<PhotoOutput> outputs = {
      {"boxes", "FP32", {-1, 4}, [](Found found) { return RawBytes(found.boxes()); }},
      {"scores", "FP32", {-1}, [](Found found) { return RawBytes(found.scores()); }},
      {"classes", "INT32", {-1}, [](Found found) { return RawBytes(found.classes()); }},
      {"indices", "INT32", {-1}, [](Found found) { return RawBytes(found.anchors()); }},
      {"counts", "INT32", {}},
      {"invalid", "INT32", {}},
      {"truncated", "BOOL", {}},
      {"image_sizes", "INT32", {2}}};
  if (!model.labels.names().empty()) outputs.push_back({"labels", "BYTES", {-1}});
  const v1::DetectOp& detect = model.recipe->detect;
  const kernels::HeadDescription head = *engine::ReadDetectOptions(detect)->description;
  if (head.Has(kernels::Part::kKeypoints) || detect.has_keypoints()) {
    outputs.push_back({"keypoints", "FP32", {-1, -1, 3}, [](Found found) {
                         return RawBytes(found.keypoints());
                       }});
  }
  if (head.Has(kernels::Part::kAngle)) {
    outputs.push_back({"rotated_boxes", "FP32", {-1, 5}, [](Found found) {
                         return RawBytes(found.rotated_boxes());
                       }});
  }
  if (detect.has_protos()) {
    outputs.push_back({"masks", "UINT8", {-1, -1, -1}, [](Found found) {
                         return RawBytes(found.masks().bits());
                       }});
    outputs.push_back({"mask_grids", "FP32", {6}});
  }
  if (is_tracked) {
    outputs.push_back(
        {"tracks", "INT64", {-1}, [](Found found) { return RawBytes(found.tracks()); }});
    outputs.push_back({"track_boxes", "FP32", {-1, 4}, [](Found found) {
                         return RawBytes(found.track_boxes());
                       }});
    outputs.push_back({"frames", "INT64", {}});
  }
  return outputs;
}

// One photo's bytes for an output that is not a plain copy of a list in its detections.
std::string SummaryOf(std::string_view name, const v1::PhotoResult& photo, int64_t rows) {
  const v1::Detections& found = photo.detections();
  const auto packed = []<typename T>(std::initializer_list<T> values) {
    return std::string(RawBytes(std::span(values)));
  };
  if (name == "counts") return packed({found.scores_size()});
  if (name == "invalid") return packed({found.invalid()});
  if (name == "truncated") return packed({found.truncated()});
  if (name == "frames") return packed({found.frame().number()});
  if (name == "image_sizes") return packed({photo.size().width(), photo.size().height()});
  if (name == "mask_grids") {
    const v1::Size& size = found.masks().size();
    return std::string(RawBytes(found.masks().extent())) +
           packed({static_cast<float>(size.width()), static_cast<float>(size.height())});
  }
  std::string labels;
  for (int row = 0; row < rows; ++row) {
    const std::string label = row < photo.labels_size() ? photo.labels(row) : "";
    labels += packed({static_cast<uint32_t>(label.size())}) + label;
  }
  return labels;
}

absl::Status AddOutput(const PhotoOutput& output, const PhotoResults& photos, const Caller& caller,
                       inference::ModelInferResponse& response) {
  const auto count_of = [](const v1::PhotoResult& photo) {
    return photo.detections().scores_size();
  };
  const v1::PhotoResult& fullest = photos.empty() ? v1::PhotoResult::default_instance()
                                                  : *std::ranges::max_element(photos, {}, count_of);
  const int64_t rows = count_of(fullest);
  const std::string_view name = output.name;
  Shape shape = output.shape;
  if (!shape.empty() && shape[0] == -1) shape[0] = rows;
  if (name == "keypoints")
    shape[1] = fullest.detections().keypoints_size() / std::max<int64_t>(3 * rows, 1);
  if (name == "masks") {
    const v1::Size& size = fullest.detections().masks().size();
    shape = {rows, size.height(), LineBytesOf(size)};
  }
  auto& tensor = *response.add_outputs();
  tensor.set_name(output.name);
  tensor.set_datatype(output.datatype);
  tensor.add_shape(photos.size());
  tensor.mutable_shape()->Add(shape.begin(), shape.end());
  std::string& data = *response.add_raw_output_contents();
  // As in the outputs of detect, a class, an index or a track in the padding is -1.
  const char padding = name == "classes" || name == "indices" || name == "tracks" ? '\xFF' : '\0';
  for (const v1::PhotoResult& photo : photos) {
    std::string part = output.bytes_of != nullptr ? std::string(output.bytes_of(photo.detections()))
                                                  : SummaryOf(name, photo, rows);
    if (output.bytes_of != nullptr)
      part.resize(output.bytes_of(fullest.detections()).size(), padding);
    TD_RETURN_IF_ERROR(caller.origin.Hold(3 * std::ssize(part), "the answer"));
    data += part;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<PhotoOutput>> ChosenOutputs(
    const ServedModel& model, bool is_tracked, const inference::ModelInferRequest& request) {
  std::vector<PhotoOutput> offered = OutputsOf(model, is_tracked);
  if (request.outputs().empty()) return offered;
  std::vector<PhotoOutput> chosen;
  for (const auto& wanted : request.outputs()) {
    const auto found = std::ranges::find(offered, wanted.name(), &PhotoOutput::name);
    if (found == offered.end()) {
      const auto name = [](std::string* text, const PhotoOutput& one) { *text += one.name; };
      return Invalid("outputs: expected some of ", absl::StrJoin(offered, ", ", name),
                     ", each once, got ", Quoted(wanted.name()));
    }
    TD_ASSIGN_OR_RETURN(const auto window, WindowOf(wanted.parameters()));
    if (window) return Invalid("outputs: expected none in shared memory for a detector");
    chosen.push_back(*found);
    offered.erase(found);
  }
  return chosen;
}

}  // namespace

void DescribeDetector(const ServedModel& model, inference::ModelMetadataResponse& metadata) {
  const auto describe = [](auto& tensor, const PhotoOutput& what) {
    tensor.set_name(what.name);
    tensor.set_datatype(what.datatype);
    tensor.add_shape(-1);
    tensor.mutable_shape()->Add(what.shape.begin(), what.shape.end());
  };
  describe(*metadata.add_inputs(), {"image", "BYTES"});
  for (const PhotoOutput& output : OutputsOf(model)) describe(*metadata.add_outputs(), output);
}

absl::StatusOr<engine::Outcome> InferOnPhotos(Runtime& runtime, Metrics& metrics,
                                              const Model& model, const Caller& caller,
                                              const inference::ModelInferRequest& request,
                                              inference::ModelInferResponse& response) {
  TD_RETURN_IF_ERROR(CheckSizes(request));
  TD_ASSIGN_OR_RETURN(const auto timeout, TimeoutOf(request.parameters()));
  v1::DetectPhotosRequest photos;
  for (const auto& [name, parameter] : request.parameters()) {
    if (!IsReserved(name)) TD_RETURN_IF_ERROR(SetPhotoOption(name, TextOf(parameter), photos));
  }
  TD_ASSIGN_OR_RETURN(const auto outputs,
                      ChosenOutputs(*model.detector, photos.has_tracking(), request));
  TD_RETURN_IF_ERROR(ReadPhotos(caller, request, photos));
  Caller hurried = caller;
  hurried.interrupt = WithTimeout(caller.interrupt, timeout);
  v1::DetectPhotosResponse detected;
  TD_RETURN_IF_ERROR(DetectPhotos(runtime, metrics, hurried, *model.detector, photos, detected));

  engine::Outcome times;
  for (int i = 0; i < detected.photos_size(); ++i) {
    const v1::PhotoResult& photo = detected.photos(i);
    TD_RETURN_IF_ERROR(InContext(absl::StrCat("image ", i), StatusOf(photo)));
    times.queue_time += std::chrono::nanoseconds(photo.timings().queue_ns());
    times.compute_time += std::chrono::nanoseconds(photo.timings().compute_ns());
    times.batched_requests = photo.timings().batched_requests();
    times.warnings.insert(times.warnings.end(), photo.warnings().begin(), photo.warnings().end());
  }
  if (!times.warnings.empty()) {
    (*response.mutable_parameters())["warnings"].set_string_param(
        absl::StrJoin(times.warnings, "\n"));
  }
  for (const PhotoOutput& output : outputs) {
    TD_RETURN_IF_ERROR(AddOutput(output, detected.photos(), caller, response));
  }
  return times;
}

}  // namespace tensord::server
