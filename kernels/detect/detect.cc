#include "tensord/kernels/detect/detect.h"

#include "tensord/kernels/arguments.h"
#include "tensord/kernels/detect/extras.h"
#include "tensord/kernels/detect/head_scanner.h"
#include "tensord/kernels/suppress/scan.h"

namespace tensord::kernels {
namespace {

template <typename Decoder>
absl::Status ScanPlanes(Context& context, const Candidates& candidates,
                        const HeadScanner<Decoder>& scanner) {
  if constexpr (kCudaBuilt) {
    if (context.backend() == Backend::kCuda) return ScanPlanesCuda(context, candidates, scanner);
  }
  return ScanPlanesCpu(context, candidates, scanner);
}

absl::Status ScanRows(Context& context, const Candidates& candidates,
                      const HeadScanner<SsdDecoder>& scanner) {
  if constexpr (kCudaBuilt) {
    if (context.backend() == Backend::kCuda) return ScanRowsCuda(context, candidates, scanner);
  }
  return ScanRowsCpu(context, candidates, scanner);
}

template <typename Decoder>
absl::Status ScanSoftmax(Context& context, const Candidates& candidates,
                         const HeadScanner<Decoder>& scanner) {
  if constexpr (kCudaBuilt) {
    if (context.backend() == Backend::kCuda) return ScanSoftmaxCuda(context, candidates, scanner);
  }
  return RunScannerCpu(context, candidates, scanner);
}

absl::Status ScanSqueezeDet(Context& context, const Candidates& candidates,
                            const HeadScanner<SqueezeDetDecoder>& scanner, int32_t max_candidates) {
  if (candidates.multi_label) return RunScanner(context, candidates, scanner);
  if constexpr (kCudaBuilt) {
    if (context.backend() == Backend::kCuda) {
      return ScanSqueezeDetCuda(context, candidates, scanner, max_candidates);
    }
  }
  return ScanSqueezeDetCpu(context, candidates, scanner);
}

absl::Status ScanHead(Context& context, Head head, const HeadData& data, const Rule& rule,
                      const Candidates& candidates) {
  const Lookup<float> min_score = rule.min_score;
  switch (head) {
    case Head::kYolov8:
    case Head::kYoloPose:
    case Head::kYoloSeg:
      return ScanPlanes(context, candidates, HeadScanner<YoloDecoder>{{data}, min_score});
    case Head::kYoloObb:
      return ScanPlanes(context, candidates, HeadScanner<YoloObbDecoder>{{{data}}, min_score});
    case Head::kSsd:
      return ScanRows(context, candidates, {{data}, min_score});
    case Head::kYolov5:
      return RunScanner(context, candidates, HeadScanner<Yolov5Decoder>{{data}, min_score});
    case Head::kSqueezeDet:
      return ScanSqueezeDet(context, candidates, {{data}, min_score}, rule.max_candidates);
    case Head::kRcnn:
      return ScanSoftmax(context, candidates, HeadScanner<RcnnDecoder>{{data}, min_score});
    case Head::kDetr:
      return ScanSoftmax(context, candidates, HeadScanner<DetrDecoder>{{data}, min_score});
  }
  return absl::InternalError("unknown head");
}

HeadData DataOf(const DetectPlan& plan, const DetectInputs& inputs) {
  return {.predictions = AsFloats(inputs.predictions),
          .priors = AsFloats(inputs.anchors != nullptr ? inputs.anchors : inputs.proposals),
          .boxes = AsFloats(inputs.boxes),
          .anchors = plan.layout.anchors,
          .classes = plan.layout.labels,
          .extras = static_cast<int32_t>(plan.shape.extras),
          .cells = static_cast<int32_t>(plan.shape.cells),
          .shapes = static_cast<int32_t>(plan.shape.anchors / Max<int64_t>(plan.shape.cells, 1)),
          .coder = plan.coder};
}

// The least score of each class, or null if all have the rule's. It lasts as long as `storage`.
absl::StatusOr<const float*> MakeScoreTable(Context& context, const DetectPlan& plan,
                                            Buffer& storage) {
  const int64_t classes = plan.shape.classes;
  if (plan.only_classes.empty() || plan.layout.anchors == 0) {
    TD_ASSIGN_OR_RETURN(const auto lookup, MakeLookup(context, plan.min_scores, storage));
    return lookup.table;
  }
  TD_ASSIGN_OR_RETURN(storage, context.Allocate(classes * int64_t{sizeof(float)}));
  auto* table = static_cast<float*>(storage.get());
  constexpr int64_t kPart = 1 << 16;
  std::vector<float> part;
  auto id = plan.only_classes.begin();
  for (int64_t first = 0; first < classes; first += kPart) {
    part.assign(Min(kPart, classes - first), NAN);
    for (; id != plan.only_classes.end() && *id < first + kPart; ++id) {
      part[*id - first] = plan.rule.min_score.common;
    }
    TD_RETURN_IF_ERROR(
        context.Upload(table + first, part.data(), std::ssize(part) * int64_t{sizeof(float)}));
  }
  return table;
}

// Calls `use(problem, scan)` with what suppression needs to know of the head.
template <typename Use>
std::invoke_result_t<Use, const SuppressProblem&, Scan> WithScan(Context& context,
                                                                 const DetectPlan& plan,
                                                                 const DetectInputs& inputs,
                                                                 const Selection& outputs,
                                                                 Use use) {
  HeadData data = DataOf(plan, inputs);
  SuppressProblem problem = {.layout = plan.layout,
                             .mostly_candidates = plan.rule.min_score.common == -kInfinity,
                             .rule = plan.rule,
                             .writer = {outputs, plan.rule.max_detections}};
  Buffer map_storage;
  Buffer score_storage;
  Lookup<ImageMap>& maps =
      TraitsOf(plan.head).maps_before_suppression ? data.maps : problem.writer.maps;
  TD_ASSIGN_OR_RETURN(maps, MakeLookup(context, plan.maps, map_storage));
  TD_ASSIGN_OR_RETURN(problem.rule.min_score.table, MakeScoreTable(context, plan, score_storage));
  return use(problem, [&](const Candidates& candidates) {
    return ScanHead(context, plan.head, data, problem.rule, candidates);
  });
}

absl::Status DetectEachImage(Context& context, const DetectPlan& plan, const DetectInputs& inputs,
                             const Selection& outputs) {
  return WithScan(context, plan, inputs, outputs, [&](const SuppressProblem& problem, Scan scan) {
    return Suppress(context, problem, scan);
  });
}

absl::Status DetectAcrossTiles(Context& context, const DetectPlan& plan, const DetectInputs& inputs,
                               const DetectOutputs& outputs) {
  const int32_t tiles = plan.layout.images;
  const int64_t rows = int64_t{tiles} * plan.rule.max_detections;
  Selection per_tile;
  Scratch scratch;
  scratch.Add(per_tile.indices, rows).Add(per_tile.scores, rows).Add(per_tile.classes, rows);
  scratch.Add(per_tile.counts, tiles).Add(per_tile.invalid, tiles).Add(per_tile.truncated, tiles);
  plan.layout.rotated ? scratch.Add(per_tile.rotated, 5 * rows) : scratch.Add(per_tile.boxes, rows);
  TD_RETURN_IF_ERROR(scratch.Allocate(context));
  TD_RETURN_IF_ERROR(DetectEachImage(context, plan, inputs, per_tile));

  const TileDetections detections(plan, per_tile);
  TD_RETURN_IF_ERROR(Nms(context, *plan.across_tiles, detections.AsInputs(inputs.tile_offsets),
                         outputs.selection));
  return ForEach(context, Max(plan.rows, 1),
                 LocateInTiles{per_tile, outputs.selection, outputs.tiles, tiles,
                               plan.rule.max_detections, plan.rows});
}

absl::Status WriteKeypoints(Context& context, const DetectPlan& plan, const DetectInputs& inputs,
                            const DetectOutputs& outputs, int32_t rows) {
  const TensorView* offsets = inputs.tile_offsets;
  Buffer storage;
  TD_ASSIGN_OR_RETURN(const auto maps, MakeLookup(context, plan.keypoint_maps, storage));
  return ForEach(
      context, int64_t{plan.images} * rows * plan.keypoints,
      GatherKeypoints{.decoder = {DataOf(plan, inputs)},
                      .maps = maps,
                      .rows = {outputs.selection.indices, plan.rows, rows},
                      .tiles = offsets != nullptr ? outputs.tiles : nullptr,
                      .offsets = offsets != nullptr ? offsets->data : nullptr,
                      .offset_type = offsets != nullptr ? offsets->spec.dtype() : DType::kF32,
                      .keypoints = outputs.keypoints});
}

absl::Status WriteMaskGrids(Context& context, const DetectPlan& plan, MaskGrid* output) {
  const auto as_point = [](Size size) {
    return Point{static_cast<float>(size.width), static_cast<float>(size.height)};
  };
  const Point size = as_point(*plan.mask_size);
  std::vector<MaskGrid> grids(plan.images);
  for (size_t image = 0; image < grids.size(); ++image) {
    const ImageMap& map = plan.maps[image % plan.maps.size()];
    grids[image] = {map.Unclipped({}), map.Unclipped(as_point(plan.input_size)), size.x, size.y};
  }
  return context.Upload(output, grids.data(), plan.images * static_cast<int64_t>(sizeof(MaskGrid)));
}

absl::Status WriteMasks(Context& context, const DetectPlan& plan, const DetectInputs& inputs,
                        const DetectOutputs& outputs, int32_t rows_per_image) {
  TD_RETURN_IF_ERROR(WriteMaskGrids(context, plan, outputs.mask_grids));
  const Size size = *plan.mask_size;
  const int64_t rows = int64_t{plan.images} * rows_per_image;
  MaskParts parts = {rows_per_image, static_cast<int32_t>(plan.shape.extras), size};
  Scratch scratch;
  TD_RETURN_IF_ERROR(scratch.Add(parts.coefficients, rows * parts.coefficient_count)
                         .Add(parts.crops, rows)
                         .Allocate(context));
  const Point ratio = {
      static_cast<float>(size.width) / static_cast<float>(plan.input_size.width),
      static_cast<float>(size.height) / static_cast<float>(plan.input_size.height)};
  TD_RETURN_IF_ERROR(ForEach(context, rows * parts.coefficient_count,
                             GatherMaskParts{{DataOf(plan, inputs)},
                                             {outputs.selection.indices, plan.rows, rows_per_image},
                                             ratio,
                                             parts}));
  const TensorSpec& protos = inputs.protos->spec;
  const Size proto_size = {static_cast<int32_t>(protos.dim(3)),
                           static_cast<int32_t>(protos.dim(2))};
  return ForEach(context, rows * size.height * CeilDiv(size.width, 8),
                 AssembleMasks{parts, AsFloats(inputs.protos), proto_size, outputs.masks},
                 CostOfMaskByte(plan));
}

}  // namespace

absl::StatusOr<DetectPlan> FitToCandidates(Context& context, DetectPlan plan,
                                           const DetectInputs& inputs) {
  const auto count = [&](const SuppressProblem& problem, Scan scan) {
    return RowsNeeded(context, problem, scan);
  };
  TD_ASSIGN_OR_RETURN(plan.rows, WithScan(context, plan, inputs, {}, count));
  plan.rule.max_detections = plan.rows;
  if (plan.across_tiles) {
    NmsPlan& joining = *plan.across_tiles;
    joining.boxes_per_entry = plan.rows;
    joining.layout.anchors = plan.layout.images * plan.rows;
    plan.rows = joining.rule.max_detections =
        Min(joining.rule.max_detections, joining.layout.anchors);
  }
  return plan;
}

absl::Status SelectDetections(Context& context, const DetectPlan& plan, const DetectInputs& inputs,
                              const DetectOutputs& outputs) {
  return plan.across_tiles ? DetectAcrossTiles(context, plan, inputs, outputs)
                           : DetectEachImage(context, plan, inputs, outputs.selection);
}

absl::Status WriteExtras(Context& context, const DetectPlan& plan, const DetectInputs& inputs,
                         const DetectOutputs& outputs, int32_t rows) {
  if (plan.keypoints > 0) return WriteKeypoints(context, plan, inputs, outputs, rows);
  if (plan.mask_size) return WriteMasks(context, plan, inputs, outputs, rows);
  return absl::OkStatus();
}

absl::Status Detect(Context& context, const DetectPlan& plan, const DetectInputs& inputs,
                    const DetectOutputs& outputs) {
  TD_RETURN_IF_ERROR(SelectDetections(context, plan, inputs, outputs));
  return WriteExtras(context, plan, inputs, outputs, plan.rows);
}

}  // namespace tensord::kernels
