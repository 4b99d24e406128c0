"""Every op as a function. generate.py writes this file from the protocol.

An op runs where its operands are. If none is on a GPU, `like` may be a tensor whose kind and device
to use.
"""

from collections.abc import Sequence
from typing import Any, Literal, Unpack

from .. import _ops
from .._fields import DType, Point, Size, as_list
from .._fields import Operand as Plain
from .._program import Outputs
from ._kinds import Packed
from ._run import apply, apply_many

Operand = Plain | Packed

__all__ = [
    "abs",
    "add",
    "all_close",
    "all_finite",
    "arange",
    "argmax",
    "argmin",
    "cast",
    "clip",
    "clip_boxes",
    "concat",
    "convert_boxes",
    "copy",
    "cos",
    "decode_boxes",
    "dequantize",
    "diagonal",
    "divide",
    "dropout_mask",
    "equal",
    "erf",
    "exp",
    "fill",
    "fill_diagonal",
    "fill_linear",
    "fuse_boxes",
    "gather",
    "generate_anchors",
    "greater",
    "greater_equal",
    "initialize",
    "l2_norm",
    "less",
    "less_equal",
    "linear_transform",
    "linear_transform_each",
    "log",
    "matmul",
    "matmul_each",
    "max",
    "max_abs",
    "mean",
    "min",
    "multiply",
    "normalize",
    "not_equal",
    "pow",
    "quantize",
    "random",
    "relu",
    "reshape",
    "resize_images",
    "rsqrt",
    "sequence_mask",
    "set_diagonal",
    "set_off_diagonal",
    "sigmoid",
    "sin",
    "slice",
    "softmax",
    "sort",
    "split",
    "sqrt",
    "subtract",
    "sum",
    "take_along_axis",
    "tan",
    "tile",
    "top_k",
    "track",
    "transpose",
    "undo_letterbox",
    "update_slice",
    "visualize_activation",
    "where",
    "zoneout_mask",
]

def detect(
    predictions: Operand,
    head: _ops.Head,
    *,
    like: Any = None,
    **options: Unpack[_ops.DetectOptions],
) -> Outputs[Any]:
    """Turn a detector's raw output, its head, into detections. An option that you leave out
    takes the default for that kind of head. In shapes, B is the number of images, A of
    anchors and C of classes. Outputs: boxes, scores, classes, anchors, counts, invalid,
    truncated; then, where they apply, tiles, rotated_boxes, keypoints, masks, mask_grids.

    predictions: The head's tensor, with a batch axis: f32, f16 or bf16, or with the
    dequantize option 8-bit or 16-bit integers. If the head has several tensors, give the
    one with the scores here.
    head: The kind of head.
    anchors: [A, 4] as cx, cy, w, h: the anchors for ssd and squeezedet. For a head with a
    grid, they replace the grid's anchors.
    boxes: The boxes or deltas, if the predictions do not hold them: [B, A, 4], or [B, R,
    4C] for rcnn.
    proposals: For rcnn: the R proposals of each image, [B, R, 4] as x1, y1, x2, y2.
    protos: The mask prototypes, [B, M, H, W]. Give them to get masks.
    num_classes: The number of classes. It is checked against the tensor's shape.
    input_size: The size of the network's input.
    image_size: The size of the source image: one size for all images, or one for each.
    Boxes are mapped to the source image's pixels.
    scale: Input pixels per source pixel. By default it follows from the input size and the
    image size. The flag also takes X,Y.
    pad: The letterbox's padding in input pixels. By default it follows from the input size
    and the image size.
    shift: Added to the boxes, in source pixels.
    clip: Clip boxes to the source image.
    score_threshold: A candidate needs a score above this.
    class_thresholds: A score threshold for each class, in place of the common one.
    only_classes: Keep only these classes.
    multi_label: Consider every class of an anchor as a candidate, not only its best class.
    class_agnostic: Let boxes of different classes suppress each other.
    iou_threshold: A box suppresses a worse box if their overlap is above this.
    suppression: What a box does to the worse boxes that it overlaps.
    overlap: The measure of overlap. Default: iou.
    sigma: For soft-gaussian. Default: 0.5.
    score_inclusive: Let a score equal to the threshold pass.
    iou_inclusive: Let an overlap equal to the threshold suppress.
    plus_one: Measure a width as x2 - x1 + 1, and a height likewise.
    max_candidates: Per image, only this many of the best candidates go into suppression.
    max_detections: Per image, return at most this many detections.
    max_per_class: Per image, return at most this many detections of each class.
    variances: For the ssd coding: x, y, w, h. Default: 0.1,0.1,0.2,0.2.
    weights: For the rcnn coding: x, y, w, h. Default: 10,10,5,5, or 1,1,1,1 for retinanet.
    mask_size: The size of a mask, which covers the network's input. Default: that of the
    prototypes.
    tile_offsets: [B, 2]: treat the batch as tiles of one image, at these x, y offsets. The
    options above apply to each tile, and the tiles' detections are then joined into one
    list.
    tile_suppression: How to join tiles. Default: merge, or greedy for rotated boxes.
    tile_overlap: The measure of overlap for joining tiles. Default: ios.
    tile_threshold: Detections of the tiles are joined if their overlap is above this.
    Default: 0.5.
    objectness: The objectness or centreness, if the predictions do not hold it: [B, A] or
    [B, A, 1].
    keypoints: The keypoints or landmarks, if the predictions do not hold them: [B, A, 2K]
    or [B, A, 3K].
    classes: [B, A]: each anchor's class, for a head that has one score per anchor.
    counts: [B], integers: how many anchors of each image are in use. The rest are padding.
    layout: Whether an anchor's values are on the axis after the batch, or on the last.
    parts: The parts that make up an anchor's values, in order. A part that you give as a
    separate operand is not expected in the predictions.
    activation: The function that turns the scores into probabilities. Unless it is none,
    the objectness also goes through a sigmoid.
    background: Which of the scores, if any, is for the background class.
    objectness_rule: How the objectness and a class's probability are combined into a score.
    box_coding: How the values of a box are encoded.
    box_units: What boxes, anchors and keypoints are measured in.
    dfl_bins: For the dfl coding: the number of logits for each side of a box. Default: 16.
    strides: The stride of each level of the anchor grid, in the order in which the head has
    the levels.
    grid_offset: The centre of a grid's first cell, in strides.
    anchors_per_cell: How many anchors each cell of the grid has.
    anchor_shapes: The width and height of each anchor of a cell, level by level:
    w1,h1,w2,h2 and so on. Default: the stride.
    keypoint_values: The number of values per keypoint: 2 for x and y, or 3 with a
    visibility.
    protos_layout: The layout of the protos. Give channels-last if they are [B, H, W, M].
    dequantize: SCALE,ZERO_POINT for a quantised head: a stored number stands for (number -
    zero point) * scale. Give one pair for all the integer tensors, or a pair for each
    tensor in this order: the predictions, boxes, objectness and keypoints, each level by
    level, and then the protos.
    max_per_level: Per image, keep only this many of the best candidates of each level.
    resize: How the source image was fitted to the input.
    scale_y: The vertical scale, if it differs from scale.
    check: If true, refuse a head whose shape or data contradicts the options. If false,
    skip the check. By default such a head is refused, except that the heads listed from
    yolov8 to detr only cause a warning, as long as none of the options from objectness to
    scale_y is set.
    """
    return apply_many("detect", 7, like,
        predictions=predictions, head=head, **options)

