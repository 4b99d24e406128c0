#include "tensord/server/api/responses.h"

#include <cstring>
#include <numeric>

#include "tensord/proto/convert.h"

namespace tensord::server {
namespace {

// One image's part of the fetched outputs of detect or nms.
class ImageRows {
 public:
  ImageRows(engine::Outcome& outcome, int64_t image)
      : outcome_(outcome), image_(image), count_(Entry<int32_t>("counts")[0]) {}

  template <typename T>
  std::span<const T> Entry(const char* name) const {
    const HostTensor& tensor = *outcome_.Find(name);
    const size_t each = tensor.values<T>().size() / tensor.spec.dim(0);
    return tensor.values<T>().subspan(image_ * each, each);
  }

  // The rows in use. Empty if the output was not fetched, or has been taken.
  template <typename T>
  std::span<const T> Rows(const char* name) const {
    const HostTensor* tensor = outcome_.Find(name);
    if (tensor == nullptr || tensor->bytes.empty()) return {};
    const std::span<const T> all = Entry<T>(name);
    return all.first(all.size() / tensor->spec.dim(1) * count_);
  }

  template <typename T>
  void Copy(const char* name, google::protobuf::RepeatedField<T>* field) const {
    const std::span<const T> values = Rows<T>(name);
    field->Add(values.data(), values.data() + values.size());
  }

  template <typename Message>
  void CopyShared(Message& message) const {
    message.set_invalid(Entry<int32_t>("invalid")[0]);
    message.set_truncated(Entry<uint8_t>("truncated")[0] != 0);
    Copy("boxes", message.mutable_boxes());
    Copy("rotated_boxes", message.mutable_rotated_boxes());
    Copy("scores", message.mutable_scores());
    Copy("classes", message.mutable_classes());
  }

