"""The wire contract's messages.

They are built from a descriptor set, which no protobuf version is tied to, and in a pool of their
own, so that they cannot clash with code that a user generates from the same files. After a change
to proto/, run ./run generate.
"""

import functools
from importlib import resources
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from ._spelling import check_choice

_pool: Any = descriptor_pool.DescriptorPool()
_pool.AddSerializedFile(descriptor_pb2.DESCRIPTOR.serialized_pb)
for _file in descriptor_pb2.FileDescriptorSet.FromString(
    resources.files(__package__).joinpath("_schema.binpb").read_bytes()
).file:
    _pool.Add(_file)

SERVICE = _pool.FindServiceByName("matlane.v1.TensorService")


@functools.cache
def message(name: str) -> Any:
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(f"matlane.v1.{name}"))


@functools.cache
def field_number(message_name: str, field: str) -> int:
    """`field` may have an index, as in "tensors[2]"."""
    return int(message(message_name).DESCRIPTOR.fields_by_name[field.partition("[")[0]].number)


# The field of OperatorCall that holds each operator RPC's request.
CALL_FIELDS: dict[str, str] = {
    field.message_type.name.removesuffix("Request"): field.name
    for field in message("OperatorCall").DESCRIPTOR.fields
}


class Enum:
    """An enum of the contract, under the lower-case names that Python callers use."""

    def __init__(self, name: str) -> None:
        values = _pool.FindEnumTypeByName(f"matlane.v1.{name}").values
        self.numbers: dict[str, int] = {
            value.name.partition("_")[2].lower(): value.number for value in values if value.number
        }
        self.names = {number: name for name, number in self.numbers.items()}

    def number(self, what: str, name: str) -> int:
        check_choice(what, name, self.numbers)
        return self.numbers[name]


enum = functools.cache(Enum)
ACTIVATIONS = Enum("Activation")
DTYPES = Enum("DType")
FUNCTIONS = Enum("ElementwiseRequest.Function")
LAYOUTS = Enum("Layout")
