"""Writes a saved program's file. docs/saved-programs.md specifies the format."""

import contextlib
import json
import os
import secrets
import shutil
import zlib
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from .._arrays.dense import Raw, storage_dtype
from .._errors import InvalidArgument
from .._schema import message
from .._transport import wire
from .._transport.wire import Inline

_FORMAT_VERSION = 1
_SAFETENSORS_DTYPES = {
    "float64": "F64",
    "float32": "F32",
    "float16": "F16",
    "bfloat16": "BF16",
    "int8": "I8",
    "uint8": "U8",
    "int32": "I32",
    "int64": "I64",
    "bool": "BOOL",
}
_ALIGNMENT = 8


def check_path(path: Path) -> None:
    """What can be known before there is anything to write."""
    if path.suffix.lower() != ".safetensors":
        raise InvalidArgument(f"{path}: the name must end in .safetensors")
    if path.exists() and not path.is_file():
        raise InvalidArgument(f"{path} is there already, and is not a regular file")
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(f"{path} may not be written")
    if not path.resolve().parent.is_dir():
        raise FileNotFoundError(f"{path}: its folder does not exist")


class ProgramFile:
    """Collects a program's weights. Equal weights, and equal arrays of weights, are stored once."""

    def __init__(self) -> None:
        self._arrays: dict[str, Raw] = {}
        self._keys_by_checksum: dict[tuple[str, tuple[int, ...], int], list[str]] = defaultdict(
            list
        )
        # Each serialised SavedProgram.Weight, with its index.
        self._weights: dict[bytes, int] = {}

    def add_weight(self, x: Inline) -> int:
        """Gives its index. Its arrays must not change until the file is written."""
        name = f"weights.{len(self._weights)}"
        arrays = [
            self._add_array(name if x.kind == "dense" else f"{name}.{part}", raw)
            for part, raw in x.parts.items()
        ]
        outline = message("Operand").FromString(b"".join(wire.encode(x, with_data=False)))
        weight = wire.serialize("SavedProgram.Weight", {"outline": outline, "arrays": arrays})
        return self._weights.setdefault(weight, len(self._weights))

    def _add_array(self, key: str, given: Raw) -> dict[str, Any]:
        """Gives the fields of its SavedProgram.Array."""
        raw = Raw(given.dtype, np.asarray(given.data, storage_dtype(given.dtype), order="C"))
        crc32 = zlib.crc32(_bytes_of(raw))
        alike = self._keys_by_checksum[raw.dtype, raw.data.shape, crc32]
        for other in alike:
            if np.array_equal(_bytes_of(self._arrays[other]), _bytes_of(raw)):
                return {"key": other, "crc32": crc32}
        alike.append(key)
        self._arrays[key] = raw
        return {"key": key, "crc32": crc32}

    def write(self, path: Path, fields: dict[str, Any]) -> None:
        """`fields` are those of SavedProgram, apart from its weights."""
        weights = [message("SavedProgram.Weight").FromString(weight) for weight in self._weights]
        program = wire.serialize("SavedProgram", {**fields, "weights": weights})
        arrays = {
            "matlane.program.version": Raw("int64", np.array(_FORMAT_VERSION, "<i8")),
            "matlane.program.crc32": Raw("int64", np.array(zlib.crc32(program), "<i8")),
            "matlane.program": Raw("uint8", np.frombuffer(program, np.uint8)),
            **self._arrays,
        }
        _replace(path, _safetensors(arrays))


def _bytes_of(raw: Raw) -> Any:
    return raw.data.reshape(-1).view(np.uint8)


def _safetensors(arrays: dict[str, Raw]) -> list[Any]:
    """The file's bytes, in pieces."""
    # Widest first keeps every array aligned.
    ordered = sorted(arrays.items(), key=lambda item: -item[1].data.itemsize)
    header, offset = {}, 0
    for key, (dtype, data) in ordered:
        header[key] = {
            "dtype": _SAFETENSORS_DTYPES[dtype],
            "shape": data.shape,
            "data_offsets": (offset, offset := offset + data.nbytes),
        }
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % _ALIGNMENT)
    return [len(text).to_bytes(8, "little"), text, *(_bytes_of(raw) for _, raw in ordered)]


def _replace(path: Path, pieces: Iterable[Any]) -> None:
    """The path has its old contents or all of the new, whatever happens. A link is followed."""
    target = path.resolve()
    # A server ignores hidden files.
    draft = target.with_name(f".matlane-{secrets.token_hex(8)}")
    try:
        with draft.open("xb") as file:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
