#include "tensord/kernels/detect/detect.h"

#include "tensord/kernels/arguments.h"
#include "tensord/kernels/detect/extras.h"
#include "tensord/kernels/detect/head_tensors.h"
#include "tensord/kernels/detect/mismatch_messages.h"
#include "tensord/kernels/detect/scan_head.h"
#include "tensord/kernels/for_each.h"

namespace tensord::kernels {
namespace {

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
  SuppressProblem problem = {
      .layout = plan.layout,
      .mostly_candidates = plan.rule.min_score.common == -kInfinity,
      .rule = plan.rule,
      .writer = {outputs, plan.rule.max_detections, {}, context.report().notes}};
  Buffer map_storage;
  Buffer score_storage;
  TD_ASSIGN_OR_RETURN(const auto maps, MakeLookup(context, plan.maps, map_storage));
  if (!plan.description.maps_before_suppression) problem.writer.maps = maps;
  TD_ASSIGN_OR_RETURN(problem.rule.min_score.table, MakeScoreTable(context, plan, score_storage));
  return use(problem, [&](const Candidates& candidates) {
    return ScanHead(context, plan, inputs, problem.rule, maps, candidates);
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
  const auto gather = [&]<typename Source>(const Source& source) {
    return ForEach(context, int64_t{plan.images} * rows * plan.keypoints,
                   GatherKeypoints<Source>{
                       .source = source,
                       .per_row = plan.keypoints,
                       .values = plan.description.keypoint_values,
                       .notes = context.report().notes,
                       .maps = maps,
                       .rows = {outputs.selection.indices, plan.rows, rows},
                       .tiles = offsets != nullptr ? outputs.tiles : nullptr,
                       .offsets = offsets != nullptr ? offsets->data : nullptr,
                       .offset_type = offsets != nullptr ? offsets->spec.dtype() : DType::kF32,
                       .keypoints = outputs.keypoints});
  };
  const DescribedHead head = DescribeTensors(plan, inputs);
  return PlainKeypoints::Suits(head) ? gather(PlainKeypoints{head.levels[0].fields[kExtrasSlot]})
                                     : gather(CodedKeypoints{head});
}

// In the units of the head's boxes.
Point InputExtent(const DetectPlan& plan) {
  if (plan.in_fractions) return {1, 1};
  return {static_cast<float>(plan.input_size.width), static_cast<float>(plan.input_size.height)};
}

absl::Status WriteMaskGrids(Context& context, const DetectPlan& plan, MaskGrid* output) {
  const Point size = {static_cast<float>(plan.mask_size->width),
                      static_cast<float>(plan.mask_size->height)};
  std::vector<MaskGrid> grids(plan.images);
  for (size_t image = 0; image < grids.size(); ++image) {
    const ImageMap& map = plan.maps[image % plan.maps.size()];
    grids[image] = {map.Unclipped({}), map.Unclipped(InputExtent(plan)), size.x, size.y};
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
  const Point ratio = {static_cast<float>(size.width) / InputExtent(plan).x,
                       static_cast<float>(size.height) / InputExtent(plan).y};
  TD_RETURN_IF_ERROR(ForEach(context, rows * parts.coefficient_count,
                             GatherMaskParts{DescribeTensors(plan, inputs),
                                             {outputs.selection.indices, plan.rows, rows_per_image},
                                             ratio,
                                             parts}));
  const Size proto_size = ProtoSize(inputs.protos->spec, plan.description.protos_layout);
  return ForEach(context, rows * size.height * CeilDiv(size.width, 8),
                 AssembleMasks{parts, ProtoField(plan, inputs), proto_size, outputs.masks},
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

absl::Status ReportMismatches(Context& context, const DetectPlan& plan,
                              const DetectOutputs& outputs) {
  const bool fails = plan.on_mismatch == OnMismatch::kFail;
  const bool warns = plan.on_mismatch == OnMismatch::kWarn && outputs.warnings != nullptr;
  if (!fails && !warns) return absl::OkStatus();
  TD_RETURN_IF_ERROR(context.FinishPhase());
  uint32_t oddities = 0;
  uint32_t highest = 0;
  for (const ImageNote& note : std::span(context.report().notes, plan.layout.images)) {
    oddities |= note.findings & ImageNote::kOddityBits;
    highest = Max(highest, note.findings & ~ImageNote::kOddityBits);
  }
  if (oddities == 0) return absl::OkStatus();
  const std::vector<std::string> mismatches = DataMismatches(plan, highest | oddities);
  if (fails) return MismatchError(mismatches);
  outputs.warnings->insert(outputs.warnings->end(), mismatches.begin(), mismatches.end());
  return absl::OkStatus();
}

absl::StatusOr<int32_t> MostSurvivors(Context& context, const DetectPlan& plan) {
  TD_RETURN_IF_ERROR(context.FinishPhase());
  int32_t most = 0;
  for (const ImageNote& note : std::span(context.report().notes, plan.layout.images))
    most = Max(most, note.survivors);
  return most;
}

absl::Status Detect(Context& context, const DetectPlan& plan, const DetectInputs& inputs,
                    const DetectOutputs& outputs) {
  TD_RETURN_IF_ERROR(SelectDetections(context, plan, inputs, outputs));
  TD_RETURN_IF_ERROR(WriteExtras(context, plan, inputs, outputs, plan.rows));
  return ReportMismatches(context, plan, outputs);
}

}  // namespace tensord::kernels
