"""Writes steps and requests in protobuf's text format."""

from collections.abc import Iterable


def step(op: str, operands: str, attributes: str, outputs: str, how: str = "store") -> str:
    """`operands` is like "a=x b=2". `outputs` are names; `how` is store, fetch or nothing."""
    fields = []
    for field, value in (pair.split("=") for pair in operands.split()):
        source = f"name: '{value}'" if value[0].isalpha() else f"number: {value}"
        fields.append(f"{field} {{{source}}}")
    flag = f"{how}: true" if how else ""
    named = " ".join(f"outputs {{name: '{name}' {flag}}}" for name in outputs.split())
    return f"steps {{op {{{op} {{{' '.join(fields)} {attributes}}}}} {named}}}"


def request(steps: Iterable[str]) -> str:
    return f"program {{{' '.join(steps)}}}"