def nms(
    boxes: Operand,
    scores: Operand,
    *,
    like: Any = None,
    **options: Unpack[_ops.NmsOptions],
) -> Outputs[Any]:
    """Exact non-maximum suppression, at any size. Outputs: indices, counts, invalid,
    truncated, scores, classes, boxes; then, for rotated boxes, rotated_boxes.

    boxes: [N, 4] or [B, N, 4], with 5 in place of 4 for rotated boxes: f32, f16 or bf16.
    scores: [N] or [B, N]; or [B, C, N] for a score per class. A last axis of size 1 is
    ignored.
    classes: [N] or [B, N], whole numbers. Only boxes of one class suppress each other.
    counts: [B], integers: how many rows of each image are boxes. The rest are padding.
    tile_offsets: [B, 2]: treat the batch as tiles of one image, at these x, y offsets. The
    result is one list, in which box n of tile b has the index b * N + n.
    box_format: Default: xyxy.
    score_threshold: A candidate needs a score above this. Default: none.
    class_agnostic: Let boxes of different classes suppress each other.
    iou_threshold: A box suppresses a worse box if their overlap is above this. Default:
    0.5.
    suppression: What a box does to the worse boxes that it overlaps. Default: greedy.
    overlap: The measure of overlap. Default: iou.
    sigma: For soft-gaussian. Default: 0.5.
    score_inclusive: Let a score equal to the threshold pass.
    iou_inclusive: Let an overlap equal to the threshold suppress.
    plus_one: Measure a width as x2 - x1 + 1, and a height likewise.
    max_candidates: Per image, only this many of the best candidates go into suppression.
    Default: none.
    max_detections: Per image, return at most this many boxes. Default: none.
    max_per_class: Per image, return at most this many boxes of each class. Default: none.
    """
    return apply_many("nms", 7, like,
        boxes=boxes, scores=scores, **options)

def decode_boxes(
    deltas: Operand,
    anchors: Operand,
    *,
    coding: _ops.Coding | None = None,
    anchor_format: _ops.BoxFormat | None = None,
    variances: float | Sequence[float] | None = None,
    weights: float | Sequence[float] | None = None,
    max_size_delta: float | Literal["none"] | None = None,
    input_size: Size | None = None,
    image_size: Size | Sequence[Size] | None = None,
    scale: float | None = None,
    pad: Point | None = None,
    shift: Point | None = None,
    clip: bool | None = None,
    like: Any = None,
) -> Any:
    """Apply deltas to anchors. Output: boxes, f32 corners in the shape of the deltas.

    deltas: [A, 4] or [B, A, 4], with 4C in place of 4 for deltas per class.
    anchors: [A, 4] or [B, A, 4].
    coding: Whose formula to use.
    anchor_format: Default: cxcywh.
    variances: For ssd: x, y, w, h. Default: 0.1,0.1,0.2,0.2.
    weights: For rcnn: x, y, w, h. Default: 10,10,5,5.
    max_size_delta: Clamp the size deltas to this. Default: ln(1000 / 16) for rcnn, and
    otherwise none.
    input_size: The size of the network's input. Default for squeezedet: 1248x384.
    image_size: The size of the source image: one size for all images, or one for each.
    Boxes are mapped to the source image's pixels.
    scale: Input pixels per source pixel. By default it follows from the input size and the
    image size.
    pad: The letterbox's padding in input pixels.
    shift: Added to the boxes, in source pixels.
    clip: Clip boxes to the source image. Default: yes, except for ssd.
    """
    return apply("decode_boxes", like,
        deltas=deltas, anchors=anchors, coding=coding, anchor_format=anchor_format,
        variances=variances, weights=weights, max_size_delta=max_size_delta,
        input_size=input_size, image_size=image_size, scale=scale, pad=pad, shift=shift,
        clip=clip)

def generate_anchors(
    *,
    input_size: Size | None = None,
    grids: Size | Sequence[Size] | None = None,
    shapes: float | Sequence[float] | None = None,
    shapes_per_grid: int | Sequence[int] | None = None,
    steps: Point | Sequence[Point] | None = None,
    offset: float | None = None,
    normalize: bool | None = None,
    clamp: bool | None = None,
    like: Any = None,
) -> Any:
    """Make anchors on grids, ordered by grid, row, column and then shape. Output: anchors, f32
    [A, 4] as cx, cy, w, h.

    input_size: The size of the network's input.
    grids: The columns and rows of each grid.
    shapes: Widths and heights in input pixels: w1,h1,w2,h2 and so on.
    shapes_per_grid: How many of the shapes, in order, each grid takes. Default: every grid
    takes them all.
    steps: For each grid, the distance between the centres of its cells. Default: the input
    size divided by the grid size.
    offset: The first centre, in steps. Default: 0.5.
    normalize: Return the anchors as fractions of the input size.
    clamp: Clamp each normalised value to [0, 1].
    """
    return apply("generate_anchors", like,
        input_size=input_size, grids=grids, shapes=shapes, shapes_per_grid=shapes_per_grid,
        steps=steps, offset=offset, normalize=normalize, clamp=clamp)

def convert_boxes(
    boxes: Operand,
    *,
    from_format: _ops.BoxFormat | None = None,
    to_format: _ops.BoxFormat | None = None,
    like: Any = None,
) -> Any:
    """Change the format of boxes. A rotated box gives its enclosing box. Output: boxes, f32.

    boxes: [N, 4] or [B, N, 4], with 5 in place of 4 for rotated boxes.
    from_format: Default: xyxy.
    to_format: Default: xyxy.
    """
    return apply("convert_boxes", like,
        boxes=boxes, from_format=from_format, to_format=to_format)

