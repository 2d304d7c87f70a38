"""A .safetensors file's arrays, read and written without Matlane."""

import json
from pathlib import Path

import numpy as np

DTYPES = {"F32": "float32", "I32": "int32", "I64": "int64", "U8": "uint8"}


def arrays_of(path):
    raw = path.read_bytes()
    start = 8 + int.from_bytes(raw[:8], "little")
    arrays = {}
    for key, entry in json.loads(raw[8:start]).items():
        begin, end = entry["data_offsets"]
        data = np.frombuffer(raw[start + begin : start + end], DTYPES[entry["dtype"]])
        arrays[key] = data.reshape(entry["shape"]).copy()
    return arrays


def bytes_of(arrays):
    codes = {name: code for code, name in DTYPES.items()}
    return _encode({key: (codes[x.dtype.name], x) for key, x in arrays.items()})


def save_safetensors(path, tensors):
    """Each tensor is a type's code, such as "F32", and an array of its bits."""
    Path(path).write_bytes(_encode(tensors))


def _encode(tensors):
    header, data = {}, b""
    for key, (code, x) in tensors.items():
        offsets = [len(data), len(data) + x.nbytes]
        header[key] = {"dtype": code, "shape": x.shape, "data_offsets": offsets}
        data += x.tobytes()
    text = json.dumps(header, indent=1).encode()
    return len(text).to_bytes(8, "little") + text + data
