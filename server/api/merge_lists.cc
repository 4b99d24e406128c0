#include "tensord/server/api/merge_lists.h"

#include <set>

#include "tensord/proto/detections.h"
#include "tensord/server/state/transfer.h"

namespace tensord::server {
namespace {

// The outputs of one Detect or Nms, as they were stored at one moment.
class StoredResult {
 public:
  StoredResult(engine::Device& device, const Caller& caller, const Bindings& stored,
               std::string name)
      : device_(device), caller_(caller), stored_(stored), name_(std::move(name)) {}

  absl::Status AddImages(const v1::MergeOptions& options, MergeLists& all) {
    TD_ASSIGN_OR_RETURN(const engine::DeviceTensor* scores, Need("scores"));
    if (scores->spec.rank() != 2) return Misshapen("scores");
    images_ = scores->spec.dim(0);
    rows_ = scores->spec.dim(1);
    if (images_ > 1 && options.offsets().empty()) {
      return Invalid(Quoted(name_), ": expected the result of one image, got ", images_,
                     "; if they are tiles, name it in the lists and give an offset for each");
    }
    for (image_ = 0; image_ < images_ && all.lists.size() <= kMaxMergedLists; ++image_) {
      TD_RETURN_IF_ERROR(ReadImage(all.read.emplace_back()));
      all.lists.push_back({all.read.back(), name_});
    }
    return absl::OkStatus();
  }

 private:
  absl::Status ReadImage(v1::Detections& found) {
    google::protobuf::RepeatedField<int32_t> number;
    TD_RETURN_IF_ERROR(Read("counts", DType::kI32, {}, number));
    count_ = number[0];
    if (count_ < 0 || count_ > rows_) return Misshapen("counts");
    TD_RETURN_IF_ERROR(Read("boxes", DType::kF32, {rows_, 4}, *found.mutable_boxes()));
    TD_RETURN_IF_ERROR(Read("scores", DType::kF32, {rows_}, *found.mutable_scores()));
    TD_RETURN_IF_ERROR(Read("classes", DType::kI32, {rows_}, *found.mutable_classes()));
    for (const char* name : {"indices", "anchors"}) {
      if (Has(name)) TD_RETURN_IF_ERROR(Read(name, DType::kI32, {rows_}, *found.mutable_anchors()));
    }
    if (Has("invalid")) {
      TD_RETURN_IF_ERROR(Read("invalid", DType::kI32, {}, number));
      found.set_invalid(number[0]);
    }
    if (std::string flag; Has("truncated")) {
      TD_RETURN_IF_ERROR(Read("truncated", DType::kBool, {}, flag));
      found.set_truncated(flag[0] != 0);
    }
    if (Has("rotated_boxes")) {
      TD_RETURN_IF_ERROR(
          Read("rotated_boxes", DType::kF32, {rows_, 5}, *found.mutable_rotated_boxes()));
    }
    if (Has("keypoints")) {
      TD_RETURN_IF_ERROR(
          Read("keypoints", DType::kF32, {rows_, -1, 3}, *found.mutable_keypoints()));
    }
    return Has("masks") ? ReadMasks(*found.mutable_masks()) : absl::OkStatus();
  }

  absl::Status ReadMasks(v1::Masks& masks) {
    TD_RETURN_IF_ERROR(Read("masks", DType::kU8, {rows_, -1, -1}, *masks.mutable_bits()));
    count_ = 6;
    auto& grid = *masks.mutable_extent();
    TD_RETURN_IF_ERROR(Read("mask_grids", DType::kF32, {6}, grid));
    const auto side = [](float length) {
      return length >= 0 && length <= 1e9F ? static_cast<int32_t>(length) : 0;
    };
    masks.mutable_size()->set_width(side(grid[4]));
    masks.mutable_size()->set_height(side(grid[5]));
    grid.Truncate(4);
    return absl::OkStatus();
  }

