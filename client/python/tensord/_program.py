import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, Self, TypeVar, Unpack, cast

from google.protobuf import text_format

from ._arrays import Array, as_array, dtype_number, set_tensor, to_array
from ._errors import InvalidArgumentError
from ._fields import DType, Operand, TensorPlacer, expecting, naming, option_text, set_fields
from ._ops import OUTPUT_NAMES, DetectOptions, Functions, Head, Methods, NmsOptions
from ._protocol import Message, message_class, request
from ._shared import Regions, Sharing

Item = TypeVar("Item")
_FILE_ENDINGS = (".txtpb", ".textproto", ".pbtxt")


class Outputs(tuple[Item, ...], Generic[Item]):
    """An op's outputs, in order. Each is also an attribute, under the op's name for it.

    Outputs that only some calls have, such as `keypoints`, are attributes but not in the tuple.
    """

    by_name: dict[str, Item]

    @classmethod
    def _of(cls, listed: Sequence[Item], by_name: Mapping[str, Item]) -> Self:
        outputs = cls(listed)
        outputs.by_name = dict(by_name)
        return outputs

    def __getattr__(self, name: str) -> Item:
        known: dict[str, Item] = self.__dict__.get("by_name", {})
        if name not in known:
            raise AttributeError(f"expected one of the outputs {', '.join(known)}, got {name!r}")
        return known[name]


def further_outputs(op: str, fields: Mapping[str, Any]) -> list[str]:
    """The names of the outputs that follow the op's usual ones, with these arguments."""
    head = str(fields.get("head")).replace("_", "-")
    parts = fields.get("parts") or ()
    keypoint_options = (fields.get("keypoints"), fields.get("keypoint_values"))
    has = {
        "tiles": op == "detect" and fields.get("tile_offsets") is not None,
        "rotated_boxes": ("angle" in parts if parts else head == "yolo-obb")
        or (op == "nms" and fields.get("box_format") == "cxcywha"),
        "keypoints": ("keypoints" in parts if parts else head == "yolo-pose")
        or any(option is not None for option in keypoint_options),
        "masks": fields.get("protos") is not None,
        "mask_grids": fields.get("protos") is not None,
    }
    return [name for name, present in has.items() if present]


class Value(Methods["Value", tuple["Value", ...]]):
    """A tensor in a program. Each op on it adds a step, which stores its result if given `out`."""

    _stored = False
    _fetched = False

    def detect(
        self, head: Head, *, out: Sequence[str] | None = None, **options: Unpack[DetectOptions]
    ) -> Outputs["Value"]:
        """As `Client.detect`, with padded outputs: boxes, scores, classes, anchors, counts,
        invalid, truncated and, where they apply, tiles, rotated_boxes, keypoints, masks and
        mask_grids."""
        return cast("Outputs[Value]", super().detect(head, out=out, **options))

    def nms(
        self, scores: Operand, *, out: Sequence[str] | None = None, **options: Unpack[NmsOptions]
    ) -> Outputs["Value"]:
        """As `Client.nms`, with padded outputs: indices, counts, invalid, truncated, scores,
        classes, boxes and, for rotated boxes, rotated_boxes."""
        return cast("Outputs[Value]", super().nms(scores, out=out, **options))


