#include "tensord/server/api/inference/tracked_head.h"

#include "tensord/server/api/responses.h"

namespace tensord::server {
namespace {

template <typename T>
absl::Status AddFetched(const char* name, DType dtype, Shape shape, const std::vector<T>& values,
                        engine::Outcome& outcome) {
  std::string bytes(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T));
  TD_ASSIGN_OR_RETURN(HostTensor tensor,
                      HostTensor::Make(dtype, std::move(shape), std::move(bytes)));
  outcome.fetched.push_back({name, std::move(tensor)});
  return absl::OkStatus();
}

}  // namespace

absl::Status AddTrackOutputs(RequestFrames& frames, engine::Outcome& outcome) {
  v1::DetectResponse response;
  AddResults(outcome, response);
  TD_RETURN_IF_ERROR(frames.Track(response));
  outcome.warnings.assign(response.warnings().begin(), response.warnings().end());
  const int64_t images = response.images_size();
  const int64_t rows = outcome.Find("scores")->spec.dim(1);
  std::vector<int64_t> tracks(images * rows, -1);
  std::vector<float> boxes(4 * images * rows);
  std::vector<int64_t> numbers;
  for (const v1::Detections& found : response.images()) {
    std::ranges::copy(found.tracks(), tracks.begin() + std::ssize(numbers) * rows);
    std::ranges::copy(found.track_boxes(), boxes.begin() + std::ssize(numbers) * rows * 4);
    numbers.push_back(found.frame().number());
  }
  TD_RETURN_IF_ERROR(AddFetched(kTrackOutputs[0], DType::kI64, {images, rows}, tracks, outcome));
  TD_RETURN_IF_ERROR(AddFetched(kTrackOutputs[1], DType::kF32, {images, rows, 4}, boxes, outcome));
  return AddFetched(kTrackOutputs[2], DType::kI64, {images}, numbers, outcome);
}

}  // namespace tensord::server