 private:
  engine::Outcome& outcome_;
  int64_t image_;
  int32_t count_;
};

// Takes an output's bytes, with the padding between the images' rows removed in place.
std::string TakeJoined(HostTensor& padded, std::span<const int32_t> counts) {
  std::string bytes = std::exchange(padded.bytes, {});
  const size_t image_bytes = bytes.size() / counts.size();
  const size_t row_bytes = image_bytes / padded.spec.dim(1);
  size_t filled = 0;
  for (size_t image = 0; image < counts.size(); ++image) {
    const size_t first = image * image_bytes;
    if (first > filled) std::memmove(&bytes[filled], &bytes[first], counts[image] * row_bytes);
    filled += counts[image] * row_bytes;
  }
  bytes.resize(filled);
  return bytes;
}

// Takes the outputs that RawRows has a field for, if the result is long enough to gain from that.
template <typename Response>
void TakeRawRows(engine::Outcome& outcome, Response& response) {
  constexpr int64_t kLeastRows = 64;
  const HostTensor* fetched_counts = outcome.Find("counts");
  if (fetched_counts == nullptr) return;
  const std::span<const int32_t> counts = fetched_counts->values<int32_t>();
  if (std::accumulate(counts.begin(), counts.end(), int64_t{0}) < kLeastRows) return;
  v1::RawRows& raw = *response.mutable_raw();
  for (engine::Fetched& output : outcome.fetched) {
    const auto* field = v1::RawRows::descriptor()->FindFieldByName(output.name);
    if (field == nullptr || field->is_repeated() || output.tensor.bytes.empty()) continue;
    v1::RawRows::GetReflection()->SetString(&raw, field, TakeJoined(output.tensor, counts));
  }
  raw.mutable_counts()->Add(counts.begin(), counts.end());
}

int64_t FetchedImages(engine::Outcome& outcome) {
  const HostTensor* counts = outcome.Find("counts");
  return counts != nullptr ? counts->spec.elements() : 0;
}

void CopyMasks(const ImageRows& rows, v1::Masks& masks) {
  const std::span<const char> bits = rows.Rows<char>("masks");
  masks.mutable_bits()->assign(bits.data(), bits.size());
  const std::span<const float> grid = rows.Entry<float>("mask_grids");
  masks.mutable_extent()->Add(grid.data(), grid.data() + 4);
  masks.mutable_size()->set_width(static_cast<int32_t>(grid[4]));
  masks.mutable_size()->set_height(static_cast<int32_t>(grid[5]));
}

}  // namespace

int64_t ImagesOf(const engine::Program& program) {
  const auto counts =
      std::ranges::find(program.outputs, engine::OutputSpec::kCounts, &engine::Output::kind);
  return counts != program.outputs.end() && counts->read_by_host ? counts->view.spec.elements() : 0;
}

absl::Status HoldImages(engine::Program& program) {
  constexpr int64_t kBytesPerImage = 1024;
  const int64_t images = ImagesOf(program);
  if (images == 0) return absl::OkStatus();
  program.answer_copies = 3;
  return program.origin.Hold(kBytesPerImage * images, "the answer");
}

v1::Timings TimingsOf(const engine::Outcome& outcome) {
  v1::Timings timings;
  timings.set_queue_ns(outcome.queue_time.count());
  timings.set_copy_ns(outcome.copy_time.count());
  timings.set_compute_ns(outcome.compute_time.count());
  timings.set_batched_requests(outcome.batched_requests);
  timings.set_decode_ns(outcome.stage_times.decode.count());
  timings.set_resize_ns(outcome.stage_times.resize.count());
  timings.set_model_ns(outcome.stage_times.model.count());
  return timings;
}

void AddResults(engine::Outcome& outcome, v1::DetectResponse& response, bool allow_raw) {
  response.mutable_warnings()->Add(outcome.warnings.begin(), outcome.warnings.end());
  if (allow_raw) TakeRawRows(outcome, response);
  for (int64_t image = 0; image < FetchedImages(outcome); ++image) {
    const ImageRows rows(outcome, image);
    v1::Detections& detections = *response.add_images();
    rows.CopyShared(detections);
    rows.Copy("anchors", detections.mutable_anchors());
    rows.Copy("tiles", detections.mutable_tiles());
    rows.Copy("keypoints", detections.mutable_keypoints());
    if (outcome.Find("masks") != nullptr) CopyMasks(rows, *detections.mutable_masks());
  }
}

void AddResults(engine::Outcome& outcome, v1::NmsResponse& response, bool allow_raw) {
  if (allow_raw) TakeRawRows(outcome, response);
  for (int64_t image = 0; image < FetchedImages(outcome); ++image) {
    const ImageRows rows(outcome, image);
    v1::Kept& kept = *response.add_images();
    rows.CopyShared(kept);
    rows.Copy("indices", kept.mutable_indices());
  }
}

void AddResults(engine::Outcome& outcome, v1::DecodeBoxesResponse& response) {
  if (HostTensor* boxes = outcome.Find("boxes"))
    *response.mutable_boxes() = ToProto(std::move(*boxes));
}

void AddResults(engine::Outcome& outcome, v1::SortResponse& response) {
  if (outcome.fetched.empty()) return;
  *response.mutable_values() = ToProto(std::move(*outcome.Find("values")));
  *response.mutable_indices() = ToProto(std::move(*outcome.Find("indices")));
}

void AddResults(engine::Outcome& outcome, v1::RunResponse& response) {
  response.mutable_warnings()->Add(outcome.warnings.begin(), outcome.warnings.end());
  response.set_replayed_steps(outcome.replayed_steps);
  for (const auto& [name, spec] : outcome.written) *response.add_written() = ToProto(name, spec);
  for (engine::Fetched& fetched : outcome.fetched) {
    v1::NamedTensor& named = *response.add_fetched();
    named.set_name(fetched.name);
    *named.mutable_tensor() = ToProto(std::move(fetched.tensor));
  }
}

}  // namespace tensord::server
