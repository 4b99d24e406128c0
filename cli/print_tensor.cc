#include "tensord/cli/print_tensor.h"

#include <charconv>

#include "tensord/core/element.h"

namespace tensord::cli {
namespace {

constexpr int64_t kLargestShownWhole = 1000;
constexpr int64_t kEdge = 3;

// Walks the shown elements in order, writing the brackets and asking `element` for each one's text.
class Layout {
 public:
  using Element = std::function<std::string(int64_t flat_index)>;

  Layout(const TensorSpec& spec, Element element) : spec_(spec), element_(std::move(element)) {}

  std::string Text() const { return spec_.elements() == 0 ? "[]" : Block(0, 0); }

 private:
  std::string Block(int axis, int64_t outer) const {
    if (axis == spec_.rank()) return element_(outer);
    const int64_t size = spec_.dim(axis);
    const bool elided = spec_.elements() > kLargestShownWhole && size > 2 * kEdge;
    const int inner_axes = spec_.rank() - 1 - axis;
    const std::string separator =
        inner_axes == 0 ? ", " : "," + std::string(inner_axes, '\n') + std::string(axis + 1, ' ');
    std::string text = "[";
    for (int64_t i = 0; i < size; ++i) {
      if (i > 0) text += separator;
      if (elided && i == kEdge) {
        text += "..." + separator;
        i = size - kEdge;
      }
      text += Block(axis + 1, outer * size + i);
    }
    return text + "]";
  }

  const TensorSpec& spec_;
  Element element_;
};

template <typename Number>
std::string Shortest(Number value) {
  char digits[32];
  return {digits, std::to_chars(std::begin(digits), std::end(digits), value).ptr};
}

std::string ElementText(const std::string& bytes, DType dtype, int64_t index) {
  if (dtype == DType::kBool) return bytes[index] != 0 ? "true" : "false";
  if (IsInteger(dtype)) return Shortest(IntegerAt(bytes.data(), dtype, index));
  const double value = NumberAt(bytes.data(), dtype, index);
  return dtype == DType::kF64 ? Shortest(value) : Shortest(static_cast<float>(value));
}

}  // namespace

absl::StatusOr<std::string> TensorText(const Remote& remote, const std::string& name) {
  TD_ASSIGN_OR_RETURN(const TensorSpec spec, remote.client.Stat(name, remote.options));
  const int64_t width = ElementBytes(spec.dtype());
  v1::GetRequest request;
  request.set_name(name);
  v1::ByteRange* last = nullptr;
  Layout(spec, [&](int64_t index) {
    if (last == nullptr || last->offset() + last->length() != index * width) {
      last = request.add_ranges();
      last->set_offset(index * width);
    }
    last->set_length(last->length() + width);
    return "";
  }).Text();
  TD_ASSIGN_OR_RETURN(const Client::Parts parts, remote.client.GetParts(request, remote.options));
  if (parts.spec != spec) {
    return absl::AbortedError(absl::StrCat(Quoted(name), " was replaced while it was being read"));
  }
  int64_t next = 0;
  const Layout layout(
      spec, [&](int64_t /*index*/) { return ElementText(parts.bytes, spec.dtype(), next++); });
  return absl::StrCat(spec.ToString(), "\n", layout.Text());
}

}  // namespace tensord::cli