def clip_boxes(
    boxes: Operand,
    *,
    image_size: Size | Sequence[Size] | None = None,
    box_format: _ops.BoxFormat | None = None,
    like: Any = None,
) -> Any:
    """Clip boxes to [0, width] and [0, height]. Output: boxes, f32.

    boxes: [N, 4] or [B, N, 4].
    image_size: One size for all images, or one for each.
    box_format: The format of both the input and the output boxes. Default: xyxy.
    """
    return apply("clip_boxes", like,
        boxes=boxes, image_size=image_size, box_format=box_format)

def undo_letterbox(
    boxes: Operand,
    *,
    input_size: Size | None = None,
    image_size: Size | Sequence[Size] | None = None,
    scale: float | None = None,
    pad: Point | None = None,
    shift: Point | None = None,
    clip: bool | None = None,
    box_format: _ops.BoxFormat | None = None,
    like: Any = None,
) -> Any:
    """Map boxes from a letterboxed input to the source image. Output: boxes, f32.

    boxes: [N, 4] or [B, N, 4].
    input_size: The size of the network's input. Default: 640x640.
    image_size: The size of the source image: one size for all images, or one for each.
    scale: Input pixels per source pixel. By default it follows from the input size and the
    image size.
    pad: The letterbox's padding in input pixels. By default it follows from the input size
    and the image size.
    shift: Added to the boxes, in source pixels.
    clip: Clip boxes to the source image. Default: yes.
    box_format: The format of both the input and the output boxes. Default: xyxy.
    """
    return apply("undo_letterbox", like,
        boxes=boxes, input_size=input_size, image_size=image_size, scale=scale, pad=pad,
        shift=shift, clip=clip, box_format=box_format)

def box_iou(
    first: Operand,
    second: Operand,
    *,
    metric: _ops.Metric | None = None,
    box_format: _ops.BoxFormat | None = None,
    plus_one: bool | None = None,
    like: Any = None,
) -> Any:
    """The overlap of every pair of boxes. Output: overlaps, f32 [N, M] or [B, N, M].

    first: [N, 4] or [B, N, 4], with 5 in place of 4 for rotated boxes.
    second: [M, 4] or [B, M, 4], with 5 in place of 4 for rotated boxes.
    metric: Rotated boxes support only iou, ios and probiou. Default: iou.
    box_format: Default: xyxy.
    plus_one: Measure a width as x2 - x1 + 1, and a height likewise.
    """
    return apply("box_iou", like,
        first=first, second=second, metric=metric, box_format=box_format, plus_one=plus_one)

def fuse_boxes(
    boxes: Operand,
    scores: Operand,
    models: Operand,
    *,
    classes: Operand | None = None,
    weights: float | Sequence[float] | None = None,
    box_format: _ops.BoxFormat | None = None,
    score_threshold: float | Literal["none"] | None = None,
    iou_threshold: float | None = None,
    fused_score: _ops.FusedScore | None = None,
    allow_overflow: bool | None = None,
    like: Any = None,
) -> Outputs[Any]:
    """Weighted boxes fusion: replace the boxes that several models found for one object by
    their mean, weighted by score. The fused boxes come best first. For each of them,
    indices has its best input box. For each input box, groups has the fused box that it
    went into. Outputs: boxes, scores, classes, indices, counts, invalid, groups.

    boxes: [N, 4]: the boxes of all the models, in f32, f16 or bf16.
    scores: [N].
    models: [N], integers: which model found each box, counting from 0.
    classes: [N], whole numbers. Only boxes of one class are fused.
    weights: The weight of each model. Required.
    box_format: The format of both the input and the output boxes. Default: xyxy.
    score_threshold: A box needs a score above this, and above 0.
    iou_threshold: A box joins the fused box that it overlaps most, if their IoU is above
    this. Default: 0.55.
    fused_score: How a fused box's score is computed from the scores of its input boxes.
    Default: avg.
    allow_overflow: For avg: do not scale the score down when more boxes are fused than
    there are models. The score can then exceed 1.
    """
    return apply_many("fuse_boxes", 7, like,
        boxes=boxes, scores=scores, models=models, classes=classes, weights=weights,
        box_format=box_format, score_threshold=score_threshold,
        iou_threshold=iou_threshold, fused_score=fused_score,
        allow_overflow=allow_overflow)

def track(
    boxes: Operand,
    scores: Operand,
    *,
    classes: Operand | None = None,
    counts: Operand | None = None,
    state: Operand | None = None,
    box_format: _ops.BoxFormat | None = None,
    frame: int | None = None,
    high_threshold: float | None = None,
    low_threshold: float | None = None,
    birth_threshold: float | None = None,
    match_threshold: float | None = None,
    max_lost_frames: int | None = None,
    by_class: bool | None = None,
    iou_only: bool | None = None,
    like: Any = None,
) -> Outputs[Any]:
    """Follow objects from frame to frame with ByteTrack. It gives the tracks that each frame
    matched, in order of id, and for each the index of its detection. Outputs: state, ids,
    boxes, scores, classes, detections, counts, invalid, frame, elapsed.

    boxes: [N, 4] for one frame, or [B, N, 4] for consecutive frames: f32, f16 or bf16.
    scores: [N] or [B, N], from 0 to 1.
    classes: [N] or [B, N], whole numbers.
    counts: [B], integers: how many rows of each frame are boxes. The rest are padding.
    state: The state that this op returned for the previous frame. Without it, or with an
    empty tensor, tracking starts anew.
    box_format: The format of both the input and the output boxes. Default: xyxy.
    frame: The number of the first frame. If it skips some numbers, the tracks age by that
    many frames. If it repeats the state's last frame, that frame is not counted twice.
    Default: the frame after the state's last.
    high_threshold: A detection with at least this score is matched first, and can bring
    back a lost track. Default: 0.5.
    low_threshold: A detection below the high threshold can still continue a track if its
    score is above this. Default: 0.1.
    birth_threshold: A detection needs at least this score to start a track. Default: 0.1
    above the high threshold.
    match_threshold: In the first round of matching, a track and a detection match only if 1
    - IoU * score is below this. Default: 0.8.
    max_lost_frames: A track expires once it has been lost for more frames than this.
    Default: 30.
    by_class: Match a track only to detections of its own class.
    iou_only: Match by 1 - IoU, without the score, as the original ByteTrack does for dense
    crowds.
    """
    return apply_many("track", 10, like,
        boxes=boxes, scores=scores, classes=classes, counts=counts, state=state,
        box_format=box_format, frame=frame, high_threshold=high_threshold,
        low_threshold=low_threshold, birth_threshold=birth_threshold,
        match_threshold=match_threshold, max_lost_frames=max_lost_frames,
        by_class=by_class, iou_only=iou_only)

