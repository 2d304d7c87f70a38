"""The proto files as protoc describes them."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory


def compile_protos(folder: Path) -> Any:
    """A FileDescriptorSet with comments, in which our own options are parsed."""
    with tempfile.NamedTemporaryFile() as output:
        flags = ["--include_imports", "--include_source_info", "-o", output.name]
        protoc = subprocess.run(["protoc", "-I", folder, *flags, "matlane/v1/service.proto"])
        if protoc.returncode:
            sys.exit(protoc.returncode)
        serialized = output.read()
    files = descriptor_pb2.FileDescriptorSet.FromString(serialized).file
    classes = message_factory.GetMessages(files, descriptor_pool.DescriptorPool())
    return classes["google.protobuf.FileDescriptorSet"].FromString(serialized)


def option(element: Any, name: str) -> Any:
    """One of our options of a message, a field or an enum's value. It is empty if it is not set."""
    pool = element.DESCRIPTOR.file.pool
    return element.options.Extensions[pool.FindExtensionByName(f"matlane.v1.{name}")]


def enum_name(message: Any, field: str) -> str:
    values = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number
    return str(values[getattr(message, field)].name)


def comments(file: Any) -> dict[str, str]:
    """The comment before each message, field and nested enum's value, by names like `Size.dims`."""
    found = {}
    for location in file.source_code_info.location:
        if not location.leading_comments:
            continue
        # A path alternates between a list's field number and an index into that list.
        element, names = file, []
        for number, index in zip(location.path[::2], location.path[1::2], strict=False):
            element = getattr(element, element.DESCRIPTOR.fields_by_number[number].name)[index]
            names.append(getattr(element, "name", ""))
        lines = location.leading_comments.splitlines()
        found[".".join(names)] = "\n".join(line.removeprefix(" ") for line in lines)
    return found
