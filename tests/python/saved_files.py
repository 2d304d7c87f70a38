"""A .safetensors file's arrays, read and written without Matlane."""

import json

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
    header, data = {}, b""
    for key, x in arrays.items():
        offsets = [len(data), len(data) + x.nbytes]
        header[key] = {"dtype": codes[x.dtype.name], "shape": x.shape, "data_offsets": offsets}
        data += x.tobytes()
    text = json.dumps(header, indent=1).encode()
    return len(text).to_bytes(8, "little") + text + data
