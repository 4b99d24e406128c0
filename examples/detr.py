"""Detects objects with facebook/detr-resnet-50, post-processes them with tensord, and draws them.

pip install ./client/python pillow timm torch transformers
build/bin/tensord    # in another terminal
python examples/detr.py examples/astronaut/photo.jpg out.png
"""

import argparse

import numpy as np
import tensord
import torch
from PIL import Image, ImageDraw, ImageOps
from transformers import AutoImageProcessor, AutoModelForObjectDetection


def main() -> None:
    parser = argparse.ArgumentParser(description="DETR, post-processed by tensord.")
    parser.add_argument("photo")
    parser.add_argument("picture", help="the photo with its boxes is written here")
    parser.add_argument("--model", default="facebook/detr-resnet-50", help="a name or a folder")
    parser.add_argument("--threshold", type=float, default=0.7)
    options = parser.parse_args()

    photo = ImageOps.exif_transpose(Image.open(options.photo)).convert("RGB")
    processor = AutoImageProcessor.from_pretrained(options.model)
    model = AutoModelForObjectDetection.from_pretrained(options.model)
    with torch.no_grad():
        outputs = model(**processor(images=photo, return_tensors="pt"))

    with tensord.Client() as client:
        (found,) = client.detect(
            outputs.logits,
            "detr",
            boxes=outputs.pred_boxes,
            image_size=photo.size,
            score_threshold=options.threshold,
            clip=False,
        )

    # The model's own post-processing gives the same detections, unsorted.
    (own,) = processor.post_process_object_detection(
        outputs, threshold=options.threshold, target_sizes=[photo.size[::-1]]
    )
    order = own["scores"].argsort(descending=True, stable=True)
    np.testing.assert_array_equal(found.classes, own["labels"][order].numpy())
    np.testing.assert_allclose(found.scores, own["scores"][order].numpy(), atol=1e-5)
    np.testing.assert_allclose(found.boxes, own["boxes"][order].numpy(), atol=0.01)

    canvas = ImageDraw.Draw(photo)
    for box, score, label in zip(found.boxes.tolist(), found.scores, found.classes, strict=True):
        caption = f"{model.config.id2label[int(label)]} {score:.2f}"
        print(caption, [round(side) for side in box])
        canvas.rectangle(box, outline="lime", width=3)
        canvas.text((max(box[0], 0) + 5, max(box[1], 0) + 5), caption, "lime", font_size=16)
    photo.save(options.picture)


if __name__ == "__main__":
    main()