def fill(
    *,
    shape: int | Sequence[int] | None = None,
    dtype: DType | None = None,
    value: float | None = None,
    like: Any = None,
) -> Any:
    """A tensor filled with one value.

    shape: Default: a scalar.
    dtype: Default: f32.
    value: Default: 0.
    """
    return apply("fill", like,
        shape=shape, dtype=dtype, value=value)

def arange(
    *,
    start: float | None = None,
    stop: float | None = None,
    step: float | None = None,
    dtype: DType | None = None,
    like: Any = None,
) -> Any:
    """The values start, start + step, and so on, up to but not including stop.

    start: Default: 0.
    stop: Required.
    step: Default: 1.
    dtype: Default: f32.
    """
    return apply("arange", like,
        start=start, stop=stop, step=step, dtype=dtype)

def fill_diagonal(
    *,
    shape: int | Sequence[int] | None = None,
    dtype: DType | None = None,
    value: float | None = None,
    off_value: float | None = None,
    like: Any = None,
) -> Any:
    """A tensor with one value on its diagonal, where all the indices are equal, and another
    value elsewhere. By default it is the identity.

    shape: Of any rank.
    dtype: Default: f32.
    value: The value on the diagonal. Default: 1.
    off_value: The value everywhere else. Default: 0.
    """
    return apply("fill_diagonal", like,
        shape=shape, dtype=dtype, value=value, off_value=off_value)

def fill_linear(
    *,
    shape: int | Sequence[int] | None = None,
    dtype: DType | None = None,
    offset: float | None = None,
    coefficients: float | Sequence[float] | None = None,
    like: Any = None,
) -> Any:
    """A tensor in which each element is the offset plus, for each axis, a coefficient times
    the element's index on that axis.

    shape: Of any rank.
    dtype: Default: f32.
    offset: Default: 0.
    coefficients: One for each axis.
    """
    return apply("fill_linear", like,
        shape=shape, dtype=dtype, offset=offset, coefficients=coefficients)

def random(
    *,
    shape: int | Sequence[int] | None = None,
    dtype: DType | None = None,
    distribution: _ops.Distribution | None = None,
    seed: int | None = None,
    low: float | None = None,
    high: float | None = None,
    mean: float | None = None,
    stddev: float | None = None,
    probability: float | None = None,
    fractional_bits: int | None = None,
    like: Any = None,
) -> Any:
    """Random values. Each depends only on the seed and its place in row-major order.

    shape: Default: a scalar.
    dtype: The normal distribution needs a float type. Default: f32.
    distribution: Default: uniform.
    seed: Default: 0.
    low: For uniform: the lowest value. Default: 0.
    high: For uniform: the values are below this. Default: 1.
    mean: For normal. Default: 0.
    stddev: For normal. Default: 1.
    probability: For bernoulli: the chance of a 1. Default: 0.5.
    fractional_bits: Truncate toward zero, to this many bits after the binary point.
    """
    return apply("random", like,
        shape=shape, dtype=dtype, distribution=distribution, seed=seed, low=low, high=high,
        mean=mean, stddev=stddev, probability=probability, fractional_bits=fractional_bits)

def initialize(
    *,
    shape: int | Sequence[int] | None = None,
    dtype: DType | None = None,
    initializer: _ops.Initializer | None = None,
    seed: int | None = None,
    layout: _ops.WeightLayout | None = None,
    like: Any = None,
) -> Any:
    """Initial weights for a layer. The variance is 1 / fan-in for LeCun, 2 / (fan-in + fan-
    out) for Xavier, and 2 / fan-in for He. Normal distributions are not truncated.

    shape: The shape of the weights of a dense layer or a convolution. For a vector, fan-in
    and fan-out are both its length.
    dtype: Default: f32.
    initializer: Required.
    seed: Default: 0.
    layout: out-in is [out, in, kernel...], as in PyTorch; in-out is [kernel..., in, out],
    as in Keras. Default: out-in.
    """
    return apply("initialize", like,
        shape=shape, dtype=dtype, initializer=initializer, seed=seed, layout=layout)

def dropout_mask(
    *,
    shape: int | Sequence[int] | None = None,
    dtype: DType | None = None,
    probability: float | None = None,
    seed: int | None = None,
    like: Any = None,
) -> Any:
    """A random mask in which each element is 0 with the given probability, and otherwise 1 /
    (1 - probability).

    shape: Default: a scalar.
    dtype: A float type. Default: f32.
    probability: Below 1. Default: 0.5.
    seed: Default: 0.
    """
    return apply("dropout_mask", like,
        shape=shape, dtype=dtype, probability=probability, seed=seed)

def zoneout_mask(
    *,
    shape: int | Sequence[int] | None = None,
    dtype: DType | None = None,
    probability: float | None = None,
    seed: int | None = None,
    like: Any = None,
) -> Outputs[Any]:
    """A random mask in which each element is 1 with the given probability, and otherwise 0.
    Outputs: mask, complement.

    shape: Default: a scalar.
    dtype: Default: f32.
    probability: Default: 0.5.
    seed: Default: 0.
    """
    return apply_many("zoneout_mask", 2, like,
        shape=shape, dtype=dtype, probability=probability, seed=seed)

def sequence_mask(
    lengths: Operand,
    *,
    max_length: int | None = None,
    dtype: DType | None = None,
    reverse: bool | None = None,
    align_end: bool | None = None,
    like: Any = None,
) -> Any:
    """For each length, a row of that many ones, then zeros.

    lengths: Integers from 0 to max_length, in any shape.
    max_length: The size of the new last axis. Required.
    dtype: Default: f32.
    reverse: Swap the ones and the zeros, so that the padding is marked.
    align_end: Put each sequence at the end of its row.
    """
    return apply("sequence_mask", like,
        lengths=lengths, max_length=max_length, dtype=dtype, reverse=reverse,
        align_end=align_end)

def copy(
    input: Operand,
    *,
    like: Any = None,
) -> Any:
    """The same values in new memory.

    input: Of any type, packed ones too.
    """
    return apply("copy", like,
        input=input)

def cast(
    input: Operand,
    *,
    dtype: DType | None = None,
    like: Any = None,
) -> Any:
    """Convert to another type. Values round to the nearest, with ties to even, and finite
    values saturate. For an integer type, NaN gives 0.

    dtype: Required.
    """
    return apply("cast", like,
        input=input, dtype=dtype)

def reshape(
    input: Operand,
    *,
    shape: int | Sequence[int] | None = None,
    like: Any = None,
) -> Any:
    """Another shape for the same memory. Nothing is copied.

    input: Of any type, packed ones too.
    shape: One size may be -1, for whatever is left.
    """
    return apply("reshape", like,
        input=input, shape=shape)