class Program(Functions[Value, tuple[Value, ...]]):
    """Ops that run in order, in one request."""

    def __init__(self) -> None:
        self._declared = message_class("Program")()
        self._changes = 0  # So that tensord.local can tell when to prepare it again.
        self._steps: list[tuple[str, Mapping[str, Any], tuple[Value, ...]]] = []

    def input(
        self,
        name: str,
        dtype: DType | None = None,
        shape: Sequence[int] = (),
        *,
        optional: bool = False,
    ) -> Value:
        """Declares an input, by default of any type and shape. In `shape`, -1 is any size.

        An input can also be given as an option of a step, such as `image_size`. A call may leave
        out such an input if it is `optional`, and the option then has its default.
        """
        with naming(f"the input {name!r}"):
            number = 0 if dtype is None else dtype_number(dtype)
            with expecting("a name and a shape of whole numbers", (name, shape)):
                declared = message_class("Input")(
                    name=name, dtype=number, shape=shape, optional=optional
                )
        self._declared.inputs.append(declared)
        self._changes += 1
        return Value(self, name)

    def constant(self, name: str, values: Operand) -> Value:
        """Adds a constant tensor. Once the program is registered, it stays on the device."""
        with naming(f"the constant {name!r}"):
            constant = message_class("Constant")(name=name)
            set_tensor(constant.tensor, as_array(values))
        self._declared.constants.append(constant)
        self._changes += 1
        return Value(self, name)

    def fetch(self, **outputs: Value) -> None:
        """Makes `run` return these values, under these names."""
        for name, value in outputs.items():
            if not any(value is one for _, _, made in self._steps for one in made):
                raise InvalidArgumentError(f"{name}: expected the output of a step of this program")
            if (value._fetched or value._stored) and value.name != name:
                raise InvalidArgumentError(f"{name}: this output is already named {value.name!r}")
            value.name, value._fetched = name, True
            self._changes += 1

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the file that `tensord --repository` and `tensorctl run` read."""
        if not Path(path).name.lower().endswith(_FILE_ENDINGS):
            endings = ", ".join(_FILE_ENDINGS)
            raise InvalidArgumentError(
                f"expected a path that ends in one of {endings}, got {str(path)!r}"
            )
        Path(path).write_text(text_format.MessageToString(self._standalone()), "utf-8")

    def _apply(
        self, op: str, fields: Mapping[str, Any], names: Sequence[str | None]
    ) -> tuple[Value, ...]:
        labels = [*OUTPUT_NAMES.get(op, ()), *further_outputs(op, fields)]
        unnamed = [None] * (len(labels) - len(names) if op in ("detect", "nms") else 0)
        made = []
        for place, name in enumerate([*names, *unnamed]):
            made.append(Value(self, name or f"%{len(self._steps)}.{place}"))
            made[-1]._stored = bool(name)
        self._steps.append((op, fields, tuple(made)))
        self._changes += 1
        return Outputs._of(made[: len(names)], dict(zip(labels, made, strict=False)))

    def _first(self, outputs: tuple[Value, ...]) -> Value:
        return outputs[0]

    def _write(self, program: Message, placer: TensorPlacer) -> None:
        program.CopyFrom(self._declared)
        for op, fields, outputs in self._steps:
            step = program.steps.add()
            message = getattr(step.op, op)
            from_inputs = self._options_from_inputs(message, fields)
            step.options_from.update(from_inputs)
            set_fields(message, {n: v for n, v in fields.items() if n not in from_inputs}, placer)
            for value in outputs:
                step.outputs.add(name=value.name, store=value._stored, fetch=value._fetched)

    def _options_from_inputs(self, op: Message, fields: Mapping[str, Any]) -> dict[str, str]:
        found = {}
        for name, value in fields.items():
            field = op.DESCRIPTOR.fields_by_name.get(name)
            if (
                not isinstance(value, Value)
                or field is None
                or getattr(field.message_type, "name", "") == "Operand"
            ):
                continue
            if not any(declared.name == value.name for declared in self._declared.inputs):
                raise InvalidArgumentError(
                    f"{name}: expected a value or one of the program's inputs, since options "
                    "are read before any step runs"
                )
            found[name] = value.name
        return found

    def _standalone(self) -> Message:
        """The program with all of its tensors in it."""
        program, sharing = message_class("Program")(), Sharing(Regions())
        self._write(program, sharing)
        if sharing.cuda_tensors:
            raise InvalidArgumentError(
                "expected a program without CUDA tensors; make them its inputs"
            )
        return program


def split_options(inputs: dict[str, Any]) -> dict[str, str]:
    """Removes `options` from a call's keywords, unless that is the name of an input."""
    if not isinstance(inputs.get("options"), Mapping):
        return {}
    return {name: option_text(name, value) for name, value in inputs.pop("options").items()}


def registration(name: str, program: Program) -> Message:
    return request("RegisterProgram", name=name, program=program._standalone())


def fetched(response: Message) -> dict[str, Array]:
    return {output.name: to_array(output.tensor) for output in response.fetched}
