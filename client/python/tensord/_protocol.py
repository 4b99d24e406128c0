"""The protocol's messages. They are built at import, so no version of protobuf is baked in."""

from functools import cache
from importlib.resources import files
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Message: TypeAlias = Any

_POOL = descriptor_pool.DescriptorPool()
_DESCRIPTORS = files(__package__).joinpath("descriptors.pb").read_bytes()
# Keep every class alive, since protobuf 4 crashes on a field whose class has been collected.
_CLASSES = message_factory.GetMessages(
    descriptor_pb2.FileDescriptorSet.FromString(_DESCRIPTORS).file, _POOL
)
SERVICE = _POOL.FindServiceByName("tensord.v1.TensorService")


def message_class(name: str) -> Any:
    return _CLASSES[f"tensord.v1.{name}"]


def request(method: str, /, **fields: Any) -> Message:
    return message_class(f"{method}Request")(**fields)


def method_of(sent: Message) -> str:
    return str(sent.DESCRIPTOR.name.removesuffix("Request"))


@cache
def choices(enum: str) -> dict[str, int]:
    """An enum's numbers by their short names, such as yolo_pose."""
    unspecified, *values = _POOL.FindEnumTypeByName(f"tensord.v1.{enum}").values
    start = unspecified.name.rindex("_") + 1
    return {value.name[start:].lower(): value.number for value in values}


def stubs(channel: Any) -> dict[str, Any]:
    """The RPCs by name, on a blocking or an asyncio channel."""
    shapes = {"Put": channel.stream_unary, "Get": channel.unary_stream}
    return {
        method.name: shapes.get(method.name, channel.unary_unary)(
            f"/{SERVICE.full_name}/{method.name}",
            request_serializer=message_class(method.input_type.name).SerializeToString,
            response_deserializer=message_class(method.output_type.name).FromString,
        )
        for method in SERVICE.methods
    }
