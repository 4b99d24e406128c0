#include "tensord/server/models/recipe.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include "tensord/core/nearest.h"
#include "tensord/engine/ops/attributes.h"
#include "tensord/engine/ops/photos.h"
#include "tensord/proto/op_text.h"

namespace tensord::server {
namespace {

using engine::Port;
using google::protobuf::FieldDescriptor;

// The options of resize-images that a settings file may set. The others follow from the model's
// input.
constexpr const char* kResizeSettings[] = {"size", "filter", "fill", "bgr", "mean", "deviation"};

constexpr char kExampleSettings[] = R"(
  size: 640x640        # Of the model's input, if its file leaves that free.
  resize: letterbox    # Or stretch, top-left and so on.
  mean: 0              # Each value from 0 to 255 becomes (value - mean) / deviation.
  deviation: 255
  head: yolov8         # As for tensorctl detect, whose other options may follow.
  predictions: OUTPUT  # The output that holds the scores.
  labels: [cat, dog])";

std::string PortsText(const std::vector<Port>& ports) {
  return absl::StrJoin(ports, ", ", [](std::string* text, const Port& port) {
    absl::StrAppend(text, Quoted(port.name), " (", DTypeName(port.dtype), " ",
                    ShapeText(port.shape), ")");
  });
}

absl::StatusOr<size_t> IndexOfPort(const std::vector<Port>& ports, const std::string& name) {
  const auto found = std::ranges::find(ports, name, &Port::name);
  if (found == ports.end())
    return Invalid("expected one of ", PortsText(ports), ", got ", Quoted(name));
  return found - ports.begin();
}

// A head with a tensor for each level has a list of names.
absl::Status SetOperand(const FieldDescriptor* field, const std::string& text,
                        const std::vector<Port>& outputs, v1::DetectOp& detect) {
  const FieldDescriptor* further = FurtherLevelsOf(*field);
  std::vector<std::string> names = {text};
  if (further != nullptr && !IndexOfPort(outputs, text).ok()) names = absl::StrSplit(text, ',');
  for (const std::string& name : names) {
    TD_RETURN_IF_ERROR(IndexOfPort(outputs, name).status());
    static_cast<v1::Operand&>(NextMessage(std::exchange(field, further), detect)).set_name(name);
  }
  return absl::OkStatus();
}

absl::Status ApplySetting(const std::string& name, const std::string& text,
                          const engine::NetworkDescription& network, Recipe& recipe) {
  if (std::ranges::count(kResizeSettings, name) > 0) {
    return ParseAttribute(text, v1::ResizeImagesOp::descriptor()->FindFieldByName(name),
                          recipe.resize);
  }
  if (name == "short_side" || name == "long_side") {
    int32_t& side = name == "short_side" ? recipe.short_side : recipe.long_side;
    if (absl::SimpleAtoi(text, &side) && side > 0) return absl::OkStatus();
    return Invalid("expected a number of pixels, got ", Quoted(text));
  }
  if (name == "mask_input" || name == "size_input") {
    TD_ASSIGN_OR_RETURN(const size_t index, IndexOfPort(network.inputs, text));
    recipe.roles[index] =
        name == "mask_input" ? Recipe::InputRole::kMask : Recipe::InputRole::kImageSize;
    return absl::OkStatus();
  }
  const FieldDescriptor* field = v1::DetectOp::descriptor()->FindFieldByName(name);
  if (field == nullptr || IsCompanion(*field)) {
    std::vector<std::string> known = FieldNames(*v1::DetectOp::descriptor());
    known.insert(known.end(), std::begin(kResizeSettings), std::end(kResizeSettings));
    known.insert(known.end(), {"labels", "short_side", "long_side", "mask_input", "size_input"});
    return Invalid("there is no such setting", DidYouMean(name, known));
  }
  if (Holds<v1::Operand>(*field)) return SetOperand(field, text, network.outputs, recipe.detect);
  TD_RETURN_IF_ERROR(CheckNotGeometry(*field));
  return ParseAttribute(text, field, recipe.detect);
}

// Takes the layout and the type from the model's image input, and the size if it is fixed there.
absl::Status FitToImageInput(Recipe& recipe) {
  if (std::ranges::count(recipe.roles, Recipe::InputRole::kImage) != 1) {
    return Invalid("expected one input for the image, got ", PortsText(recipe.inputs),
                   "; name the others as mask_input or size_input");
  }
  const Port& image = recipe.inputs[std::ranges::find(recipe.roles, Recipe::InputRole::kImage) -
                                    recipe.roles.begin()];
  const Shape& shape = image.shape;
  const bool channels_last = shape.size() == 4 && shape[1] != 3 && shape[3] == 3;
  if (shape.size() != 4 || (!channels_last && shape[1] != 3 && shape[1] != -1)) {
    return Invalid("expected an input of [B, 3, H, W] or [B, H, W, 3], got ", PortsText({image}));
  }
  v1::ResizeImagesOp& resize = recipe.resize;
  resize.set_layout(channels_last ? v1::LAYOUT_CHANNELS_LAST : v1::LAYOUT_CHANNELS_FIRST);
  resize.set_dtype(static_cast<v1::DType>(image.dtype));
  const int64_t height = shape[channels_last ? 1 : 2];
  const int64_t width = shape[channels_last ? 2 : 3];
  if (!resize.has_size() && recipe.short_side == 0 && width > 0 && height > 0) {
    resize.mutable_size()->set_width(static_cast<int32_t>(width));
    resize.mutable_size()->set_height(static_cast<int32_t>(height));
  }
  return absl::OkStatus();
}

// These settings cannot be inferred from a graph, and a wrong guess would give wrong boxes with no
// error.
std::vector<std::string> MissingSettings(const Recipe& recipe) {
  std::vector<std::string> missing;
  if (!recipe.resize.has_size() && recipe.short_side == 0) missing.emplace_back("size");
  if (recipe.detect.resize() == v1::RESIZE_UNSPECIFIED) missing.emplace_back("resize");
  if (recipe.resize.deviation().empty()) missing.emplace_back("deviation");
  if (recipe.detect.head() == v1::HEAD_UNSPECIFIED) missing.emplace_back("head");
  if (!recipe.detect.has_predictions()) missing.emplace_back("predictions");
  return missing;
}

absl::StatusOr<engine::ModelRuntime::Trial> DeclaredInputs(const std::vector<Port>& inputs) {
  engine::ModelRuntime::Trial trial;
  for (Port port : inputs) {
    if (port.shape.empty() || std::count(port.shape.begin() + 1, port.shape.end(), -1) > 0) {
      return Invalid("expected inputs with a batch and then axes of fixed lengths, got ",
                     PortsText(inputs));
    }
    port.shape[0] = 1;
    TD_ASSIGN_OR_RETURN(trial.emplace_back(), TensorSpec::Make(port.dtype, port.shape));
  }
  return trial;
}

}  // namespace

