"""Calls a server through grpcio, with NumPy arrays for tensors.

Unlike the Python package it checks and converts nothing, so bad arguments reach the server.
"""

import queue
from typing import NamedTuple

import grpc
import ml_dtypes
import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from support import DESCRIPTORS

SERVICE = "/tensord.v1.TensorService"
HEALTH = "/grpc.health.v1.Health"
SERVING, NOT_SERVING = b"\x08\x01", b"\x08\x02"  # Serialised answers of a health check.

POOL = descriptor_pool.DescriptorPool()
# All are made at once, since protobuf crashes if two threads make the same class.
CLASSES = message_factory.GetMessages(
    descriptor_pb2.FileDescriptorSet.FromString(DESCRIPTORS.read_bytes()).file, POOL
)

BOOL, BF16 = np.dtype(bool), np.dtype(ml_dtypes.bfloat16)
U8, I8, U16, I16, I32, I64, F16, F32, F64 = map(
    np.dtype, ["u1", "i1", "u2", "i2", "i4", "i8", "f2", "f4", "f8"]
)
INTEGERS = [U8, I8, U16, I16, I32, I64]
FLOATS = [F16, BF16, F32, F64]
PLAIN = [BOOL, *INTEGERS, *FLOATS]  # In the order of the protocol's, as are these:
PACKED = ["i4", "q4_0", "q8_0", "q4_k", "q6_k"]


class Packed(NamedTuple):
    dtype: str
    shape: tuple
    data: bytes


def message(name, text=""):
    return text_format.Parse(text, CLASSES[f"tensord.v1.{name}"]())


def set_operand(operand, value):
    """Also for a Scalar. A string is a name."""
    if isinstance(value, str):
        operand.name = value
    elif isinstance(value, np.ndarray | np.generic | Packed):
        packed = isinstance(value, Packed)
        index = len(PLAIN) + PACKED.index(value.dtype) if packed else PLAIN.index(value.dtype)
        operand.tensor.dtype = index + 1
        operand.tensor.shape.extend(value.shape)
        operand.tensor.data = value.data if packed else value.tobytes()
    elif isinstance(value, int):
        operand.integer = value
    else:
        operand.number = value


def set_field(op, name, value):
    field = op.DESCRIPTOR.fields_by_name[name]
    held = getattr(op, name)
    if hasattr(held, "add"):
        for item in value if isinstance(value, list) else [value]:
            set_operand(held.add(), item)
    elif hasattr(held, "extend"):
        held.extend(value if isinstance(value, list | tuple) else [value])
    elif field.message_type:
        set_operand(held, value)
    elif isinstance(value, np.dtype):
        setattr(op, name, PLAIN.index(value) + 1)
    elif isinstance(value, str):
        prefix = field.enum_type.values[0].name.removesuffix("UNSPECIFIED")
        setattr(op, name, field.enum_type.values_by_name[prefix + value.upper()].number)
    else:
        setattr(op, name, value)


def to_array(tensor):
    if tensor.dtype > len(PLAIN):
        return Packed(PACKED[tensor.dtype - len(PLAIN) - 1], tuple(tensor.shape), tensor.data)
    return np.frombuffer(tensor.data, PLAIN[tensor.dtype - 1]).reshape(tuple(tensor.shape))


def step(op, outputs, **fields):
    """`outputs` are names. Those after a > are fetched, and those after a + are stored."""
    built = message("Step", f"op {{{op} {{}}}}")
    for name, value in fields.items():
        if value is not None:
            set_field(getattr(built.op, op), name, value)
    for name in outputs.split():
        built.outputs.add(name=name.lstrip(">+"), fetch=">" in name, store="+" in name)
    return built


class Rpc:
    """Each has a connection of its own."""

    def __init__(self, server, *options):
        usual = [
            ("grpc.max_receive_message_length", -1),
            ("grpc.enable_http_proxy", 0),
            ("grpc.use_local_subchannel_pool", 1),
        ]
        self.channel = grpc.insecure_channel(server.address, [*usual, *options])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.channel.close()

    def call(self, method, request=None):
        stub = self.channel.unary_unary(f"{SERVICE}/{method}")
        answer = stub(b"" if request is None else request.SerializeToString(), timeout=300)
        return message(f"{method}Response").FromString(answer)

    def open(self, method):
        """The call, and a queue of its messages. None ends them."""
        sent = queue.Queue()
        return self.channel.stream_stream(f"{SERVICE}/{method}")(iter(sent.get, None)), sent

    def send(self, program, inputs):
        """`program` is a list of steps, or a registered name."""
        request = message("RunRequest")
        if isinstance(program, str):
            request.program_name = program
        else:
            request.program.steps.extend(program)
        for name, value in inputs.items():
            set_operand(request.inputs[name], value)
        return self.call("Run", request)

    def run(self, program, **inputs):
        return {out.name: to_array(out.tensor) for out in self.send(program, inputs).fetched}

    def outputs(self, op, count, **fields):
        names = " ".join(f">{i}" for i in range(count))
        return list(self.run([step(op, names, **fields)]).values())

    def op(self, op, **fields):
        return self.outputs(op, 1, **fields)[0]

    def error(self, program, **inputs):
        try:
            self.send(program, inputs)
        except grpc.RpcError as error:
            return f"{error.code().name}: {error.details()}"
        raise AssertionError(f"no error from {str(program)[:300]}")
