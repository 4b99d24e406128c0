// Photos in, boxes out: in tensord's own JSON, and in DeepStack's.
#include <absl/strings/str_replace.h>
#include <absl/time/time.h>

#include "tensord/formats/photo.h"
#include "tensord/formats/photo_report.h"
#include "tensord/proto/convert.h"
#include "tensord/proto/detections.h"
#include "tensord/proto/result_status.h"
#include "tensord/server/api/photos.h"
#include "tensord/server/http/form.h"
#include "tensord/server/http/routes.h"

namespace tensord::server {
namespace {

// Room for a form's other fields.
constexpr int64_t kMaxPhotoBody = formats::kMaxPhotoBytes + (64 << 10);

// The photos of a request and its options, from its query and its body.
class PhotoQuery {
 public:
  absl::Status Read(const Caller& caller, HttpRequest& request, bool is_deepstack) {
    is_deepstack_ = is_deepstack;
    for (const auto& [name, text] : request.query) TD_RETURN_IF_ERROR(SetOption(name, text));
    if (!HoldsForm(request)) {
      if (request.body.empty())
        return Invalid("expected a photo as the body, or as the form field 'image', got none");
      AddPhoto("", std::move(request.body));
      return absl::OkStatus();
    }
    TD_RETURN_IF_ERROR(caller.origin.Hold(2 * std::ssize(request.body), "the form"));
    TD_ASSIGN_OR_RETURN(const std::vector<FormField> fields, ReadForm(request));
    if (std::ranges::count(fields, "image", &FormField::name) == 0) {
      return Invalid("expected a photo in the form field 'image', got no such field");
    }
    for (const auto& [name, filename, value] : fields) {
      if (name == "image") {
        AddPhoto(filename, std::string(value));
      } else {
        TD_RETURN_IF_ERROR(SetOption(name, std::string(value)));
      }
    }
    return absl::OkStatus();
  }

  // If there is one photo, its error is the request's.
  absl::StatusOr<v1::DetectPhotosResponse> Detect(const Handlers& handlers, const Caller& caller,
                                                  const std::string& model) {
    TD_RETURN_IF_ERROR(CheckUtf8(model));
    photos_.set_model(model);
    Caller hurried = caller;
    hurried.interrupt = WithTimeout(caller.interrupt, timeout_);
    TD_ASSIGN_OR_RETURN(auto response,
                        handlers.Call<v1::DetectPhotosResponse>(hurried, std::move(photos_)));
    if (response.photos_size() == 1) TD_RETURN_IF_ERROR(StatusOf(response.photos(0)));
    return response;
  }

  const std::vector<std::string>& filenames() const { return filenames_; }

 private:
  void AddPhoto(const std::string& filename, std::string file) {
    filenames_.push_back(filename);
    photos_.add_photos()->set_file(std::move(file));
  }

  absl::Status SetOption(const std::string& spelt, const std::string& text) {
    constexpr size_t kLongestOption = 32 << 10;
    const std::string name = absl::StrReplaceAll(spelt, {{"-", "_"}});
    if (is_deepstack_ && name == "api_key") return absl::OkStatus();
    if ((option_bytes_ += text.size()) > kLongestOption) {
      return Invalid(Quoted(spelt), ": expected at most ", BytesText(kLongestOption),
                     " of options");
    }
    if (is_deepstack_ && name == "min_confidence") {
      photos_.mutable_options()->set_score_inclusive(true);
      return InContext(name, SetPhotoOption("score_threshold", text, photos_));
    }
    if (name != "timeout") return SetPhotoOption(name, text, photos_);
    absl::Duration timeout;
    if (!absl::ParseDuration(text, &timeout) || timeout <= absl::ZeroDuration()) {
      return Invalid("timeout: expected a duration such as 2s or 500ms, got ", Quoted(text));
    }
    timeout_ = absl::ToChronoNanoseconds(timeout);
    return absl::OkStatus();
  }