def slice(
    input: Operand,
    *,
    axis: int | Sequence[int] | None = None,
    start: int | Sequence[int] | None = None,
    length: int | Sequence[int] | None = None,
    step: int | Sequence[int] | None = None,
    like: Any = None,
) -> Any:
    """Part of a tensor. Each list has an entry for each sliced axis.

    axis: The axes to slice. Default: the first axes.
    start: A negative start counts from the end. Default: the first element, or the last if
    the step is negative.
    length: How many elements to take. Default: up to the end.
    step: It may be negative. Default: 1.
    """
    return apply("slice", like,
        input=input, axis=axis, start=start, length=length, step=step)

def transpose(
    input: Operand,
    *,
    perm: int | Sequence[int] | None = None,
    like: Any = None,
) -> Any:
    """The axes in another order.

    perm: The input's axis for each of the output's: 0,2,3,1 turns NCHW into NHWC. Default:
    reversed.
    """
    return apply("transpose", like,
        input=input, perm=perm)

def concat(
    inputs: Sequence[Operand],
    *,
    axis: int | None = None,
    like: Any = None,
) -> Any:
    """Tensors joined along an axis.

    inputs: One or more, of one type.
    axis: Default: 0.
    """
    return apply("concat", like,
        inputs=inputs, axis=axis)

def split(
    input: Operand,
    *,
    axis: int | None = None,
    sizes: int | Sequence[int] | None = None,
    like: Any = None,
) -> Outputs[Any]:
    """A tensor cut along an axis. Outputs: a part for each size.

    axis: Default: 0.
    sizes: The sizes of the parts, which must add up to the size of the axis. One may be -1,
    for whatever is left.
    """
    return apply_many("split", len(as_list(sizes)), like,
        input=input, axis=axis, sizes=sizes)

def tile(
    input: Operand,
    *,
    repeats: int | Sequence[int] | None = None,
    like: Any = None,
) -> Any:
    """A tensor repeated along its axes.

    repeats: How many times to repeat along each of the last axes. If there are more numbers
    than axes, new axes are added in front.
    """
    return apply("tile", like,
        input=input, repeats=repeats)

def gather(
    input: Operand,
    indices: Operand,
    *,
    axis: int | None = None,
    like: Any = None,
) -> Any:
    """Pick entries along an axis by index. In the result, the shape of the indices replaces
    that axis.

    indices: Integers. A negative index counts from the end.
    axis: Default: 0.
    """
    return apply("gather", like,
        input=input, indices=indices, axis=axis)

def take_along_axis(
    input: Operand,
    indices: Operand,
    *,
    axis: int | None = None,
    like: Any = None,
) -> Any:
    """Pick one element along an axis for each element of the indices, like NumPy's
    take_along_axis. Use it to get the rows that sort, top_k or nms chose in each image of a
    batch.

    indices: Integers, with the same rank as the input. A negative index counts from the
    end. The other axes broadcast.
    axis: Default: -1.
    """
    return apply("take_along_axis", like,
        input=input, indices=indices, axis=axis)

def update_slice(
    input: Operand,
    values: Operand,
    *,
    axis: int | Sequence[int] | None = None,
    start: int | Sequence[int] | None = None,
    length: int | Sequence[int] | None = None,
    step: int | Sequence[int] | None = None,
    index: int | Sequence[int] | None = None,
    alpha: float | None = None,
    beta: float | None = None,
    like: Any = None,
) -> Any:
    """A copy of the input in which a region is replaced by alpha times the values, plus beta
    times the region's old contents. The region is given as for slice.

    values: A number, or a tensor that broadcasts to the region.
    axis: Default: the first axes.
    start: Default: the first element, or the last if the step is negative.
    length: Default: the size of the values along that axis, or up to the end if the values
    have no such axis.
    step: Default: 1.
    index: In place of start, length and step: one position on each axis.
    alpha: Default: 1.
    beta: Default: 0.
    """
    return apply("update_slice", like,
        input=input, values=values, axis=axis, start=start, length=length, step=step,
        index=index, alpha=alpha, beta=beta)

def diagonal(
    input: Operand,
    *,
    offset: int | None = None,
    axes: int | Sequence[int] | None = None,
    like: Any = None,
) -> Any:
    """The diagonals of a tensor's matrices, as a new last axis.

    offset: Which diagonal to take: above the main diagonal if positive, and below it if
    negative.
    axes: The axes of the rows and the columns. Default: the last two.
    """
    return apply("diagonal", like,
        input=input, offset=offset, axes=axes)

def set_diagonal(
    input: Operand,
    values: Operand,
    *,
    like: Any = None,
) -> Any:
    """A copy of the input in which the diagonal of each matrix is replaced. The matrices are
    the last two axes.

    values: A number, a vector, or a vector for each matrix.
    """
    return apply("set_diagonal", like,
        input=input, values=values)

def set_off_diagonal(
    input: Operand,
    values: Operand,
    *,
    like: Any = None,
) -> Any:
    """A copy of the input in which everything but the diagonal of each matrix is replaced. The
    matrices are the last two axes.

    values: The new elements off the diagonal: a number, or a tensor that broadcasts.
    """
    return apply("set_off_diagonal", like,
        input=input, values=values)

def add(
    a: Operand,
    b: Operand,
    *,
    alpha: float | None = None,
    accumulate: Operand | None = None,
    beta: float | None = None,
    like: Any = None,
) -> Any:
    """a + alpha b. The operands broadcast. Integers wrap around.

    a: A tensor or a number.
    b: A tensor of the same type as a, or a number.
    alpha: Default: 1.
    accumulate: beta times this is added to the result.
    beta: Default: 1.
    """
    return apply("add", like,
        a=a, b=b, alpha=alpha, accumulate=accumulate, beta=beta)

def subtract(
    a: Operand,
    b: Operand,
    *,
    alpha: float | None = None,
    accumulate: Operand | None = None,
    beta: float | None = None,
    like: Any = None,
) -> Any:
    """a - alpha b. The operands broadcast. Integers wrap around.

    a: A tensor or a number.
    b: A tensor of the same type as a, or a number.
    alpha: Default: 1.
    accumulate: beta times this is added to the result.
    beta: Default: 1.
    """
    return apply("subtract", like,
        a=a, b=b, alpha=alpha, accumulate=accumulate, beta=beta)

def multiply(
    a: Operand,
    b: Operand,
    *,
    alpha: float | None = None,
    accumulate: Operand | None = None,
    beta: float | None = None,
    like: Any = None,
) -> Any:
    """alpha a b. The operands broadcast. Integers wrap around.

    a: A tensor or a number.
    b: A tensor of the same type as a, or a number.
    alpha: Default: 1.
    accumulate: beta times this is added to the result.
    beta: Default: 1.
    """
    return apply("multiply", like,
        a=a, b=b, alpha=alpha, accumulate=accumulate, beta=beta)

