"""Writes the parts of the package that follow from the protocol: descriptors.pb and _ops.py.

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

from ._fields import DType, Operand, Point, Size, as_list
from ._operators import Applier, Many, One, Operators
'''
MESSAGE_TYPES = {
    "Operand": "Operand",
    "Size": "Size",
    "Point": "Point",
    "Scalar": "float",
    "Cap": 'int | Literal["none"]',
    "Threshold": 'float | Literal["none"]',
    "DType": "DType",
}
NUMBER_TYPES = {Field.TYPE_BOOL: "bool", Field.TYPE_FLOAT: "float", Field.TYPE_DOUBLE: "float"}
# The clients have methods of their own for these, which take the same options.
WITH_OPTIONS = {"detect": "DetectOptions", "nms": "NmsOptions"}
# For the others, the comment lists the outputs.
OUTPUT_COUNTS = {
    "split": "len(as_list(sizes))",
    "quantize": '1 if str(dtype).startswith("q") else 2',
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


def annotation(field: Any) -> str:
    name = type_name(field)
    one = MESSAGE_TYPES.get(name, name) or NUMBER_TYPES.get(field.type, "int")
    return f"{one} | Sequence[{one}]" if is_list(field) else one


class Op:
    def __init__(self, protocol: Protocol, kind: Any) -> None:
        self.name: str = kind.name
        message = protocol.messages[type_name(kind)]
        comments = protocol.comments
        self.summary = f"{comments[f'Op.{kind.name}']} {comments[message.name]}".strip()
        self.help = {f.name: comments[f"{message.name}.{f.name}"] for f in message.field}
        self.operands = [field for field in message.field if is_positional(field)]
        self.options = [field for field in message.field if not is_positional(field)]
        self.listed = next((field.name for field in self.operands if is_list(field)), None)

    def output_count(self) -> str | None:
        """Python's expression for it, or None if there is always one."""
        listed = re.search(r"Outputs: ([^;.]*)", self.summary)
        if not listed:
            return None
        return OUTPUT_COUNTS.get(self.name, str(listed[1].count(",") + 1))

    def source(self, name: str, count: str | None, *, lists: bool) -> tuple[bool, str]:
        """Whether it is a method of its first operand, and its definition."""
        bound = bool(self.operands) and not (lists and is_list(self.operands[0]))
        parameters, arguments = ["self"], []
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
            parameters += [*(f"{field.name}: Head" for field in spelt_out), "*"]
        else:
            parameters += ["*", *(f"{f.name}: {annotation(f)} | None = None" for f in spelt_out)]
        arguments += [f"{field.name}={field.name}" for field in spelt_out]
        parameters.append(f"out: {'Sequence[str]' if count else 'str'} | None = None")
        if self.name in WITH_OPTIONS:
            parameters.append(f"**options: Unpack[{WITH_OPTIONS[self.name]}]")
            arguments.append("**options")
        head = f'_many("{self.name}", {count}, out' if count else f'_one("{self.name}", out'
        notes = [f"{name}: {text}" for name, text in self.help.items() if text]
        paragraphs = [self.summary, *([""] if notes else []), *notes]
        documentation = "\n".join(textwrap.fill(paragraph, 88) for paragraph in paragraphs)
        body = (
            f'"""{documentation}\n"""\nreturn self.{head},\n    '
            + textwrap.fill(", ".join(arguments), 86, subsequent_indent="    ")
            + ")"
        )
        signature = "".join(f"    {parameter},\n" for parameter in parameters)
        returned = "Many" if count else "One"
        definition = f"def {name}(\n{signature}) -> {returned}:\n{textwrap.indent(body, '    ')}"
        return bound, textwrap.indent(definition, "    ")

    def definitions(self) -> list[tuple[bool, str]]:
        if self.listed and self.output_count():
            return [
                self.source(self.name, None, lists=False),
                self.source(f"{self.name}_each", f"len({self.listed})", lists=True),
            ]
        return [self.source(self.name, self.output_count(), lists=True)]

    def options_class(self) -> str:
        fields = (f"    {f.name}: {annotation(f)}\n" for f in self.options if f.name != "head")
        return f"class {WITH_OPTIONS[self.name]}(TypedDict, total=False):\n{''.join(fields)}"


def module(protocol: Protocol) -> str:
    ops = [Op(protocol, kind) for kind in protocol.messages["Op"].field]
    enums = {type_name(f) for op in ops for f in op.options if f.type == Field.TYPE_ENUM}
    definitions = [definition for op in ops for definition in op.definitions()]
    parts = [
        PREAMBLE.rstrip(),
        *(protocol.enum_alias(name) for name in sorted(enums - {"DType"})),
        *(op.options_class() for op in ops if op.name in WITH_OPTIONS),
        "class Functions(Applier[One, Many], Generic[One, Many]):\n"
        '    """The ops that start from no tensor, or from a list of them."""',
        *(source for bound, source in definitions if not bound),
        "class Methods(Operators[One, Many], Generic[One, Many]):\n"
        '    """The ops that take this tensor first."""',
        *(source for bound, source in definitions if bound),
    ]
    return "\n\n".join(parts) + "\n"


def main() -> None:
    descriptors, folder = map(Path, sys.argv[1:])
    protocol = descriptor_pb2.FileDescriptorSet.FromString(descriptors.read_bytes())
    (folder / "_ops.py").write_text(module(Protocol(protocol.file)))
    for file in protocol.file:
        file.ClearField("source_code_info")
    (folder / "descriptors.pb").write_bytes(protocol.SerializeToString(deterministic=True))


if __name__ == "__main__":
    main()