  bool is_deepstack_ = false;
  size_t option_bytes_ = 0;
  v1::DetectPhotosRequest photos_;
  std::vector<std::string> filenames_;
  std::chrono::nanoseconds timeout_{};
};

// JSON takes many times the memory of the message that it is made from, and a mask is drawn out to
// the size of its photo.
absl::Status HoldJson(const Caller& caller, const v1::PhotoResult& photo) {
  constexpr int64_t kBytesPerNumber = 64;
  const v1::Detections& found = photo.detections();
  const int64_t numbers = 32 + int64_t{24} * found.scores_size() + found.keypoints_size() +
                          int64_t{3} * found.track_boxes_size();
  TD_RETURN_IF_ERROR(caller.origin.Hold(kBytesPerNumber * numbers, "the answer"));
  for (int i = 0; found.has_masks() && i < found.scores_size(); ++i) {
    TD_RETURN_IF_ERROR(engine::Check(caller.interrupt));
    const Mask mask(found.masks(), i, photo.size().width(), photo.size().height());
    TD_RETURN_IF_ERROR(
        caller.origin.Hold(kBytesPerNumber * std::ssize(mask.RunLengths()), "the answer"));
  }
  return absl::OkStatus();
}

absl::StatusOr<HttpResponse> DetectAsJson(const Handlers& handlers, const Caller& caller,
                                          HttpRequest& request) {
  PhotoQuery query;
  TD_RETURN_IF_ERROR(query.Read(caller, request, false));
  TD_ASSIGN_OR_RETURN(auto response, query.Detect(handlers, caller, request.name));
  formats::PhotoReport report;
  for (int i = 0; i < response.photos_size(); ++i) {
    TD_RETURN_IF_ERROR(HoldJson(caller, response.photos(i)));
    report.Add(query.filenames()[i], std::move(*response.mutable_photos(i)));
  }
  return HttpResponse{.body = report.Whole().AsJson()};
}

absl::StatusOr<HttpResponse> DetectAsDeepStack(const Handlers& handlers, const Caller& caller,
                                               HttpRequest& request, const std::string& model) {
  PhotoQuery query;
  TD_RETURN_IF_ERROR(query.Read(caller, request, true));
  if (query.filenames().size() != 1)
    return Invalid("expected one image, got ", query.filenames().size());
  TD_ASSIGN_OR_RETURN(auto response, query.Detect(handlers, caller, model));
  v1::PhotoResult& photo = *response.mutable_photos(0);
  photo.mutable_detections()->clear_masks();
  TD_RETURN_IF_ERROR(HoldJson(caller, photo));
  const auto whole = [](float edge, int32_t side) {
    return std::lround(std::clamp<double>(edge, 0, side));
  };
  formats::Json predictions = formats::Json::array();
  for (int i = 0; const Detection& found : Unpack(photo.detections())) {
    predictions.push_back(
        {{"label", photo.labels().empty() ? absl::StrCat(found.class_id) : photo.labels(i++)},
         {"confidence", found.score},
         {"x_min", whole(found.box[0], photo.size().width())},
         {"y_min", whole(found.box[1], photo.size().height())},
         {"x_max", whole(found.box[2], photo.size().width())},
         {"y_max", whole(found.box[3], photo.size().height())}});
    if (found.track) predictions.back()["track"] = *found.track;
  }
  formats::Json answer = {{"success", true},
                          {"predictions", std::move(predictions)},
                          {"truncated", photo.detections().truncated()}};
  if (!photo.warnings().empty()) answer["warnings"] = photo.warnings();
  return HttpResponse::Of(answer);
}

}  // namespace

void AddPhotoRoutes(const Handlers& handlers, const std::string& deepstack_model, Routes& routes) {
  for (const char* pattern : {"/v1/detect/{name}", "/v1/detect"}) {
    routes.push_back({"POST", pattern, Method::kUses,
                      std::bind_front(DetectAsJson, std::cref(handlers)), kMaxPhotoBody});
  }
  const auto deepstack = [&handlers, deepstack_model](const Caller& caller, HttpRequest& request) {
    return DetectAsDeepStack(handlers, caller, request,
                             request.name.empty() ? deepstack_model : request.name);
  };
  for (const char* pattern : {"/v1/vision/detection", "/v1/vision/custom/{name}"}) {
    routes.push_back({"POST", pattern, Method::kUses, deepstack, kMaxPhotoBody, true});
  }
}

}  // namespace tensord::server
