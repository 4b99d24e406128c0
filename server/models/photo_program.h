#pragma once

#include "tensord/engine/exec/planner.h"
#include "tensord/server/models/model.h"

namespace tensord::server {

// What a request asks of each of its photos.
struct PhotoOptions {
  // The model's own options, overridden by those that the request sets.
  static absl::StatusOr<PhotoOptions> Of(const ServedModel& model,
                                         const v1::DetectPhotosRequest& request);

  v1::DetectOp detect;
  std::optional<kernels::Size> tile_size;
  int32_t tile_margin = 0;
};

// The program for one photo: resize-images, run-model and detect, whose outputs are all fetched.
class PhotoProgram {
 public:
  // Finds the errors that any photo would meet.
  static absl::Status Check(const ServedModel& model, const PhotoOptions& options);

  // `photo` is a file or pixels, and `size` is its upright size. `model` must have a recipe.
  absl::Status Plan(const ServedModel& model, const PhotoOptions& options,
                    const engine::ProgramInput& photo, kernels::Size size,
                    engine::RequestContext context);

  engine::Program& program() { return program_; }

 private:
  // Returns the size of a tile, which is the photo's if one tile covers it.
  absl::StatusOr<kernels::Size> CutIntoTiles(const PhotoOptions& options, kernels::Size photo);
  absl::Status AddModelInputs(const Recipe& recipe, kernels::Size input, kernels::Size image,
                              std::vector<engine::Step>& steps);

  v1::ResizeImagesOp resize_;
  v1::FillOp mask_;
  v1::RunModelOp run_;
  v1::DetectOp detect_;
  engine::Program program_;
};

}  // namespace tensord::server
