"""Saves a detector from huggingface.co as a folder that `tensord --model FOLDER` serves.

scripts/fetch-detr runs this, after it has installed what examples/export-requirements.txt lists.
"""

import argparse
import warnings
from pathlib import Path
from typing import Any

import torch
from transformers import AutoImageProcessor, AutoModelForObjectDetection


class TwoOutputs(torch.nn.Module):  # type: ignore[misc]
    """Leaves out the hidden states, which the model also returns."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixel_values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        outputs = self.model(pixel_values=pixel_values)
        return outputs.logits, outputs.pred_boxes


def main() -> None:
    parser = argparse.ArgumentParser(description="Export a transformers detector to ONNX.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="facebook/detr-resnet-50", help="a name or a folder")
    options = parser.parse_args()

    model = AutoModelForObjectDetection.from_pretrained(options.model, attn_implementation="eager")
    processor = AutoImageProcessor.from_pretrained(options.model)
    model.config.save_pretrained(options.folder)
    processor.save_pretrained(options.folder)
    example = processor(images=torch.zeros(3, 480, 640, dtype=torch.uint8), return_tensors="pt")
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            TwoOutputs(model).eval(),
            (example["pixel_values"],),
            options.folder / "model.onnx",
            input_names=["pixel_values"],
            output_names=["logits", "pred_boxes"],
            dynamic_axes={
                "pixel_values": {0: "batch", 2: "height", 3: "width"},
                "logits": {0: "batch"},
                "pred_boxes": {0: "batch"},
            },
            dynamo=False,
        )
    print(f"Serve it with: tensord --model {options.folder}")


if __name__ == "__main__":
    main()