def divide(
    a: Operand,
    b: Operand,
    *,
    alpha: float | None = None,
    accumulate: Operand | None = None,
    beta: float | None = None,
    like: Any = None,
) -> Any:
    """alpha a / b. Integer division rounds down, and an integer division by zero is an error.
    The operands broadcast. Integers wrap around.

    a: A tensor or a number.
    b: A tensor of the same type as a, or a number.
    alpha: Default: 1.
    accumulate: beta times this is added to the result.
    beta: Default: 1.
    """
    return apply("divide", like,
        a=a, b=b, alpha=alpha, accumulate=accumulate, beta=beta)

def pow(
    base: Operand,
    exponent: Operand,
    *,
    like: Any = None,
) -> Any:
    """base^exponent. The operands broadcast. For integers, a negative exponent is an error.

    base: A tensor or a number.
    exponent: A tensor of the same type as the base, or a number.
    """
    return apply("pow", like,
        base=base, exponent=exponent)

def abs(
    input: Operand,
    *,
    like: Any = None,
) -> Any:
    """The absolute value.
    """
    return apply("abs", like,
        input=input)

def sqrt(
    input: Operand,
    *,
    like: Any = None,
) -> Any:
    """The square root, of floats.
    """
    return apply("sqrt", like,
        input=input)

def rsqrt(
    input: Operand,
    *,
    like: Any = None,
) -> Any:
    """1 / sqrt(x), of floats.
    """
    return apply("rsqrt", like,
        input=input)

def exp(
    input: Operand,
    *,
    like: Any = None,
) -> Any:
    """e^x, of floats.
    """
    return apply("exp", like,
        input=input)

def log(
    input: Operand,
    *,
    like: Any = None,
) -> Any:
    """The natural logarithm, of floats.
    """
    return apply("log", like,
        input=input)

def erf(
    input: Operand,
    *,
    like: Any = None,
) -> Any:
    """The error function, of floats.
    """
    return apply("erf", like,
        input=input)

def sin(
    input: Operand,
    *,
    alpha: float | None = None,
    like: Any = None,
) -> Any:
    """sin(alpha x), of floats.

    input: In radians.
    alpha: Default: 1.
    """
    return apply("sin", like,
        input=input, alpha=alpha)

def cos(
    input: Operand,
    *,
    alpha: float | None = None,
    like: Any = None,
) -> Any:
    """cos(alpha x), of floats.

    input: In radians.
    alpha: Default: 1.
    """
    return apply("cos", like,
        input=input, alpha=alpha)

def tan(
    input: Operand,
    *,
    alpha: float | None = None,
    like: Any = None,
) -> Any:
    """tan(alpha x), of floats.

    input: In radians.
    alpha: Default: 1.
    """
    return apply("tan", like,
        input=input, alpha=alpha)

def sigmoid(
    input: Operand,
    *,
    like: Any = None,
) -> Any:
    """1 / (1 + e^-x), of floats.
    """
    return apply("sigmoid", like,
        input=input)

def relu(
    input: Operand,
    *,
    like: Any = None,
) -> Any:
    """max(x, 0).
    """
    return apply("relu", like,
        input=input)

def clip(
    input: Operand,
    *,
    min: Operand | None = None,
    max: Operand | None = None,
    like: Any = None,
) -> Any:
    """min(max(input, min), max). The operands broadcast.

    min: A number or a tensor. Default: none.
    max: A number or a tensor. Default: none.
    """
    return apply("clip", like,
        input=input, min=min, max=max)

def equal(
    a: Operand,
    b: Operand,
    *,
    like: Any = None,
) -> Any:
    """a == b. The operands broadcast, and the result is bool.

    a: A tensor or a number.
    b: A tensor of the same type as a, or a number.
    """
    return apply("equal", like,
        a=a, b=b)

def not_equal(
    a: Operand,
    b: Operand,
    *,
    like: Any = None,
) -> Any:
    """a != b. The operands broadcast, and the result is bool.

    a: A tensor or a number.
    b: A tensor of the same type as a, or a number.
    """
    return apply("not_equal", like,
        a=a, b=b)

def less(
    a: Operand,
    b: Operand,
    *,
    like: Any = None,
) -> Any:
    """a < b. The operands broadcast, and the result is bool.

    a: A tensor or a number.
    b: A tensor of the same type as a, or a number.
    """
    return apply("less", like,
        a=a, b=b)

def less_equal(
    a: Operand,
    b: Operand,
    *,
    like: Any = None,
) -> Any:
    """a <= b. The operands broadcast, and the result is bool.

    a: A tensor or a number.
    b: A tensor of the same type as a, or a number.
    """
    return apply("less_equal", like,
        a=a, b=b)

def greater(
    a: Operand,
    b: Operand,
    *,
    like: Any = None,
) -> Any:
    """a > b. The operands broadcast, and the result is bool.

    a: A tensor or a number.
    b: A tensor of the same type as a, or a number.
    """
    return apply("greater", like,
        a=a, b=b)

def greater_equal(
    a: Operand,
    b: Operand,
    *,
    like: Any = None,
) -> Any:
    """a >= b. The operands broadcast, and the result is bool.

    a: A tensor or a number.
    b: A tensor of the same type as a, or a number.
    """
    return apply("greater_equal", like,
        a=a, b=b)

def where(
    condition: Operand,
    a: Operand,
    b: Operand,
    *,
    like: Any = None,
) -> Any:
    """a where the condition holds, and b elsewhere. The operands broadcast.

    condition: bool.
    a: A tensor or a number.
    b: A tensor of the same type as a, or a number.
    """
    return apply("where", like,
        condition=condition, a=a, b=b)

def softmax(
    input: Operand,
    *,
    axis: int | None = None,
    like: Any = None,
) -> Any:
    """e^x over the sum of e^x along an axis, of floats.

    axis: Default: the last.
    """
    return apply("softmax", like,
        input=input, axis=axis)

def sum(
    input: Operand,
    *,
    axes: int | Sequence[int] | None = None,
    keep_dims: bool | None = None,
    alpha: float | None = None,
    accumulate: Operand | None = None,
    beta: float | None = None,
    like: Any = None,
) -> Any:
    """alpha times the sum. The result is i64 for integers and bool.

    axes: Default: all.
    keep_dims: Keep the reduced axes, with a size of 1.
    alpha: Default: 1.
    accumulate: beta times this is added to the result.
    beta: Default: 1.
    """
    return apply("sum", like,
        input=input, axes=axes, keep_dims=keep_dims, alpha=alpha, accumulate=accumulate,
        beta=beta)

