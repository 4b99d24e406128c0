"""Post-processing as it is usually written with torchvision, or with NumPy and OpenCV."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
from timing import Array
from torchvision.ops import batched_nms, box_iou

Tensor = Any
# Of one image, or of a batch with the image of each row: boxes, scores, classes, anchors, images.
Detections = tuple[Any, ...]


@dataclass(frozen=True)
class YoloSetting:
    score: float
    multi_label: bool
    iou: float = 0.7
    detections: int = 300


def corners(centres: Tensor, sizes: Tensor) -> Tensor:
    return torch.cat([centres - sizes / 2, centres + sizes / 2], -1)


def yolo_per_image(heads: Tensor, setting: YoloSetting) -> list[Detections]:
    results = []
    for head in heads.transpose(1, 2):
        if setting.multi_label:
            anchors, classes = torch.where(head[:, 4:] > setting.score)
            scores = head[anchors, 4 + classes]
        else:
            scores, classes = head[:, 4:].max(1)
            (anchors,) = torch.where(scores > setting.score)
            scores, classes = scores[anchors], classes[anchors]
        boxes = corners(*head[anchors, :4].split(2, -1))
        keep = batched_nms(boxes, scores, classes, setting.iou)[: setting.detections]
        results.append((boxes[keep], scores[keep], classes[keep], anchors[keep]))
    return results


def yolo_batched(heads: Tensor, setting: YoloSetting) -> list[Detections]:
    """Best class only. It leaves the split by image, and the cap, to its caller."""
    scores, classes = heads[:, 4:].max(1)
    images, anchors = torch.where(scores > setting.score)
    scores, classes = scores[images, anchors], classes[images, anchors]
    boxes = corners(*heads[images, :4, anchors].split(2, -1))
    keep = batched_nms(boxes, scores, images * heads.shape[1] + classes, setting.iou)
    return [(boxes[keep], scores[keep], classes[keep], anchors[keep], images[keep])]


def yolo_opencv(heads: Array, setting: YoloSetting) -> list[Detections]:
    """Best class only."""
    results = []
    for head in heads:
        best = head[4:].max(0)
        anchors = np.flatnonzero(best > setting.score)
        rows, scores = head[:, anchors].T, best[anchors]
        classes = rows[:, 4:].argmax(1)
        xywh = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, 2:4]])
        kept = cv2.dnn.NMSBoxesBatched(xywh, scores, classes, setting.score, setting.iou)
        keep = np.asarray(kept, int)[: setting.detections]
        boxes = np.hstack([xywh[keep, :2], xywh[keep, :2] + xywh[keep, 2:]])
        results.append((boxes, scores[keep], classes[keep], anchors[keep]))
    return results


def squeezedet_best(heads: Tensor, priors: Tensor) -> Detections:
    """The 64 best anchors of each image, decoded."""
    batch, count = len(heads), len(priors)
    shapes = count // (heads.shape[2] * heads.shape[3])
    cells = heads.permute(0, 2, 3, 1)
    logits, confidence, deltas = (
        part.reshape(batch, count, -1)
        for part in cells.tensor_split([-5 * shapes, -4 * shapes], -1)
    )
    probabilities, classes = logits.softmax(-1).max(-1)
    scores, anchors = (probabilities * confidence[..., 0].sigmoid()).topk(64)
    deltas, chosen = deltas.gather(1, anchors[..., None].expand(-1, -1, 4)), priors[anchors]
    growth = torch.where(deltas[..., 2:] < 1, deltas[..., 2:].exp(), deltas[..., 2:] * np.e)
    boxes = corners(chosen[..., :2] + deltas[..., :2] * chosen[..., 2:], chosen[..., 2:] * growth)
    return boxes, scores, classes.gather(1, anchors), anchors


def squeezedet(heads: Tensor, priors: Tensor) -> list[Detections]:
    """Fast suppression, for all images at once."""
    boxes, scores, classes, anchors = squeezedet_best(heads, priors)
    rivals = (box_iou(boxes, boxes) > 0.4) & (classes[:, :, None] == classes[:, None])
    keep = torch.where(~rivals.triu(1).any(1))
    return [(boxes[keep], scores[keep], classes[keep], anchors[keep], keep[0])]
