"""Runs an Ultralytics detector with tensord's post-processing in place of its own, and checks that
the boxes are the same.

    pip install ultralytics
    python examples/ultralytics_yolo.py yolov8n.pt photo.jpg

Ultralytics and its weights are under the AGPL. tensord does not depend on them.
"""

import argparse
from typing import Any

import torch
from tensord import local
from ultralytics import YOLO
from ultralytics.models.yolo.detect import DetectionPredictor


class TensordPredictor(DetectionPredictor):  # type: ignore[misc]
    def postprocess(self, preds: Any, img: Any, orig_imgs: Any, **kwargs: Any) -> Any:
        head = preds[0] if isinstance(preds, list | tuple) else preds
        options = {} if self.args.classes is None else {"only_classes": self.args.classes}
        images = local.detect(
            head,
            "yolov8",
            num_classes=len(self.model.names),
            score_threshold=self.args.conf,
            iou_threshold=self.args.iou,
            class_agnostic=self.args.agnostic_nms,
            max_detections=self.args.max_det,
            **options,
        )
        rows = [torch.column_stack([one.boxes, one.scores, one.classes]) for one in images]
        # Ultralytics maps the boxes back to the photos, since it has resized those.
        return self.construct_results(rows, img, orig_imgs, **kwargs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a YOLOv8 or YOLO11 detector, as .pt or .onnx")
    parser.add_argument("photos", nargs="+")
    arguments = parser.parse_args()
    # A model keeps its first predictor, so each side has a model of its own.
    ours, theirs = (
        YOLO(arguments.model, task="detect").predict(
            arguments.photos, predictor=predictor, verbose=False
        )
        for predictor in (TensordPredictor, DetectionPredictor)
    )
    for photo, got, expected in zip(arguments.photos, ours, theirs, strict=True):
        torch.testing.assert_close(got.boxes.data, expected.boxes.data, rtol=0, atol=1e-3)
        print(f"{photo}: the same {len(got)} boxes on {got.boxes.data.device}")


if __name__ == "__main__":
    main()