def mean(
    input: Operand,
    *,
    axes: int | Sequence[int] | None = None,
    keep_dims: bool | None = None,
    like: Any = None,
) -> Any:
    """The mean. The result is f64 for integers.

    axes: Default: all.
    keep_dims: Keep the reduced axes, with a size of 1.
    """
    return apply("mean", like,
        input=input, axes=axes, keep_dims=keep_dims)

def max(
    input: Operand,
    *,
    axes: int | Sequence[int] | None = None,
    keep_dims: bool | None = None,
    like: Any = None,
) -> Any:
    """The largest value, or NaN if there is one.

    axes: Default: all.
    keep_dims: Keep the reduced axes, with a size of 1.
    """
    return apply("max", like,
        input=input, axes=axes, keep_dims=keep_dims)

def min(
    input: Operand,
    *,
    axes: int | Sequence[int] | None = None,
    keep_dims: bool | None = None,
    like: Any = None,
) -> Any:
    """The smallest value, or NaN if there is one.

    axes: Default: all.
    keep_dims: Keep the reduced axes, with a size of 1.
    """
    return apply("min", like,
        input=input, axes=axes, keep_dims=keep_dims)

def max_abs(
    input: Operand,
    *,
    axes: int | Sequence[int] | None = None,
    keep_dims: bool | None = None,
    like: Any = None,
) -> Any:
    """The largest absolute value. The result is i64 for integers.

    axes: Default: all.
    keep_dims: Keep the reduced axes, with a size of 1.
    """
    return apply("max_abs", like,
        input=input, axes=axes, keep_dims=keep_dims)

def l2_norm(
    input: Operand,
    *,
    axes: int | Sequence[int] | None = None,
    keep_dims: bool | None = None,
    like: Any = None,
) -> Any:
    """The square root of the sum of squares. The result is f64 for integers.

    axes: Default: all.
    keep_dims: Keep the reduced axes, with a size of 1.
    """
    return apply("l2_norm", like,
        input=input, axes=axes, keep_dims=keep_dims)

def argmax(
    input: Operand,
    *,
    axis: int | None = None,
    keep_dims: bool | None = None,
    like: Any = None,
) -> Outputs[Any]:
    """The first index of the largest value, or of a NaN if there is one. Outputs: indices
    (i64), values.

    axis: Default: the flattened tensor.
    keep_dims: Keep the reduced axis, with a size of 1.
    """
    return apply_many("argmax", 2, like,
        input=input, axis=axis, keep_dims=keep_dims)

def argmin(
    input: Operand,
    *,
    axis: int | None = None,
    keep_dims: bool | None = None,
    like: Any = None,
) -> Outputs[Any]:
    """The first index of the smallest value, or of a NaN if there is one. Outputs: indices
    (i64), values.

    axis: Default: the flattened tensor.
    keep_dims: Keep the reduced axis, with a size of 1.
    """
    return apply_many("argmin", 2, like,
        input=input, axis=axis, keep_dims=keep_dims)

def normalize(
    input: Operand,
    *,
    axis: int | None = None,
    epsilon: float | None = None,
    like: Any = None,
) -> Any:
    """x / max(L2 norm along an axis, epsilon), of floats.

    axis: Default: the last.
    epsilon: Default: 1e-12.
    """
    return apply("normalize", like,
        input=input, axis=axis, epsilon=epsilon)

def all_finite(
    input: Operand,
    *,
    like: Any = None,
) -> Any:
    """Whether no value is NaN or infinite, as a bool scalar.
    """
    return apply("all_finite", like,
        input=input)

def all_close(
    a: Operand,
    b: Operand,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool | None = None,
    like: Any = None,
) -> Any:
    """Whether |a - b| <= atol + rtol |b| everywhere, as a bool scalar. The operands broadcast.

    a: A tensor or a number.
    b: A tensor of the same type as a, or a number.
    rtol: Default: 1e-5.
    atol: Default: 1e-8.
    equal_nan: Let NaN equal NaN.
    """
    return apply("all_close", like,
        a=a, b=b, rtol=rtol, atol=atol, equal_nan=equal_nan)

def sort(
    input: Operand,
    *,
    axis: int | None = None,
    descending: bool | None = None,
    like: Any = None,
) -> Outputs[Any]:
    """A stable sort along an axis. NaN is the largest value. Outputs: values, indices (i64).

    axis: Default: the last.
    descending: Largest first.
    """
    return apply_many("sort", 2, like,
        input=input, axis=axis, descending=descending)

def top_k(
    input: Operand,
    *,
    k: int | None = None,
    axis: int | None = None,
    smallest: bool | None = None,
    like: Any = None,
) -> Outputs[Any]:
    """The k largest values along an axis, largest first. Ties go to the lower index, and NaN
    is the largest value. Outputs: values, indices (i64).

    k: From 0 to the size of the axis. Required.
    axis: Default: the last.
    smallest: The k smallest instead, smallest first.
    """
    return apply_many("top_k", 2, like,
        input=input, k=k, axis=axis, smallest=smallest)

def matmul(
    a: Operand,
    b: Operand,
    *,
    transpose_a: bool | None = None,
    transpose_b: bool | None = None,
    alpha: float | None = None,
    accumulate: Operand | None = None,
    beta: float | None = None,
    tf32: bool | None = None,
    scales: Operand | None = None,
    like: Any = None,
) -> Any:
    """alpha times the matrix product, in the type of a. Leading axes broadcast, and a vector
    counts as a row on the left and as a column on the right. Outputs: a product for each b.

    a: f16, bf16, f32 or f64.
    b: One or more tensors. Each has the type of a, or is a quantised matrix. If a is f32,
    it may also be f16 or bf16.
    transpose_a: Swap a's last two axes first.
    transpose_b: Swap b's last two axes first. Quantised weights are fastest when they are
    stored as [outputs, inputs] and used with this option.
    alpha: Default: 1.
    accumulate: beta times this is added to the result. It broadcasts, so it can be a bias.
    beta: Default: 1.
    tf32: Let a GPU round f32 inputs to TF32, which is faster.
    scales: If b is i4, i8 or i16: the scales that quantize returned for it.
    """
    return apply("matmul", like,
        a=a, b=[b], transpose_a=transpose_a, transpose_b=transpose_b, alpha=alpha,
        accumulate=accumulate, beta=beta, tf32=tf32, scales=scales)

