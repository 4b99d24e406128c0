#include "tensord/server/api/photos.h"

#include "tensord/core/nearest.h"
#include "tensord/engine/ops/photos.h"
#include "tensord/proto/op_text.h"
#include "tensord/server/api/jobs.h"
#include "tensord/server/api/limits.h"
#include "tensord/server/api/responses.h"
#include "tensord/server/api/tracking.h"
#include "tensord/server/models/photo_program.h"

namespace tensord::server {
namespace {

// One photo of a request, from its source to its planned program.
class PlannedPhoto {
 public:
  absl::Status Plan(Runtime& runtime, const Caller& caller, const ServedModel& model,
                    const PhotoOptions& options, const v1::Photo& photo) {
    TD_ASSIGN_OR_RETURN(const engine::ProgramInput input,
                        photo.has_pixels()
                            ? InContext("pixels", OpenPixels(runtime, photo.pixels()))
                            : OpenFile(runtime, photo.file()));
    TD_RETURN_IF_ERROR(program_.Plan(model, options, input, size_, ContextOf(runtime, caller)));
    return HoldImages(program());
  }

  engine::Program& program() { return program_.program(); }
  kernels::Size size() const { return size_; }

 private:
  absl::StatusOr<engine::ProgramInput> OpenFile(Runtime& runtime, const std::string& bytes) {
    TD_ASSIGN_OR_RETURN(file_, runtime.photo_decoder().Open(bytes));
    size_ = file_.upright_size();
    return engine::ProgramInput{&file_};
  }

  absl::StatusOr<engine::ProgramInput> OpenPixels(Runtime& runtime, const v1::Operand& pixels) {
    if (pixels.has_name()) {
      TD_ASSIGN_OR_RETURN(const engine::TensorRef stored,
                          Store::Snapshot(runtime.store).Find(pixels.name()));
      TD_RETURN_IF_ERROR(ReadSize(stored->spec));
      return engine::ProgramInput{stored};
    }
    const v1::DType dtype = pixels.has_shared() ? pixels.shared().dtype() : pixels.tensor().dtype();
    const auto& shape = pixels.has_shared() ? pixels.shared().shape() : pixels.tensor().shape();
    v1::TensorInfo info;
    info.set_dtype(dtype);
    *info.mutable_shape() = shape;
    TD_ASSIGN_OR_RETURN(const TensorSpec spec, SpecFromProto(info));
    TD_RETURN_IF_ERROR(ReadSize(spec));
    // As a batch of one, it can be stacked with other frames of its size.
    frame_ = pixels;
    auto& batch = frame_.has_shared() ? *frame_.mutable_shared()->mutable_shape()
                                      : *frame_.mutable_tensor()->mutable_shape();
    batch.Clear();
    for (const int length : {1, size_.height, size_.width, 3}) batch.Add(length);
    return engine::ProgramInput{&frame_};
  }

  absl::Status ReadSize(const TensorSpec& spec) {
    TD_ASSIGN_OR_RETURN(size_, engine::SizeOfPixels(spec));
    if (spec.rank() == 3 || spec.dim(0) == 1) return absl::OkStatus();
    return Invalid("expected one frame, got ", spec.ToString());
  }