// This repeats the arithmetic of the transformers library, including where it rounds.
kernels::Size Recipe::InputSizeFor(kernels::Size photo) const {
  if (short_side == 0) return engine::FromProto(resize.size());
  const double shorter = std::min(photo.width, photo.height);
  const double longer = std::max(photo.width, photo.height);
  const bool is_capped = longer / shorter * short_side > long_side;
  const double exact = is_capped ? long_side * shorter / longer : short_side;
  const auto small = static_cast<int32_t>(std::max(std::nearbyint(exact), 1.0));
  if (small == shorter && longer <= 2.0 * long_side) return photo;
  const auto large = static_cast<int32_t>(exact * longer / shorter);
  return photo.width < photo.height ? kernels::Size{small, large} : kernels::Size{large, small};
}

absl::StatusOr<engine::ModelRuntime::Trial> Recipe::InputsAt(kernels::Size size) const {
  engine::ModelRuntime::Trial trial;
  for (size_t i = 0; i < inputs.size(); ++i) {
    Port port = inputs[i];
    if (!port.shape.empty()) port.shape[0] = 1;
    Shape shape = {1, 2};
    if (roles[i] == InputRole::kImage) {
      shape = engine::BatchShape(
          {.size = size, .channels_last = resize.layout() == v1::LAYOUT_CHANNELS_LAST}, 1);
    } else if (roles[i] == InputRole::kMask) {
      const bool is_fixed = port.shape.size() == 3 && port.shape[1] > 0 && port.shape[2] > 0;
      shape = is_fixed ? port.shape : Shape{1, size.height, size.width};
    }
    TD_ASSIGN_OR_RETURN(trial.emplace_back(), TensorSpec::Make(port.dtype, shape));
    if (port.Accepts(trial.back())) continue;
    return Invalid("the settings make an input of ", ShapeText(shape), ", but the model takes ",
                   PortsText({inputs[i]}), "; set the size to match");
  }
  return trial;
}

