#pragma once

#include "tensord/kernels/boxes/image_map.h"
#include "tensord/server/models/settings.h"
#include "tensord/v1/photo_ops.pb.h"

namespace tensord::server {

// How a photo becomes a model's inputs, and its outputs become detections.
struct Recipe {
  enum class InputRole {
    kImage,
    kMask,       // Ones, which say that none of the image is padding.
    kImageSize,  // The photo's width and height.
  };

  // The size that a photo is resized and padded to.
  kernels::Size InputSizeFor(kernels::Size photo) const;
  // What the model is given for one image of that size.
  absl::StatusOr<engine::ModelRuntime::Trial> InputsAt(kernels::Size size) const;

  std::vector<engine::Port> inputs;
  std::vector<InputRole> roles;  // One for each input.
  v1::ResizeImagesOp resize;
  // If these are set, the input keeps the photo's aspect ratio, within both limits.
  int32_t short_side = 0;
  int32_t long_side = 0;
  v1::DetectOp detect;  // Its operands name the model's outputs.
};

// Returns nullopt if the settings say that the model is not a detector.
absl::StatusOr<std::optional<Recipe>> MakeRecipe(const std::string& model_path,
                                                 const engine::NetworkDescription& network,
                                                 const Settings& settings);

// The inputs to warm a model up with.
absl::StatusOr<std::vector<engine::ModelRuntime::Trial>> TrialsOf(
    const engine::NetworkDescription& network, const std::optional<Recipe>& recipe);

// Fails for an option of detect that follows from the photo and the model's size.
absl::Status CheckNotGeometry(const google::protobuf::FieldDescriptor& option);

}  // namespace tensord::server
