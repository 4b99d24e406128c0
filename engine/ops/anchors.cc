#include <numeric>

#include "tensord/engine/ops/attributes.h"
#include "tensord/engine/ops/op.h"
#include "tensord/kernels/arguments.h"
#include "tensord/kernels/boxes/box_ops.h"
#include "tensord/kernels/for_each.h"

namespace tensord::engine {
namespace {

using kernels::Point;

constexpr int kMaxGrids = 64;
constexpr int64_t kMaxAnchors = int64_t{1} << 31;

// A grid's kernel, less its pointers.
struct Grid {
  kernels::GridAnchors kernel;
  int64_t first_shape;
  int64_t anchors;
};

absl::StatusOr<std::vector<Point>> ReadShapes(const v1::GenerateAnchorsOp& op) {
  if (op.shapes().empty() || op.shapes_size() % 2 != 0) {
    return Invalid("shapes: expected pairs of a width and a height, got ", op.shapes_size(),
                   " values");
  }
  for (const float side : op.shapes()) TD_RETURN_IF_ERROR(kernels::CheckPositive("shapes", side));
  std::vector<Point> shapes;
  for (int i = 0; i < op.shapes_size(); i += 2) shapes.push_back({op.shapes(i), op.shapes(i + 1)});
  return shapes;
}

absl::Status CheckCounts(const v1::GenerateAnchorsOp& op) {
  const int grids = op.grids_size();
  if (grids < 1 || grids > kMaxGrids) {
    return Invalid("grids: expected from 1 to ", kMaxGrids, ", got ", grids);
  }
  if (!op.steps().empty() && op.steps_size() != grids) {
    return Invalid("steps: expected one for each of the ", grids, " grids, got ", op.steps_size());
  }
  const auto& counts = op.shapes_per_grid();
  if (counts.empty()) return absl::OkStatus();
  const int64_t total = std::accumulate(counts.begin(), counts.end(), int64_t{0});
  if (counts.size() != grids || total != op.shapes_size() / 2 ||
      *std::min_element(counts.begin(), counts.end()) < 1) {
    return Invalid("shapes_per_grid: expected ", grids, " counts of 1 or more that add up to ",
                   op.shapes_size() / 2, ", got ", counts.size(), " that add up to ", total);
  }
  return absl::OkStatus();
}

absl::StatusOr<Grid> ReadGrid(const v1::GenerateAnchorsOp& op, int index) {
  const kernels::Size size = FromProto(op.grids(index));
  TD_RETURN_IF_ERROR(kernels::CheckSize("grids", size));
  const Point input = {static_cast<float>(op.input_size().width()),
                       static_cast<float>(op.input_size().height())};
  const Point step = op.steps().empty() ? Point{input.x / static_cast<float>(size.width),
                                                input.y / static_cast<float>(size.height)}
                                        : FromProto(op.steps(index));
  TD_RETURN_IF_ERROR(kernels::CheckPositive("steps", step.x));
  TD_RETURN_IF_ERROR(kernels::CheckPositive("steps", step.y));
  const auto& counts = op.shapes_per_grid();
  const int32_t shapes = counts.empty() ? op.shapes_size() / 2 : counts[index];
  const int64_t cells = int64_t{size.width} * size.height;
  if (cells > kMaxAnchors / shapes) {
    return Invalid("grids: expected at most ", kMaxAnchors, " anchors in one, got ", cells,
                   " cells of ", shapes);
  }
  return Grid{{.grid = size,
               .step = step,
               .offset = op.has_offset() ? op.offset() : 0.5F,
               .shape_count = shapes,
               .unit = op.normalize() ? input : Point{1, 1},
               .clamp = op.clamp()},
              counts.empty() ? 0 : std::accumulate(counts.begin(), counts.begin() + index, 0),
              cells * shapes};
}

}  // namespace

absl::StatusOr<Kernel> Bind(const v1::GenerateAnchorsOp& op, Binder& binder) {
  TD_RETURN_IF_ERROR(kernels::CheckSize("input_size", FromProto(op.input_size())));
  TD_RETURN_IF_ERROR(kernels::CheckFinite("offset", op.offset()));
  if (op.clamp() && !op.normalize()) return Invalid("clamp: expected normalize with it");
  TD_ASSIGN_OR_RETURN(const std::vector<Point> shapes, ReadShapes(op));
  TD_RETURN_IF_ERROR(CheckCounts(op));
  std::vector<Grid> grids(op.grids_size());
  int64_t total = 0;
  for (int i = 0; i < op.grids_size(); ++i) {
    TD_ASSIGN_OR_RETURN(grids[i], ReadGrid(op, i));
    total += grids[i].anchors;
  }
  TD_ASSIGN_OR_RETURN(const TensorView* out, binder.Output({"anchors", DType::kF32, {total, 4}}));
  return [=](kernels::Context& context) -> absl::Status {
    kernels::Buffer storage;
    TD_ASSIGN_OR_RETURN(const auto lookup, kernels::MakeLookup(context, shapes, storage));
    auto* next = out->as<kernels::Quad>();
    for (Grid grid : grids) {
      grid.kernel.shapes = lookup;
      if (lookup.table != nullptr) grid.kernel.shapes.table += grid.first_shape;
      grid.kernel.out = next;
      TD_RETURN_IF_ERROR(kernels::ForEach(context, grid.anchors, grid.kernel));
      next += grid.anchors;
    }
    return absl::OkStatus();
  };
}

}  // namespace tensord::engine