absl::Status CheckNotGeometry(const FieldDescriptor& option) {
  constexpr const char* kGeometry[] = {"input_size", "image_size", "scale", "scale_y", "pad"};
  if (std::ranges::count(kGeometry, option.name()) == 0) return absl::OkStatus();
  return Invalid("expected none, since it follows from the photo and the model's size");
}

absl::StatusOr<std::optional<Recipe>> MakeRecipe(const std::string& model_path,
                                                 const engine::NetworkDescription& network,
                                                 const Settings& settings) {
  const std::string file = Quoted(SettingsPathOf(model_path));
  if (const auto head = settings.values.find("head");
      head != settings.values.end() && head->second == "none") {
    if (settings.values.size() == 1) return std::nullopt;
    return Invalid(file, ": expected no other setting beside 'head: none'");
  }
  Recipe recipe = {network.inputs, std::vector(network.inputs.size(), Recipe::InputRole::kImage)};
  for (const auto& [name, text] : settings.values) {
    TD_RETURN_IF_ERROR(InContext(absl::StrCat("the setting ", Quoted(name)),
                                 ApplySetting(name, text, network, recipe)));
  }
  if ((recipe.short_side == 0) != (recipe.long_side == 0) || recipe.long_side < recipe.short_side ||
      (recipe.short_side > 0 && recipe.resize.has_size())) {
    return Invalid(file,
                   ": expected either a size, or a short_side and a long_side that is no less");
  }
  if (!recipe.detect.has_predictions() && network.outputs.size() == 1) {
    recipe.detect.mutable_predictions()->set_name(network.outputs[0].name);
  }
  const absl::Status fitted = FitToImageInput(recipe);
  if (const std::vector<std::string> missing = MissingSettings(recipe); !missing.empty()) {
    return Invalid("the model does not say its ", absl::StrJoin(missing, ", "), ". It takes ",
                   PortsText(network.inputs), " and gives ", PortsText(network.outputs),
                   ". Describe it in ", file, ", for example:", kExampleSettings);
  }
  TD_RETURN_IF_ERROR(fitted);
  v1::ResizeImagesOp sized = recipe.resize;
  if (recipe.short_side > 0) {
    sized.mutable_size()->set_width(recipe.long_side);
    sized.mutable_size()->set_height(recipe.short_side);
  }
  TD_RETURN_IF_ERROR(engine::ReadInputFormat(sized).status());
  return recipe;
}

absl::StatusOr<std::vector<engine::ModelRuntime::Trial>> TrialsOf(
    const engine::NetworkDescription& network, const std::optional<Recipe>& recipe) {
  std::vector<engine::ModelRuntime::Trial> trials;
  if (!recipe) {
    TD_ASSIGN_OR_RETURN(trials.emplace_back(), DeclaredInputs(network.inputs));
    return trials;
  }
  std::vector<kernels::Size> sizes = {engine::FromProto(recipe->resize.size())};
  if (const int32_t side = recipe->short_side; side > 0) {
    sizes = {{recipe->long_side, side}, {(side + 1) / 2, (side + 1) / 2}};
  }
  for (const kernels::Size size : sizes) {
    TD_ASSIGN_OR_RETURN(trials.emplace_back(), recipe->InputsAt(size));
  }
  return trials;
}

}  // namespace tensord::server
