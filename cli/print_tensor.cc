#include "tensord/cli/print_tensor.h"

#include "tensord/cli/number_format.h"

namespace tensord::cli {
namespace {

constexpr int64_t kLargestShownWhole = 1000;
constexpr int64_t kEdge = 3;

// Walks the shown elements in order, writing the brackets and asking `element` for each one's text.
class Layout {
 public:
  using Element = std::function<std::string(int64_t flat_index)>;

  Layout(const TensorSpec& spec, bool all, Element element)
      : spec_(spec), all_(all), element_(std::move(element)) {}

  std::string Text() const {
    return absl::StrCat(spec_.ToString(), "\n", spec_.elements() == 0 ? "[]" : Block(0, 0));
  }

 private:
  std::string Block(int axis, int64_t outer) const {
    if (axis == spec_.rank()) return element_(outer);
    const int64_t size = spec_.dim(axis);
    const bool elided = !all_ && spec_.elements() > kLargestShownWhole && size > 2 * kEdge;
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
  const bool all_;
  Element element_;
};

}  // namespace

void PrintOptions::AddFlags(CLI::App& app) {
  app.add_option("--format", format,
                 "As for printf, such as %.3f. Default: the shortest exact text");
  app.add_flag("--all", all, "Show every element of a large tensor");
}

absl::StatusOr<std::string> TensorText(const HostTensor& tensor, const PrintOptions& options) {
  TD_ASSIGN_OR_RETURN(const auto format, NumberFormat::Make(options.format, tensor.spec.dtype()));
  return Layout(tensor.spec, options.all,
                [&](int64_t index) { return format.Text(tensor.bytes, index); })
      .Text();
}

absl::StatusOr<std::string> StoredTensorText(const Remote& remote, const std::string& name,
                                             const PrintOptions& options) {
  if (options.all) {
    TD_ASSIGN_OR_RETURN(const HostTensor tensor, remote.client.Get(name, remote.options));
    return TensorText(tensor, options);
  }
  TD_ASSIGN_OR_RETURN(const TensorSpec spec, remote.client.Stat(name, remote.options));
  TD_ASSIGN_OR_RETURN(const auto format, NumberFormat::Make(options.format, spec.dtype()));
  const int64_t width = BlockBytes(spec.dtype());
  const int64_t per_block = BlockElements(spec.dtype());
  v1::GetRequest request;
  request.set_name(name);
  std::vector<int64_t> places;  // Each shown element's index in the downloaded data.
  int64_t blocks = 0;
  v1::ByteRange* last = nullptr;
  Layout(spec, false, [&](int64_t index) {
    const int64_t offset = index / per_block * width;
    if (last == nullptr || last->offset() + last->length() < offset) {
      last = request.add_ranges();
      last->set_offset(offset);
    }
    if (last->offset() + last->length() == offset) {
      last->set_length(last->length() + width);
      ++blocks;
    }
    places.push_back((blocks - 1) * per_block + index % per_block);
    return "";
  }).Text();
  TD_ASSIGN_OR_RETURN(const Client::Parts parts, remote.client.GetParts(request, remote.options));
  if (parts.spec != spec) {
    return absl::AbortedError(absl::StrCat(Quoted(name), " was replaced while it was being read"));
  }
  auto next = places.begin();
  return Layout(spec, false, [&](int64_t /*index*/) { return format.Text(parts.bytes, *next++); })
      .Text();
}

}  // namespace tensord::cli
