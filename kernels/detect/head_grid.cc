#include "tensord/kernels/detect/head_grid.h"

#include <absl/strings/str_join.h>

#include "tensord/kernels/arguments.h"

namespace tensord::kernels {
namespace {

constexpr int32_t kSideMultiple = 32;
constexpr int32_t kMostStride = 4096;

Size CellsAt(int32_t stride, Size input) {
  return {static_cast<int32_t>(CeilDiv(input.width, stride)),
          static_cast<int32_t>(CeilDiv(input.height, stride))};
}

int64_t AnchorsIn(Size cells, const AnchorGrid& grid) {
  // The cap exceeds any real anchor count, and keeps sums from overflowing.
  return Min<int64_t>(int64_t{cells.width} * cells.height, int64_t{1} << 40) * grid.per_cell;
}

absl::StatusOr<Size> InputSizeOf(const HeadDescription& head, const Geometry& geometry,
                                 const HeadLayout& layout) {
  if (geometry.input_size) return *geometry.input_size;
  const std::vector<Size>& images = geometry.image_sizes;
  const bool unresized =
      geometry.resize == Resize::kStretch && !head.usual_input_size && !geometry.scale;
  if (unresized && !images.empty() && std::ranges::count(images, images[0]) == std::ssize(images))
    return images[0];
  if (const Size cells = layout.levels[0].cells; cells.width > 0) {
    const auto side = [&](int64_t count) {
      return static_cast<int32_t>(Min<int64_t>(count * head.grid.strides[0], INT32_MAX));
    };
    return Size{side(cells.width), side(cells.height)};
  }
  if (head.usual_input_size) return *head.usual_input_size;
  if (geometry.resize != Resize::kShortSide || images.empty() || geometry.scale) {
    const std::string sizes = InputSizesWith(head.grid, layout.shape.anchors, geometry);
    return Invalid(
        "input_size: expected the size of the network's input, since the anchors follow from it, "
        "got none",
        sizes.empty() ? "" : "; the number of anchors fits ", sizes);
  }
  Size padded;
  for (const Size image : images) {
    const Size resized = ShortSideSize(image);
    padded = {Max(padded.width, static_cast<int32_t>(RoundUp(resized.width, kSideMultiple))),
              Max(padded.height, static_cast<int32_t>(RoundUp(resized.height, kSideMultiple)))};
  }
  return padded;
}

absl::Status WrongAnchorCount(const AnchorGrid& grid, const Geometry& geometry,
                              const HeadLayout& layout) {
  const std::string sizes = InputSizesWith(grid, layout.shape.anchors, geometry);
  return Invalid("predictions: expected ", AnchorsAt(grid, *layout.input_size),
                 " anchors for an input of ", SizeText(*layout.input_size), ", got ",
                 layout.shape.anchors, "; ",
                 sizes.empty() ? "check --input-size, --strides, --anchors-per-cell and --layout"
                               : "that fits --input-size " + sizes);
}

// Makes a level of each stride's part of the only tensor.
void SplitOnlyLevel(const AnchorGrid& grid, HeadLayout& layout) {
  const LevelLayout whole = layout.levels[0];
  layout.levels.clear();
  int32_t first = 0;
  for (const int32_t stride : grid.strides) {
    LevelLayout& level = layout.levels.emplace_back(whole);
    level.anchors = static_cast<int32_t>(AnchorsIn(CellsAt(stride, *layout.input_size), grid));
    level.first_anchor = std::exchange(first, first + level.anchors);
    for (PartPlace& place : level.places) place.first += level.first_anchor * place.item_stride;
  }
}

}  // namespace

absl::Status CheckGrid(const AnchorGrid& grid) {
  if (grid.strides.size() > kMaxHeadLevels) {
    return Invalid("strides: expected at most ", kMaxHeadLevels, ", got ", grid.strides.size());
  }
  for (const int32_t stride : grid.strides) {
    if (stride < 1 || stride > kMostStride)
      return Invalid("strides: expected values from 1 to ", kMostStride, ", got ", stride);
  }
  TD_RETURN_IF_ERROR(CheckFinite("grid_offset", grid.offset));
  if (grid.per_cell < 1 || grid.per_cell > kMaxAnchorShapes) {
    return Invalid("anchors_per_cell: expected 1 to ", kMaxAnchorShapes, ", got ", grid.per_cell);
  }
  if (grid.shapes.empty()) return absl::OkStatus();
  if (grid.shapes.size() != grid.strides.size() * grid.per_cell ||
      grid.shapes.size() > kMaxAnchorShapes) {
    return Invalid("anchor_shapes: expected a width and a height for each of ", grid.per_cell,
                   " anchors in each of ", grid.strides.size(), " levels, and at most ",
                   kMaxAnchorShapes, " in all, got ", grid.shapes.size());
  }
  for (const Point shape : grid.shapes) {
    TD_RETURN_IF_ERROR(CheckPositive("anchor_shapes", shape.x));
    TD_RETURN_IF_ERROR(CheckPositive("anchor_shapes", shape.y));
  }
  return absl::OkStatus();
}

int64_t AnchorsAt(const AnchorGrid& grid, Size input) {
  int64_t anchors = 0;
  for (const int32_t stride : grid.strides) anchors += AnchorsIn(CellsAt(stride, input), grid);
  return anchors;
}

std::string InputSizesWith(const AnchorGrid& grid, int64_t anchors, const Geometry& geometry) {
  constexpr int32_t kLongestSide = 4096;
  constexpr size_t kMostShown = 3;
  std::vector<Size> sizes;
  // As the width grows, the height that fits can only shrink.
  for (Size size = {kSideMultiple, kLongestSide}; size.width <= kLongestSide && size.height > 0;) {
    const int64_t count = AnchorsAt(grid, size);
    if (count == anchors && Max(size.width, size.height) <= 4 * Min(size.width, size.height))
      sizes.push_back(size);
    count > anchors ? size.height -= kSideMultiple : size.width += kSideMultiple;
  }
  const Size image = geometry.image_sizes.empty() ? Size{4, 3} : geometry.image_sizes[0];
  std::ranges::sort(sizes, {}, [&](Size size) {
    const double ratio = 1.0 * size.width * image.height / size.height / image.width;
    return size.width == size.height ? -1 : std::abs(std::log(ratio));
  });
  sizes.resize(Min(sizes.size(), kMostShown));
  return absl::StrJoin(sizes, " or ",
                       [](std::string* text, Size size) { *text += SizeText(size); });
}

absl::Status FitGrid(const HeadDescription& head, const Geometry& geometry, HeadLayout& layout) {
  const AnchorGrid& grid = head.grid;
  const bool flat = layout.levels[0].cells.width == 0;
  if (layout.levels.size() != grid.strides.size() && (layout.levels.size() > 1 || !flat)) {
    return Invalid("predictions: expected a tensor for each of the strides ",
                   absl::StrJoin(grid.strides, ","), ", or one with the anchors of all, got ",
                   layout.levels.size());
  }
  TD_ASSIGN_OR_RETURN(const Size input, InputSizeOf(head, geometry, layout));
  TD_RETURN_IF_ERROR(CheckSize("input_size", input));
  layout.input_size = input;
  if (flat && AnchorsAt(grid, input) != layout.shape.anchors)
    return WrongAnchorCount(grid, geometry, layout);
  if (layout.levels.size() != grid.strides.size()) SplitOnlyLevel(grid, layout);
  for (size_t i = 0; i < layout.levels.size(); ++i) {
    LevelLayout& level = layout.levels[i];
    const Size cells = CellsAt(grid.strides[i], input);
    if (flat) level.cells = cells;
    if (level.cells == cells && level.anchors == AnchorsIn(cells, grid)) continue;
    return Invalid("predictions: expected ", AnchorsIn(cells, grid), " anchors in ",
                   SizeText(cells), " cells at the stride ", grid.strides[i], " of an input of ",
                   SizeText(input), ", got ", level.anchors,
                   flat ? "" : " in " + SizeText(level.cells),
                   "; give the levels in the order of the strides, and check --input-size");
  }
  return absl::OkStatus();
}

}  // namespace tensord::kernels
