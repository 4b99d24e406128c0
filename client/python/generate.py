"""Writes the parts of the package that follow from the protocol: descriptors.pb, _ops.py and
local/ops.py.

Usage: generate.py DESCRIPTORS FOLDER, where DESCRIPTORS is build/proto/generated/descriptors.pb.
"""

import re
import sys
import textwrap
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2

Field = descriptor_pb2.FieldDescriptorProto

PREAMBLE = '''\
"""Every op, with types. generate.py writes this file from the protocol."""

from collections.abc import Sequence
from typing import Generic, Literal, TypedDict, Unpack

from ._fields import DType, Named, Operand, Point, Size, as_list
from ._operators import Applier, Many, One, Operators
'''
LOCAL_PREAMBLE = '''\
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
'''
# tensord.local has functions of its own under these names.
REPLACED_LOCALLY = {"box_iou", "detect", "nms"}
SERVER_ONLY = {"decode_image", "run_model"}
MESSAGE_TYPES = {
    "Operand": "Operand",
    "Size": "Size",
    "Point": "Point",
    "Scalar": "float",
    "Cap": 'int | Literal["none"]',
    "Threshold": 'float | Literal["none"]',
    "DType": "DType",
}
PLAIN_TYPES = {
    Field.TYPE_STRING: "str",
    Field.TYPE_BOOL: "bool",
    Field.TYPE_FLOAT: "float",
    Field.TYPE_DOUBLE: "float",
}
# The clients have methods of their own for these, which take the same options.
WITH_OPTIONS = {"detect": "DetectOptions", "nms": "NmsOptions"}
# The ops whose number of outputs depends on their arguments. For the others, the number comes from
# the "Outputs:" list in the op's comment.
OUTPUT_COUNTS = {
    "split": "len(as_list(sizes))",
    "quantize": '1 if str(dtype).startswith("q") else 2',
    "run_model": "len(out) if out else 1",
}


class Protocol:
    def __init__(self, files: Any) -> None:
        self.messages = {m.name: m for file in files for m in file.message_type}
        self.enums = {e.name: e for file in files for e in file.enum_type}
        self.comments: dict[str, str] = {}
        for file in files:
            for place in file.source_code_info.location:
                text = " ".join(place.leading_comments.split())
                match list(place.path):
                    case [4, message]:
                        self.comments[file.message_type[message].name] = text
                    case [4, message, 2, field]:
                        holder = file.message_type[message]
                        self.comments[f"{holder.name}.{holder.field[field].name}"] = text

    def enum_alias(self, name: str) -> str:
        unspecified, *values = (value.name for value in self.enums[name].value)
        start = unspecified.rindex("_") + 1
        choices = (f'    "{value[start:].lower().replace("_", "-")}",\n' for value in values)
        return f"{name} = Literal[\n{''.join(choices)}]"


def type_name(field: Any) -> str:
    return str(field.type_name.rpartition(".")[2])


def is_list(field: Any) -> bool:
    return bool(field.label == Field.LABEL_REPEATED)


def is_positional(field: Any) -> bool:
    return type_name(field) == "Operand" and not field.proto3_optional


def annotation(field: Any, enum_prefix: str = "") -> str:
    name = type_name(field)
    one = MESSAGE_TYPES.get(name, name and enum_prefix + name) or PLAIN_TYPES.get(field.type, "int")
    return f"{one} | Sequence[{one}]" if is_list(field) else one


