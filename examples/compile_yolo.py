"""Compiles an Ultralytics model for this machine's GPU, as a file for `tensord --model`.

    python examples/compile_yolo.py yolov8n.pt yolov8n.pt2

It needs the package ultralytics, which is under the AGPL. The server does not.
"""

import argparse
from typing import Any

import torch
from tensord import compiled
from ultralytics import YOLO


class ChannelsLast(torch.nn.Module):  # type: ignore[misc]
    """Takes [B, H, W, 3], which is the order in which a GPU's convolutions read."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network.to(memory_format=torch.channels_last)

    def forward(self, images: torch.Tensor) -> Any:
        return self.network(images.permute(0, 3, 1, 2))


def compile_yolo(model: Any, path: str, size: int, batch: int, device: str) -> None:
    dtype = torch.float16 if device == "cuda" else torch.float32
    network = model.model.fuse(verbose=False).eval().to(device, dtype)
    head = network.model[-1]
    head.export, head.format = True, "onnx"  # It then returns only the tensors that we need.
    head.dynamic = True  # Its cache of anchors would fix the length of the batch.
    metadata = {
        "task": model.task,
        "head": type(head).__name__,
        "names": model.names,
        "stride": int(max(network.stride)),
        "imgsz": [size, size],
        "end2end": getattr(head, "end2end", False),
        "kpt_shape": list(getattr(head, "kpt_shape", [])),
    }
    example = torch.rand(batch, size, size, 3, device=device, dtype=dtype)
    compiled.save(ChannelsLast(network), example, path, metadata=metadata)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("weights", help="a .pt file of Ultralytics")
    parser.add_argument("output", help="a .pt2 file")
    parser.add_argument("--size", type=int, default=640)
    parser.add_argument("--batch", type=int, default=32, help="the most photos to run at once")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    options = parser.parse_args()
    compile_yolo(YOLO(options.weights), options.output, options.size, options.batch, options.device)


if __name__ == "__main__":
    main()
