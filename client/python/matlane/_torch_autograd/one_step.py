"""A single call as a program, for the sake of its backward pass."""

import dataclasses
from typing import Any

import torch

from .._arrays import dense as arrays
from .._arrays.dtypes import dtype_of
from .._calls.call import Call
from .._calls.encoded_program import EncodedProgram
from .._calls.node import Node
from .._calls.program_encoder import Encoder
from .._schema import DTYPES, FUNCTIONS


def encode_one_step(call: Call, arguments: dict[str, Any]) -> EncodedProgram:
    """`arguments` are a prepared call's operands, to which autocast has already been applied."""
    steps: dict[int, Call] = {}

    def add(rpc: str, operands: dict[str, Node], **parameters: Any) -> Node:
        steps[len(steps)] = Call(rpc, operands, parameters, {})
        return Node(None, len(steps) - 1)

    operands = {name: Node(None, name) for name in arguments}
    parameters = dict(call.parameters)
    if "scale" in call.signature.learnable and "scale" in operands:
        # A learnt scale is folded into the queries, which must not be rounded for it.
        for name in "qkv":
            if dtype_of(arguments[name]) in arrays.HALVES:
                operands[name] = add(
                    "Convert", {"x": operands[name]}, dtype=DTYPES.numbers["float32"]
                )
        factors = {"a": operands["q"], "b": add("Reshape", {"x": operands.pop("scale")}, shape=[])}
        operands["q"] = add("Elementwise", factors, function=FUNCTIONS.numbers["multiply"])
        parameters["scale"] = 1.0
    last = add(call.rpc, operands, **parameters)
    outputs = [dataclasses.replace(last, _result=i) for i in range(len(call.signature.results))]
    with torch.autocast("cpu", enabled=False):
        return Encoder(steps, arguments, room=0).encode(outputs)
