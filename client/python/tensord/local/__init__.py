"""tensord's ops in this process, with no server.

An operand is a NumPy array, a list, a number, or anything with DLPack, on the CPU or a GPU. An op
runs where its operands are, on the caller's current stream and without the GIL. Its results are the
caller's kind of tensor, on that device, and have no gradients.
"""

from importlib.util import find_spec

if find_spec("tensord._engine") is None:
    raise ImportError(
        "this is the pure Python package of tensord, which has only the client;"
        " tensord.local needs the compiled one, which scripts/wheel in the repository builds"
    )

from . import ops
from ._detect import detect, suppress
from ._kinds import GpuArray, Packed
from ._run import run, set_num_threads
from ._torchvision import batched_nms, box_iou, nms
from ._tracker import Tracker, Tracks
from .ops import *  # noqa: F403

__all__ = [
    "GpuArray",
    "Packed",
    "Tracker",
    "Tracks",
    "batched_nms",
    "box_iou",
    "detect",
    "nms",
    "ops",
    "run",
    "set_num_threads",
    "suppress",
]
__all__ += ops.__all__