  // Reads the current image's part of an output. `shape` leaves out the batch axis, and -1 in it is
  // any length. Only the first `count_` rows are read.
  template <typename Values>
  absl::Status Read(const char* output, DType dtype, Shape shape, Values& values) {
    TD_ASSIGN_OR_RETURN(const engine::DeviceTensor* tensor, Need(output));
    const bool has_rows = !shape.empty();
    shape.insert(shape.begin(), images_);
    const auto fits = [](int64_t wanted, int64_t size) { return wanted == -1 || wanted == size; };
    if (tensor->spec.dtype() != dtype || !std::ranges::equal(shape, tensor->spec.shape(), fits)) {
      return Misshapen(output);
    }
    const int64_t per_image = tensor->spec.bytes() / images_;
    const int64_t bytes = has_rows && count_ < shape[1] ? per_image / shape[1] * count_ : per_image;
    if (bytes > kMaxInlineBytes) return Invalid("expected a result of under 2 GiB, got more");
    TD_RETURN_IF_ERROR(caller_.origin.Hold(bytes + 128, "the stored results"));
    char* data = nullptr;
    if constexpr (std::is_same_v<Values, std::string>) {
      values.resize(bytes);
      data = values.data();
    } else {
      values.Resize(static_cast<int>(bytes / 4), 0);
      data = reinterpret_cast<char*>(values.mutable_data());
    }
    if (bytes == 0) return absl::OkStatus();
    return ReadStored(device_, *tensor, per_image * image_, {data, static_cast<size_t>(bytes)},
                      caller_.interrupt,
                      {.large = bytes >= engine::Lane::kBytesPerPhase,
                       .admitted = std::exchange(is_admitted_, true),
                       .connection = caller_.origin.connection});
  }

  std::string NameOf(const char* output) const { return absl::StrCat(name_, ".", output); }

  // Whether the latest result has this output. An output with an older version was left by an
  // earlier result of the same name.
  bool Has(const char* output) const {
    const auto found = stored_.find(NameOf(output));
    return found != stored_.end() &&
           (found->second.version >= stored_.at(NameOf("counts")).version ||
            stored_.at(NameOf("counts")).version != stored_.at(NameOf("scores")).version);
  }

  absl::StatusOr<const engine::DeviceTensor*> Need(const char* output) const {
    const auto found = stored_.find(NameOf(output));
    if (found != stored_.end()) return found->second.tensor.get();
    return absl::NotFoundError(absl::StrCat("no tensor is stored under the name ",
                                            Quoted(NameOf(output)), ", as detect would leave one"));
  }

  absl::Status Misshapen(const char* output) const {
    return Invalid(Quoted(NameOf(output)), ": expected what detect stores, got ",
                   stored_.at(NameOf(output)).tensor->spec.ToString(),
                   " that does not fit the other outputs");
  }

