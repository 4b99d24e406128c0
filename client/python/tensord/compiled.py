"""Compiles a PyTorch model into a file that the server runs. It needs PyTorch 2.11 or later."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from ._arrays import PLAIN_TYPES, numpy_dtype
from ._errors import InvalidArgumentError


def _port(name: str, tensor: Any, batch: int) -> dict[str, Any]:
    if tensor.shape[:1] != (batch,):
        raise InvalidArgumentError(
            f"{name}: expected the batch of {batch} as its first axis, got {list(tensor.shape)}"
        )
    types = {numpy_dtype(n).name: n for n in PLAIN_TYPES}
    if (number := types.get(str(tensor.dtype).removeprefix("torch."))) is None:
        raise InvalidArgumentError(f"{name}: expected one of tensord's types, got {tensor.dtype}")
    return {"name": name, "dtype": number, "shape": [-1, *tensor.shape[1:]]}


def save(
    model: Any,
    example: Any,
    path: str | os.PathLike[str],
    *,
    outputs: Sequence[str] | None = None,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Compiles `model` with AOTInductor, which takes a minute or more, and writes a .pt2 file.

    The model takes one input. `example` is a batch for that input, with the device and the type
    that the model will run with. Its batch size is the largest that the server will run at once.
    The model returns a tensor or a tuple of tensors. `outputs` names them, and defaults to output0,
    output1 and so on. The server reads `metadata` as it reads an ONNX file's metadata.
    """
    import torch

    if not os.fspath(path).endswith(".pt2"):
        raise InvalidArgumentError(f"path: expected one that ends in .pt2, got {os.fspath(path)!r}")

    class Dense(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, images: Any) -> tuple[Any, ...]:
            results = self.model(images)
            listed = results if isinstance(results, tuple | list) else [results]
            if not all(isinstance(one, torch.Tensor) for one in listed):
                raise InvalidArgumentError("model: expected it to return only tensors")
            return tuple(one.contiguous() for one in listed)

    dense, example, batch = Dense().eval(), example.contiguous(), len(example)
    with torch.no_grad():
        results = dense(example)
        names = [f"output{i}" for i in range(len(results))] if outputs is None else outputs
        if len({*names}) != len(results) or len(names) != len(results):
            raise InvalidArgumentError(
                f"outputs: expected {len(results)} different names, got {list(names)}"
            )
        signature = {
            "torch": torch.__version__,
            "max_batch": batch,
            "inputs": [_port("images", example, batch)],
            "outputs": [_port(name, one, batch) for name, one in zip(names, results, strict=True)],
            "metadata": {key: str(value) for key, value in (metadata or {}).items()},
        }
        free = [{0: torch.export.Dim("batch", min=1, max=batch)}] if batch > 1 else None
        torch._inductor.aoti_compile_and_package(
            torch.export.export(dense, (example,), dynamic_shapes=free),
            package_path=os.fspath(path),
            inductor_configs={"aot_inductor.metadata": {"tensord": json.dumps(signature)}},
        )
