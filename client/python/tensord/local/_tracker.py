"""The op `track`, with its state kept from one frame to the next."""

import operator
from dataclasses import dataclass
from typing import Any, Unpack

from .. import _engine
from .._cameras import TrackOptions
from .._errors import InvalidArgumentError
from .._fields import Operand, expecting, naming
from .._ops import OUTPUT_NAMES, BoxFormat
from .._results import _Rows
from ._run import Draft, Operands

_ON_HOST = ("counts", "invalid")


@dataclass(frozen=True, eq=False)
class Tracks(_Rows):
    """The tracks that one frame matched, in order of id, as the caller's kind of tensor."""

    _PER_ROW = ("ids", "boxes", "scores", "classes", "detections")

    ids: Any
    boxes: Any  # [N, 4], smoothed by each track's motion.
    scores: Any
    classes: Any
    detections: Any  # For each track, the index of its detection among the given boxes.
    invalid: int  # Boxes that were left out, for no area or a value that is not finite.


class Tracker:
    """ByteTrack for one camera. Use it from one thread at a time.

    `state` is a tensor that you can save, give to another tracker, or put on a server as a camera's
    state.
    """

    def __init__(
        self,
        state: Operand | None = None,
        *,
        box_format: BoxFormat | None = None,
        **options: Unpack[TrackOptions],
    ) -> None:
        self.state: Any = state
        self._options = {"box_format": box_format, **options}
        self._programs: dict[tuple[str, ...], _engine.Program] = {}
        self._compile(("boxes", "scores"))  # So that a wrong option is an error now.

    def update(
        self,
        boxes: Operand,
        scores: Operand,
        classes: Operand | None = None,
        *,
        frame: int | None = None,
    ) -> Tracks:
        """Tracks the next frame, or the frame numbered `frame`. An error leaves the state as is."""
        tensors = {"boxes": boxes, "scores": scores}
        if classes is not None:
            tensors["classes"] = classes
        if self.state is not None:
            tensors["state"] = self.state
        names = tuple(tensors)
        program = self._programs.get(names) or self._compile(names)
        options = None
        if frame is not None:
            with naming("frame"), expecting("a whole number", frame):
                options = {"frame": str(operator.index(frame))}
        out, _ = Operands(tensors).run_uncut(program, options)
        if len(out["counts"]) != 1:
            raise InvalidArgumentError(f"boxes: expected one frame, got {len(out['counts'])}")
        self.state = out["state"]
        count = out["counts"][0]
        rows = {name: out[name][:count] for name in Tracks._PER_ROW}
        return Tracks(**rows, invalid=out["invalid"][0])

    def _compile(self, operands: tuple[str, ...]) -> _engine.Program:
        draft = Draft()
        step = draft.message.steps.add()
        draft.set_fields(step.op.track, {name: name for name in operands} | self._options)
        for name in OUTPUT_NAMES["track"]:
            is_used = name not in ("frame", "elapsed")
            step.outputs.add(name=name * is_used, fetch=is_used)
        draft.as_floats = {"boxes", "scores"}
        self._programs[operands] = draft.compile(_ON_HOST, by_image=True)
        return self._programs[operands]