  engine::Device& device_;
  const Caller& caller_;
  const Bindings& stored_;
  const std::string name_;
  int64_t images_ = 0;
  int64_t rows_ = 0;
  int64_t image_ = 0;
  int64_t count_ = 0;
  bool is_admitted_ = false;
};

absl::Status AddByPrefix(Runtime& runtime, const Caller& caller, const v1::MergeRequest& request,
                         MergeLists& all) {
  const std::string& prefix = request.prefix();
  TD_ASSIGN_OR_RETURN(const Bindings stored, runtime.store.List(prefix, caller.origin));
  std::set<std::string> results;
  for (const auto& [name, binding] : stored) {
    for (const std::string_view ending : {".boxes", ".scores", ".counts"}) {
      if (name.ends_with(ending)) results.insert(name.substr(0, name.size() - ending.size()));
    }
  }
  if (results.empty()) {
    return absl::NotFoundError(absl::StrCat(
        "no result of detect is stored under a name that starts with ", Quoted(prefix)));
  }
  for (const std::string& name : results) {
    TD_RETURN_IF_ERROR(
        StoredResult(runtime.device, caller, stored, name).AddImages(request.options(), all));
  }
  return absl::OkStatus();
}

absl::Status AddList(Runtime& runtime, const Caller& caller, const v1::DetectionList& list,
                     const v1::MergeOptions& options, MergeLists& all) {
  if (list.has_detections()) {
    all.lists.push_back({list.detections()});
    return absl::OkStatus();
  }
  if (!list.has_stored()) return Invalid("expected detections or a stored name, got neither");
  TD_ASSIGN_OR_RETURN(const Bindings stored,
                      runtime.store.List(list.stored() + ".", caller.origin));
  return StoredResult(runtime.device, caller, stored, list.stored()).AddImages(options, all);
}

absl::Status CheckMasks(const v1::Masks& masks, int64_t count) {
  const int width = masks.size().width();
  const int height = masks.size().height();
  if (std::min(width, height) < 1 || std::max(width, height) > kLongestMaskSide) {
    return Invalid("expected sides from 1 to ", kLongestMaskSide, ", got ", width, "x", height);
  }
  const auto& extent = masks.extent();
  if (extent.size() != 4 ||
      !std::ranges::all_of(extent, [](float side) { return std::isfinite(side); }) ||
      extent[0] >= extent[2] || extent[1] >= extent[3]) {
    return Invalid("expected an extent of x1, y1, x2, y2 with an area");
  }
  const int64_t bytes = count * height * LineBytesOf(masks.size());
  if (std::ssize(masks.bits()) == bytes) return absl::OkStatus();
  return Invalid("expected ", bytes, " bytes of bits, got ", masks.bits().size());
}

absl::Status CheckLengths(const v1::Detections& found) {
  const int64_t count = found.scores_size();
  const auto check = [&](const char* name, int64_t length, int64_t each, bool is_optional) {
    if (length == each * count || (is_optional && length == 0)) return absl::OkStatus();
    return Invalid(name, ": expected ", each * count, " values for the ", count, " scores, got ",
                   length);
  };
  TD_RETURN_IF_ERROR(check("boxes", found.boxes_size(), 4, false));
  TD_RETURN_IF_ERROR(check("classes", found.classes_size(), 1, false));
  TD_RETURN_IF_ERROR(check("anchors", found.anchors_size(), 1, true));
  TD_RETURN_IF_ERROR(check("rotated_boxes", found.rotated_boxes_size(), 5, true));
  const int64_t keypoints = std::max(DetectionExtras::Of(found).keypoint_values / 3, 1);
  TD_RETURN_IF_ERROR(check("keypoints", found.keypoints_size(), 3 * keypoints, true));
  return found.has_masks() ? InContext("masks", CheckMasks(found.masks(), count))
                           : absl::OkStatus();
}

std::string TextOfExtras(const DetectionExtras& extras) {
  return absl::StrCat(extras.rotated ? "rotated" : "upright", " boxes with ",
                      extras.keypoint_values / 3, " keypoints and ", extras.masks ? "" : "no ",
                      "masks");
}

}  // namespace

DetectionExtras DetectionExtras::Of(const v1::Detections& detections) {
  return {!detections.rotated_boxes().empty(),
          detections.keypoints_size() / std::max(detections.scores_size(), 1),
          detections.has_masks()};
}

absl::Status MergeLists::Gather(Runtime& runtime, const Caller& caller,
                                const v1::MergeRequest& request) {
  const v1::MergeOptions& options = request.options();
  if (request.has_prefix()) {
    if (!request.lists().empty()) return Invalid("expected lists or a prefix, got both");
    if (!options.offsets().empty() || !options.weights().empty()) {
      return Invalid(
          "prefix: expected no offsets or weights with it, since they depend on the order; name "
          "each result, or give detect a shift");
    }
    TD_RETURN_IF_ERROR(AddByPrefix(runtime, caller, request, *this));
  }
  for (int i = 0; i < request.lists_size() && lists.size() <= kMaxMergedLists; ++i) {
    TD_RETURN_IF_ERROR(InContext(absl::StrCat("list ", i),
                                 AddList(runtime, caller, request.lists(i), options, *this)));
  }
  if (lists.size() > kMaxMergedLists) {
    return Invalid("expected at most ", kMaxMergedLists, " lists, got more");
  }
  if (!options.offsets().empty() && options.offsets_size() != std::ssize(lists)) {
    return Invalid("offsets: expected one for each of the ", lists.size(), " lists, got ",
                   options.offsets_size());
  }
  for (int i = 0; i < std::ssize(lists); ++i) {
    MergeList& list = lists[i];
    const std::string context = absl::StrCat("list ", i);
    TD_RETURN_IF_ERROR(InContext(context, CheckLengths(list.found)));
    if (!options.offsets().empty()) {
      list.x = options.offsets(i).x();
      list.y = options.offsets(i).y();
      if (!std::isfinite(list.x + list.y)) return Invalid("offsets: expected finite numbers");
    }
    if (list.found.scores().empty()) continue;
    const DetectionExtras own = DetectionExtras::Of(list.found);
    if (detections > 0 && own != extras) {
      return Invalid(context, ": expected ", TextOfExtras(extras),
                     ", as in the lists before it, got ", TextOfExtras(own));
    }
    extras = own;
    detections += list.found.scores_size();
  }
  return absl::OkStatus();
}

}  // namespace tensord::server