class Op:
    def __init__(self, protocol: Protocol, kind: Any) -> None:
        self.name: str = kind.name
        message = protocol.messages[type_name(kind)]
        comments = protocol.comments
        self.summary = f"{comments[f'Op.{kind.name}']} {comments[message.name]}".strip()
        # Fields such as more_boxes and no_plus_one are set through `boxes` and `plus_one`.
        fields = [field for field in message.field if not field.name.startswith(("more_", "no_"))]
        self.help = {f.name: comments[f"{message.name}.{f.name}"] for f in fields}
        self.operands = [field for field in fields if is_positional(field)]
        self.options = [field for field in fields if not is_positional(field)]
        self.listed = next((field.name for field in self.operands if is_list(field)), None)

    def output_names(self) -> list[str]:
        """The names of the outputs that the op always has, if its comment lists several."""
        listed = re.search(r"Outputs: ([^;.]*)", self.summary)
        return [name.partition("(")[0].strip() for name in listed[1].split(",")] if listed else []

    def output_count(self) -> str | None:
        """A Python expression for the number of outputs, or None if there is always one."""
        names = self.output_names()
        return OUTPUT_COUNTS.get(self.name, str(len(names))) if names else None

    def source(self, name: str, count: str | None, *, lists: bool, local: bool) -> tuple[bool, str]:
        """Returns whether the op is a method of its first operand, and its source code."""
        bound = not local and bool(self.operands) and not (lists and is_list(self.operands[0]))
        bound &= self.name not in SERVER_ONLY  # Their input is not a stored tensor.
        prefix = "_ops." if local else ""
        parameters, arguments = [] if local else ["self"], []
        for field in self.operands:
            is_self = bound and field is self.operands[0]
            value = "self" if is_self else field.name
            arguments.append(f"{field.name}={f'[{value}]' if is_list(field) > lists else value}")
            if not is_self:
                kind = "Sequence[Operand]" if is_list(field) and lists else "Operand"
                parameters.append(f"{field.name}: {kind}")
        spelt_out = self.options
        if self.name in WITH_OPTIONS:
            spelt_out = [field for field in self.options if field.name == "head"]
            parameters += [*(f"{field.name}: {prefix}Head" for field in spelt_out), "*"]
        else:
            typed = (f"{f.name}: {annotation(f, prefix)} | None = None" for f in spelt_out)
            parameters += ["*", *typed]
        arguments += [f"{field.name}={field.name}" for field in spelt_out]
        if local:
            parameters.append("like: Any = None")
            call = (
                f'apply_many("{self.name}", {count}, like'
                if count
                else f'apply("{self.name}", like'
            )
            returned = "Outputs[Any]" if count else "Any"
        else:
            parameters.append(f"out: {'Sequence[str]' if count else 'str'} | None = None")
            call = (
                f'self._many("{self.name}", {count}, out'
                if count
                else f'self._one("{self.name}", out'
            )
            returned = "Many" if count else "One"
        if self.name in WITH_OPTIONS:
            parameters.append(f"**options: Unpack[{prefix}{WITH_OPTIONS[self.name]}]")
            arguments.append("**options")
        notes = [f"{name}: {text}" for name, text in self.help.items() if text]
        paragraphs = [self.summary, *([""] if notes else []), *notes]
        documentation = "\n".join(textwrap.fill(paragraph, 88) for paragraph in paragraphs)
        body = (
            f'"""{documentation}\n"""\nreturn {call},\n    '
            + textwrap.fill(", ".join(arguments), 86, subsequent_indent="    ")
            + ")"
        )
        signature = "".join(f"    {parameter},\n" for parameter in parameters)
        definition = f"def {name}(\n{signature}) -> {returned}:\n{textwrap.indent(body, '    ')}"
        return bound, definition if local else textwrap.indent(definition, "    ")

    def names(self) -> list[str]:
        """An op that has an output for each of a list of operands has two forms."""
        has_each = self.listed and self.output_count() and self.name not in OUTPUT_COUNTS
        return [self.name, f"{self.name}_each"] if has_each else [self.name]

    def definitions(self, *, local: bool = False) -> list[tuple[bool, str]]:
        if len(self.names()) == 1:
            return [self.source(self.name, self.output_count(), lists=True, local=local)]
        one, each = self.names()
        return [
            self.source(one, None, lists=False, local=local),
            self.source(each, f"len({self.listed})", lists=True, local=local),
        ]

    def options_class(self) -> str:
        pairs = {"scale": " | Point"}
        fields = (
            f"    {f.name}: {annotation(f)}{pairs.get(f.name, '')} | Named\n"
            for f in self.options
            if f.name != "head"
        )
        return f"class {WITH_OPTIONS[self.name]}(TypedDict, total=False):\n{''.join(fields)}"


def list_literal(names: list[str]) -> str:
    return textwrap.fill(str(names), 80, subsequent_indent=" " * 8)


def module(protocol: Protocol) -> str:
    ops = [Op(protocol, kind) for kind in protocol.messages["Op"].field]
    enums = {type_name(f) for op in ops for f in op.options if f.type == Field.TYPE_ENUM}
    definitions = [definition for op in ops for definition in op.definitions()]
    named = [
        op
        for op in ops
        if len(op.output_names()) > 1 and all(map(str.isidentifier, op.output_names()))
    ]
    parts = [
        PREAMBLE.rstrip(),
        *(protocol.enum_alias(name) for name in sorted(enums - {"DType"})),
        *(op.options_class() for op in ops if op.name in WITH_OPTIONS),
        "OUTPUT_NAMES = {\n"
        + "".join(f"    {op.name!r}: {list_literal(op.output_names())},\n" for op in named)
        + "}",
        "class Functions(Applier[One, Many], Generic[One, Many]):\n"
        '    """The ops that start from no tensor, or from a list of them."""',
        *(source for bound, source in definitions if not bound),
        "class Methods(Operators[One, Many], Generic[One, Many]):\n"
        '    """The ops that take this tensor first."""',
        *(source for bound, source in definitions if bound),
    ]
    return "\n\n".join(parts) + "\n"


def local_module(protocol: Protocol) -> str:
    kinds = protocol.messages["Op"].field
    ops = [Op(protocol, kind) for kind in kinds if kind.name not in SERVER_ONLY]
    exported = sorted({name for op in ops for name in op.names()} - REPLACED_LOCALLY)
    parts = [
        LOCAL_PREAMBLE.rstrip(),
        "__all__ = [\n" + "".join(f'    "{name}",\n' for name in exported) + "]",
        *(source for op in ops for _, source in op.definitions(local=True)),
    ]
    return "\n\n".join(parts) + "\n"


def main() -> None:
    descriptors, folder = map(Path, sys.argv[1:])
    protocol = descriptor_pb2.FileDescriptorSet.FromString(descriptors.read_bytes())
    (folder / "_ops.py").write_text(module(Protocol(protocol.file)))
    (folder / "local").mkdir(exist_ok=True)
    (folder / "local" / "ops.py").write_text(local_module(Protocol(protocol.file)))
    for file in protocol.file:
        file.ClearField("source_code_info")
    (folder / "descriptors.pb").write_bytes(protocol.SerializeToString(deterministic=True))


if __name__ == "__main__":
    main()
