#include "tensord/cli/save_tensor.h"

#include <cmath>

#include "tensord/cli/number_format.h"
#include "tensord/formats/file.h"
#include "tensord/formats/gguf.h"
#include "tensord/formats/npy.h"
#include "tensord/formats/picture.h"
#include "tensord/formats/safetensors.h"

namespace tensord::cli {
namespace {

using formats::HasExtension;

// A line for each row of the last axis, or for each value of a vector.
absl::Status WriteRows(const std::string& path, const HostTensor& tensor, char separator,
                       const std::string& pattern) {
  const TensorSpec& spec = tensor.spec;
  const bool digits = pattern.empty() && spec.dtype() == DType::kBool;
  TD_ASSIGN_OR_RETURN(const auto format, NumberFormat::Make(digits ? "d" : pattern, spec.dtype()));
  const int64_t columns = spec.rank() > 1 ? spec.dim(-1) : 1;
  std::string text;
  for (int64_t i = 0; i < spec.elements(); ++i) {
    text += format.Text(tensor.bytes, i);
    text += (i + 1) % columns == 0 ? '\n' : separator;
  }
  return formats::WriteFile(path, {text});
}

// [H, W, C]
absl::StatusOr<Shape> PictureShape(const TensorSpec& spec) {
  Shape shape = spec.shape();
  while (shape.size() > 2 && shape[0] == 1 && (shape.size() > 3 || shape[2] > 4)) {
    shape.erase(shape.begin());
  }
  if (shape.size() == 2) shape.push_back(1);
  if (shape.size() != 3 || shape[2] > 4 || spec.elements() == 0) {
    return Invalid("expected [H, W] or [H, W, C] with 1 to 4 channels for a PNG, got ",
                   ShapeText(spec.shape()));
  }
  if (spec.elements() > int64_t{1} << 28 || shape[1] > 1 << 20) {
    return Invalid("expected at most 2^28 values and 2^20 columns for a PNG, got ",
                   ShapeText(spec.shape()));
  }
  return shape;
}

struct Range {
  double low = 0;
  double high = 1;
};

// Returns the value range of the colours, and that of the alpha channel, which is the last channel
// if there are 2 or 4.
absl::StatusOr<std::array<Range, 2>> PictureRanges(const HostTensor& tensor, int64_t channels,
                                                   const std::vector<double>& given) {
  const DType dtype = tensor.spec.dtype();
  std::array<Range, 2> ranges;
  if (!given.empty()) {
    if (given.size() != 2 || !(given[0] < given[1]) || !std::isfinite(given[1] - given[0])) {
      return Invalid("--range: expected LOW,HIGH with LOW below HIGH");
    }
    ranges.fill({given[0], given[1]});
    return ranges;
  }
  if (dtype == DType::kU8 || dtype == DType::kU16) {
    ranges.fill({0, static_cast<double>(HighestInteger(dtype))});
    return ranges;
  }
  for (int64_t i = 0; i < tensor.spec.elements(); ++i) {
    const double value = ValueAt(tensor.bytes, dtype, i);
    Range& range = ranges[channels % 2 == 0 && (i + 1) % channels == 0];
    if (std::isfinite(value)) range = {std::min(range.low, value), std::max(range.high, value)};
  }
  return ranges;
}

absl::Status WritePicture(const std::string& path, const HostTensor& tensor,
                          const std::vector<double>& given_range) {
  TD_ASSIGN_OR_RETURN(const Shape shape, PictureShape(tensor.spec));
  const int64_t channels = shape[2];
  TD_ASSIGN_OR_RETURN(const auto ranges, PictureRanges(tensor, channels, given_range));
  std::vector<uint8_t> levels(tensor.spec.elements());
  for (int64_t i = 0; i < std::ssize(levels); ++i) {
    const auto [low, high] = ranges[channels % 2 == 0 && (i + 1) % channels == 0];
    const double share = (ValueAt(tensor.bytes, tensor.spec.dtype(), i) - low) / (high - low);
    levels[i] = share > 0 ? static_cast<uint8_t>(std::lround(std::min(share, 1.0) * 255)) : 0;
  }
  return formats::WritePng(path, static_cast<int>(shape[1]), static_cast<int>(shape[0]),
                           static_cast<int>(channels), levels.data());
}

}  // namespace

absl::Status CheckSavedExtension(const char* flag, const std::string& path) {
  for (const char* extension : {".npy", ".safetensors", ".gguf", ".txt", ".csv", ".tsv", ".png"}) {
    if (HasExtension(path, extension)) return absl::OkStatus();
  }
  return Invalid(flag, ": expected a path that ends in ", kSavedExtensions, ", got ", Quoted(path));
}

absl::Status SaveTensor(const std::string& path, const std::string& name, const HostTensor& tensor,
                        const SaveOptions& options) {
  if (HasExtension(path, ".npy")) return formats::WriteNpy(path, tensor);
  if (HasExtension(path, ".gguf")) return formats::WriteGguf(path, name, tensor);
  if (HasExtension(path, ".safetensors")) {
    return formats::WriteSafetensors(path, std::array{std::pair(name, &tensor)});
  }
  if (HasExtension(path, ".tsv")) return WriteRows(path, tensor, '\t', options.format);
  if (HasExtension(path, ".png")) return WritePicture(path, tensor, options.range);
  return WriteRows(path, tensor, HasExtension(path, ".csv") ? ',' : ' ', options.format);
}

}  // namespace tensord::cli