def matmul_each(
    a: Operand,
    b: Sequence[Operand],
    *,
    transpose_a: bool | None = None,
    transpose_b: bool | None = None,
    alpha: float | None = None,
    accumulate: Operand | None = None,
    beta: float | None = None,
    tf32: bool | None = None,
    scales: Operand | None = None,
    like: Any = None,
) -> Outputs[Any]:
    """alpha times the matrix product, in the type of a. Leading axes broadcast, and a vector
    counts as a row on the left and as a column on the right. Outputs: a product for each b.

    a: f16, bf16, f32 or f64.
    b: One or more tensors. Each has the type of a, or is a quantised matrix. If a is f32,
    it may also be f16 or bf16.
    transpose_a: Swap a's last two axes first.
    transpose_b: Swap b's last two axes first. Quantised weights are fastest when they are
    stored as [outputs, inputs] and used with this option.
    alpha: Default: 1.
    accumulate: beta times this is added to the result. It broadcasts, so it can be a bias.
    beta: Default: 1.
    tf32: Let a GPU round f32 inputs to TF32, which is faster.
    scales: If b is i4, i8 or i16: the scales that quantize returned for it.
    """
    return apply_many("matmul", len(b), like,
        a=a, b=b, transpose_a=transpose_a, transpose_b=transpose_b, alpha=alpha,
        accumulate=accumulate, beta=beta, tf32=tf32, scales=scales)

def quantize(
    input: Operand,
    *,
    dtype: DType | None = None,
    granularity: _ops.Granularity | None = None,
    group_size: int | None = None,
    like: Any = None,
) -> Outputs[Any]:
    """Quantise floats to GGUF blocks, or to integers with scales. Outputs: quantized; then,
    for i4, i8 and i16, scales (f32).

    input: Finite f32, f16 or bf16.
    dtype: q4_0, q8_0, q4_k, q6_k, i4, i8 or i16. Required.
    granularity: For integer types: whether there is one scale for the whole tensor, one for
    each index of the first axis (channel), or one for each group along the last axis.
    Default: group if a group size is given, and otherwise tensor.
    group_size: Default: 32.
    """
    return apply_many("quantize", 1 if str(dtype).startswith("q") else 2, like,
        input=input, dtype=dtype, granularity=granularity, group_size=group_size)

def dequantize(
    input: Operand,
    *,
    scales: Operand | None = None,
    dtype: DType | None = None,
    like: Any = None,
) -> Any:
    """The values that a quantised tensor stands for.

    input: q4_0, q8_0, q4_k, q6_k, i4, i8 or i16.
    scales: For i4, i8 and i16: the scales that quantize returned.
    dtype: f32, f16 or bf16. Default: f32.
    """
    return apply("dequantize", like,
        input=input, scales=scales, dtype=dtype)

def linear_transform(
    images: Operand,
    matrix: Operand,
    offset: Operand,
    *,
    dtype: DType | None = None,
    roi: int | Sequence[int] | None = None,
    like: Any = None,
) -> Any:
    """Replace the channels x of every pixel by matrix x + offset. The result is computed in
    f32, then rounded and saturated. Outputs: one for each image operand.

    images: One or more images of any sizes, with the channels last.
    matrix: [out, in], or [B, out, in] for a matrix per image. The B images may be separate
    operands, or the first axis of one operand.
    offset: A number, [out] or [B, out].
    dtype: Default: the image's type.
    roi: x,y,width,height: transform and return only this region. Give one region for all
    the image operands, or one for each.
    """
    return apply("linear_transform", like,
        images=[images], matrix=matrix, offset=offset, dtype=dtype, roi=roi)

def linear_transform_each(
    images: Sequence[Operand],
    matrix: Operand,
    offset: Operand,
    *,
    dtype: DType | None = None,
    roi: int | Sequence[int] | None = None,
    like: Any = None,
) -> Outputs[Any]:
    """Replace the channels x of every pixel by matrix x + offset. The result is computed in
    f32, then rounded and saturated. Outputs: one for each image operand.

    images: One or more images of any sizes, with the channels last.
    matrix: [out, in], or [B, out, in] for a matrix per image. The B images may be separate
    operands, or the first axis of one operand.
    offset: A number, [out] or [B, out].
    dtype: Default: the image's type.
    roi: x,y,width,height: transform and return only this region. Give one region for all
    the image operands, or one for each.
    """
    return apply_many("linear_transform", len(images), like,
        images=images, matrix=matrix, offset=offset, dtype=dtype, roi=roi)

def visualize_activation(
    activations: Operand,
    *,
    dimension: int | None = None,
    channels: int | None = None,
    layout: _ops.ActivationLayout | None = None,
    like: Any = None,
) -> Any:
    """Turn one dimension of the activations into f32 pixels, with the channels as a new last
    axis. With one channel, a pixel is the activation x itself. With more, the channels are
    max(-x, 0), max(x, 0), 0, and 1 for any further ones.

    activations: [samples..., D] if sample-major, and [D, samples...] if dimension-major.
    dimension: Which of the D dimensions to show. Default: 0.
    channels: Default: 3.
    layout: Default: sample-major.
    """
    return apply("visualize_activation", like,
        activations=activations, dimension=dimension, channels=channels, layout=layout)

def resize_images(
    images: Sequence[Operand],
    *,
    size: Size | None = None,
    resize: _ops.Resize | None = None,
    filter: _ops.Filter | None = None,
    fill: int | None = None,
    bgr: bool | None = None,
    mean: float | Sequence[float] | None = None,
    deviation: float | Sequence[float] | None = None,
    layout: _ops.Layout | None = None,
    dtype: DType | None = None,
    roi: int | Sequence[int] | None = None,
    like: Any = None,
) -> Any:
    """Resizes, pads and normalises images of any sizes into one batch, which is a model's
    input. Each value becomes (value - mean) / deviation.

    images: Each is RGB pixels as u8 [H, W, 3] or [B, H, W, 3], or a file's bytes as decode-
    image takes them.
    size: The size of each image in the result. Required.
    resize: How an image is fitted to the size. Give detect the same value, so that it maps
    the boxes back correctly. Default: stretch.
    filter: Default: opencv-linear.
    fill: The value of the padding before it is normalised, from 0 to 255. Default: 0.
    bgr: Put the channels of the result in the order blue, green, red.
    mean: The mean to subtract, on the scale of 0 to 255: one number, or one for each
    channel of the result. Default: 0.
    deviation: The deviation to divide by, on the same scale: one number, or one for each
    channel of the result. Default: 1.
    layout: channels-first is [B, 3, H, W], and channels-last [B, H, W, 3]. Default:
    channels-first.
    dtype: f32, f16, bf16, u8 or i8. Default: f32.
    roi: x,y,width,height for each of several regions of one image, which then make up the
    batch.
    """
    return apply("resize_images", like,
        images=images, size=size, resize=resize, filter=filter, fill=fill, bgr=bgr, mean=mean,
        deviation=deviation, layout=layout, dtype=dtype, roi=roi)