  engine::PhotoFile file_;
  v1::Operand frame_;
  kernels::Size size_;
  PhotoProgram program_;
};

// Whether to report an error in the photo's own result. Any other error fails the whole call, so
// that a client can tell that it may retry.
bool IsPhotosOwn(const absl::Status& error, int photos) {
  return absl::IsInvalidArgument(error) || absl::IsNotFound(error) || absl::IsOutOfRange(error) ||
         (absl::IsResourceExhausted(error) && photos > 1);
}

absl::Status TrackPhotos(RequestFrames& frames, v1::DetectPhotosResponse& response) {
  std::vector<RequestFrames::Image> images;
  for (v1::PhotoResult& photo : *response.mutable_photos()) {
    images.push_back(
        {photo.code() == 0 ? photo.mutable_detections() : nullptr, photo.mutable_warnings()});
  }
  TD_RETURN_IF_ERROR(frames.Track(images));
  for (int i = 0; i < response.photos_size(); ++i) {
    const absl::Status& status = images[i].status;
    if (status.ok()) continue;
    if (!IsPhotosOwn(status, response.photos_size()) && !absl::IsAborted(status)) return status;
    SetError(status, *response.mutable_photos(i));
  }
  return absl::OkStatus();
}

absl::Status FillResult(const Caller& caller, const ServedModel& model, kernels::Size size,
                        engine::Outcome& outcome, v1::PhotoResult& result) {
  v1::DetectResponse detected;
  AddResults(outcome, detected);
  result.mutable_detections()->Swap(detected.mutable_images(0));
  result.mutable_warnings()->Swap(detected.mutable_warnings());
  result.mutable_size()->set_width(size.width);
  result.mutable_size()->set_height(size.height);
  *result.mutable_timings() = TimingsOf(outcome);
  if (model.labels.names().empty()) return absl::OkStatus();
  for (const int32_t id : result.detections().classes()) {
    std::string label = model.labels.Of(id);
    TD_RETURN_IF_ERROR(caller.origin.Hold(64 + 2 * std::ssize(label), "the answer"));
    result.add_labels(std::move(label));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status SetPhotoOption(const std::string& name, const std::string& text,
                            v1::DetectPhotosRequest& request) {
  if (IsTrackingOption(name)) return SetTrackingOption(name, text, *request.mutable_tracking());
  google::protobuf::Message* holder = request.mutable_options();
  if (name == "tile_size" || name == "tile_margin") holder = &request;
  const auto* field = holder->GetDescriptor()->FindFieldByName(name);
  if (field == nullptr || Holds<v1::Operand>(*field)) {
    std::vector<std::string> known = FieldNames(*v1::DetectOp::descriptor());
    std::ranges::copy(TrackingOptionNames(), std::back_inserter(known));
    return Invalid("expected an option of detect, got ", Quoted(name), DidYouMean(name, known));
  }
  return InContext(name, ParseAttribute(text, field, *holder));
}

absl::Status DetectPhotos(Runtime& runtime, Metrics& metrics, const Caller& caller,
                          const ServedModel& model, const v1::DetectPhotosRequest& request,
                          v1::DetectPhotosResponse& response) {
  const int count = request.photos_size();
  if (count > kMaxJobs) return Invalid("photos: expected at most ", kMaxJobs, ", got ", count);
  TD_ASSIGN_OR_RETURN(const PhotoOptions options, PhotoOptions::Of(model, request));
  TD_RETURN_IF_ERROR(caller.origin.Hold(int64_t{8192} * count, "the plan"));

  RequestFrames frames(runtime, metrics, caller);
  if (request.has_tracking()) TD_RETURN_IF_ERROR(frames.Join(request.tracking(), count));

  std::vector<PlannedPhoto> planned(count);
  std::vector<absl::Status> statuses(count);
  std::vector<engine::Program*> programs;
  for (int i = 0; i < count; ++i) {
    TD_RETURN_IF_ERROR(engine::Check(caller.interrupt));
    statuses[i] = planned[i].Plan(runtime, caller, model, options, request.photos(i));
    if (statuses[i].ok()) programs.push_back(&planned[i].program());
  }
  if (programs.empty()) TD_RETURN_IF_ERROR(PhotoProgram::Check(model, options));

  auto outcomes = runtime.batcher.RunAll(programs, caller.interrupt, kMaxBatchResponseBytes);
  auto next = outcomes.begin();
  for (int i = 0; i < count; ++i) {
    absl::StatusOr<engine::Outcome> outcome = statuses[i].ok() ? std::move(*next++) : statuses[i];
    v1::PhotoResult& result = *response.add_photos();
    if (outcome.ok()) {
      metrics.RecordRun(*outcome);
      TD_RETURN_IF_ERROR(FillResult(caller, model, planned[i].size(), *outcome, result));
    } else if (IsPhotosOwn(outcome.status(), count)) {
      SetError(outcome.status(), result);
    } else {
      return outcome.status();
    }
    metrics.RecordPhoto(model.name, outcome);
  }
  return request.has_tracking() ? TrackPhotos(frames, response) : absl::OkStatus();
}

}  // namespace tensord::server
