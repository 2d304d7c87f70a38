"""Every operator and map function of the schema, from each client, on a real server.

The expected results are those of a plain gRPC request, which no generated code of ours builds. A
new operator fails here until SAMPLES and call_with_samples.cc have a call of it. A new map function
needs only the latter.
"""

import json
import re
import subprocess

import grpc
import numpy as np
import pytest
import scipy.sparse as sp
from google.protobuf.message_factory import GetMessageClass
from servers import BIN

import matlane
from matlane._schema import SERVICE, message

_random = np.random.default_rng(0)
TENSORS = {
    **{name: _random.standard_normal((4, 4), np.float32) for name in ("x", "y", "g")},
    "row": np.float32([1, 2, 3, 4]),
    "six": np.float32([6, 5, 4, 3, 2, 1]),
    "cube": _random.standard_normal((4, 4, 2), np.float32),
    "bytes": _random.integers(-9, 9, (4, 4), np.int8),
    "s": sp.csr_array(np.float32([[1, 0, 0, 2], [0, 0, 0, 0], [3, 4, 5, 0], [0, 6, 0, 0]])),
    "key_keep": np.float32([[1, 0, 1, 1]]),
    "attn_keep": np.float32(np.tri(4)),
    "offsets": np.int64([0, 4]),
    "plain": np.int64([0, 1, 3, 6]),
    "indices": np.int64([[3, 1, 1, 0], [0, 2, 2, 5]]),
    "edges": np.int64([[3, 1, 1, 0], [0, 2, 2, 2]]),
    "groups": np.int64([2, 0, 2, 1]),
    "lengths": np.int64([1, 3]),
    "seed": np.int64(3),
    "narrow": _random.standard_normal((4, 2), np.float32),
    "flags": np.tri(4) > 0,
}

# Each RPC's arguments, none at its default. An operand is a key of TENSORS. After a space
# comes the name of a second call, with arguments that do not go with the first's.
_MASKED = dict(x="x", y="y", mask="s", trans_y=True, alpha=2, beta=3)
_PRODUCT = dict(alpha=2, beta=3, trans_a=True, c="row", reduce="mean")
_SEARCH = dict(a="s", b="s", top_k=1)
_DENSE = dict(q="x", k="narrow", v="narrow", heads=2, kv_heads=1, scale=3, causal=True, window=2)
_DENSE |= dict(lengths="lengths", bias="y")
_GRAPH = dict(q="x", k="y", v="g", edges="edges", heads=2, bias="narrow", edge_k="g", edge_v="y")
_GATV2 = _GRAPH | dict(score="gatv2", negative_slope=0.5, weight="row", dropout=0.1, seed="seed")
_REDUCED = dict(x="cube", axis=[0, 2], keepdims=True)
_ATTENTION = dict(q="x", k="y", v="g", mask="s", heads=2, scale=3)
_ATTENTION |= dict(key_keep="key_keep", attn_keep="attn_keep")
SAMPLES = {
    "Gemm": dict(a="bytes", b="bytes", c="g", alpha=2, beta=3, trans_a=True, trans_b=True)
    | dict(bias="row", dst_dtype="float32", offset_a=1, offset_b=2, scale="row")
    | dict(activation="relu", format_out="nz", allow_tf32=True),
    "StridedBatchMatmul": dict(a="x", b="y", m=[2], n=[3], k=[4], lda=[3], ldb=[4], ldc=[6])
    | dict(stride_a=[1], stride_b=[2], stride_c=[3], head_num=2)
    | dict(transpose_a=True, transpose_b=True),
    "MaskedMatmul": _MASKED,
    "MaskedMatmulGrad": _MASKED | dict(grad="g"),
    "SparseSoftmax": dict(x="s", axis=0),
    "SparseSoftmaxGrad": dict(y="s", grad="g", axis=0),
    "SparseMatmul": dict(a="s", b="x") | _PRODUCT,
    "SparseMatmulGrad": dict(a="s", b="x", grad="g") | _PRODUCT,
    "SparseAttention": _ATTENTION,
    "SparseAttentionGrad": _ATTENTION | dict(grad="x"),
    "SparseCompressedTensor": dict(compressed_indices="offsets", plain_indices="plain")
    | dict(values="row", size=[9, 1], layout="csc", dtype="float64", strict=True),
    "SparseCooTensor": dict(indices="indices", values="row", size=[9, 8], dtype="float64"),
    "Convert": dict(x="cube", layout="bsr", blocksize=[2, 1], dense_dim=1, dtype="float64"),
    "LayerNorm": dict(x="x", weight="row", bias="plain", epsilon=2),
    "Reshape": dict(x="x", shape=[-1, 2]),
    "Values": dict(x="s"),
    "WithValues": dict(x="s", values="six"),
    "SparseMatmul search": _SEARCH,
    "SparseMatmulGrad search": _SEARCH | dict(grad="g"),
    "PermuteDims": dict(x="cube", axes=[2, 0, 1]),
    "Slice": dict(x="x", axis=1, start=3, stop=0, step=-2),
    "Concat": dict(tensors=("x", "narrow", "y"), axis=1),
    "BroadcastTo": dict(x="row", shape=[2, 4]),
    "Take": dict(x="x", indices="edges", axis=1),
    **dict.fromkeys(["Sum", "Mean", "Max", "Min"], _REDUCED),
    "Argmax": dict(x="x", axis=1, keepdims=True),
    "TopK": dict(x="x", k=2, axis=0),
    "RmsNorm": dict(x="x", weight="row", epsilon=2),
    "LogSoftmax": dict(x="x", axis=0),
    "Dropout": dict(x="x", p=0.25, seed="seed"),
    "Attention": _DENSE,
    "AttentionGrad": _DENSE | dict(grad="g"),
    "GraphAttention": _GATV2,
    "GraphAttention dot": _GRAPH | dict(scale=3),
    "GraphAttentionGrad": _GATV2 | dict(grad="x"),
    "GraphAttentionGrad dot": _GRAPH | dict(scale=3, grad="x"),
    "SegmentReduce": dict(x="x", index="groups", size=5, reduce="max"),
    "EliminateZeros": dict(x="s"),
    "Arange": dict(start=2, stop=9, step=3),
    "StopGradient": dict(x="s"),
}
# For the map functions that take more than `a` and `b`, or for which any two floats would not do.
MAP_SAMPLES = {
    "relu": dict(negative_slope=0.5),
    "elu": dict(alpha=0.5),
    "gelu": dict(approximate="tanh"),
    "clip": dict(min="y", max="row"),
    "where": dict(condition="flags"),
    "equal": dict(b="x"),
    "logical_xor": dict(b="flags"),
    "logical_not": dict(a="flags"),
}


def option(descriptor, name):
    """The package's descriptors have a pool of their own, so their options are parsed again."""
    extension = SERVICE.file.pool.FindExtensionByName(f"matlane.v1.{name}")
    options = GetMessageClass(extension.containing_type)
    return options.FromString(descriptor.GetOptions().SerializeToString()).Extensions[extension]


def cases():
    """Each method's name, RPC and arguments. The arguments are None if there is no sample."""
    for rpc in SERVICE.methods:
        if rpc.output_type.name != "OperatorReply" or rpc.name == "RunProgram":
            continue
        if rpc.name != "Elementwise":
            name = option(rpc.input_type, "signature").method or rpc.name
            method = re.sub("(?<=.)(?=[A-Z])", "_", name).lower()
            for key in [key for key in SAMPLES if key.split()[0] == rpc.name] or [rpc.name]:
                yield method + key.removeprefix(rpc.name), rpc.name, SAMPLES.get(key)
            continue
        for function in list(rpc.input_type.enum_types[0].values)[1:]:
            method = function.name.removeprefix("FUNCTION_").lower()
            binary = option(function, "map_function").operands == 2
            sample = dict(a="x", b="y") if binary else dict(a="x")
            given = MAP_SAMPLES.get(method, {})
            # The CLI takes operands by position, and a condition comes first.
            yield method, rpc.name, given | sample if "condition" in given else sample | given


CASES = {method: (rpc, sample) for method, rpc, sample in cases()}
every_method = pytest.mark.parametrize("method", CASES)


def fields_of(rpc):
    return message(f"{rpc}Request").DESCRIPTOR.fields_by_name


def type_of(field):
    return getattr(field.message_type or field.enum_type, "name", None)


def dense_message(x):
    return {"dtype": f"DTYPE_{x.dtype.name.upper()}", "shape": x.shape, "data": x.tobytes()}


def field_value(field, value):
    if isinstance(value, tuple):
        return [field_value(field, each) for each in value]
    if type_of(field) == "Operand" and sp.issparse(x := TENSORS[value]):
        arrays = {"compressed_indices": x.indptr, "plain_indices": x.indices, "values": x.data}
        parts = {name: dense_message(array) for name, array in arrays.items()}
        return {"sparse": {"layout": "LAYOUT_CSR", "shape": x.shape, **parts}}
    if type_of(field) == "Operand":
        return {"dense": dense_message(TENSORS[value])}
    if field.enum_type:
        return f"{type_of(field)}_{value}".upper()
    return {"dims": value} if type_of(field) == "Size" else value


def arrays_in_message(parent):
    if parent.DESCRIPTOR.name == "DenseTensor":
        return [(list(parent.shape), parent.data)]
    children = [child for field, child in parent.ListFields() if field.message_type]
    return [array for child in children for array in arrays_in_message(child)]


def arrays_in_file(path):
    content = path.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])
    header.pop("__metadata__", None)
    return [(x["shape"], content[start:][slice(*x["data_offsets"])]) for x in header.values()]


def arrays_in_result(x):
    parts = [x] if isinstance(x, np.ndarray) else vars(x).values()
    return [(list(part.shape), part.tobytes()) for part in parts if isinstance(part, np.ndarray)]


@pytest.fixture
def expected(address, method):
    """For each result, its arrays' shapes and bytes."""
    rpc, sample = CASES[method]
    assert sample, f"SAMPLES needs an entry for {rpc}"
    if rpc == "Elementwise":
        sample = sample | {"function": method}
    fields = {name: field_value(fields_of(rpc)[name], value) for name, value in sample.items()}
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        send = channel.unary_unary(f"/{SERVICE.full_name}/{rpc}")
        reply = send(message(f"{rpc}Request")(**fields).SerializeToString(), timeout=60)
    results = message("OperatorReply").FromString(reply).results
    arrays = [sorted(arrays_in_message(result)) for result in results]
    assert arrays and all(any(data) for result in arrays for _, data in result)
    return arrays


@pytest.fixture
def run(tmp_path, expected):
    """Runs a command, which ends with an option or argument for each output, beside TENSORS."""
    for name, x in TENSORS.items():
        (sp.save_npz if sp.issparse(x) else np.savez)(tmp_path / f"{name}.npz", x)

    def run(command, output_prefix=""):
        outputs = [f"{i}.safetensors" for i in range(len(expected))]
        command = [*command, *(output_prefix + output for output in outputs)]
        subprocess.run(command, cwd=tmp_path, check=True, timeout=60)
        return [sorted(arrays_in_file(tmp_path / output)) for output in outputs]

    return run


def test_the_server_has_the_operators_of_the_schema(address):
    with matlane.connect(address) as ml:
        assert set(ml.info().operators) == {rpc for rpc, _ in CASES.values()}


@pytest.mark.parametrize("rpc", sorted({rpc for rpc, _ in CASES.values()}))
def test_the_samples_give_every_argument(rpc):
    given = {name for own, sample in CASES.values() if own == rpc for name in sample}
    # No client has arguments for these.
    hidden = {"options", "function", "dst_dtype"} if rpc == "Elementwise" else {"options"}
    assert given | hidden == set(fields_of(rpc))


@every_method
@pytest.mark.parametrize("as_program", [False, True])
def test_python(address, method, as_program, expected):
    rpc, sample = CASES[method]

    def tensors(value):
        return [*map(tensors, value)] if isinstance(value, tuple) else TENSORS[value]

    arguments = {
        name: tensors(value) if type_of(fields_of(rpc)[name]) == "Operand" else value
        for name, value in sample.items()
    }
    if rpc == "Elementwise" and "b" not in arguments:
        arguments["x"] = arguments.pop("a")
    with matlane.connect(address, timeout=60) as ml:
        target = ml.program() if as_program else ml
        results = getattr(target, method.split()[0])(**arguments)
        results = results if isinstance(results, tuple) else [results]
        if as_program:
            results = target.run(outputs=results)
    assert [sorted(arrays_in_result(result)) for result in results] == expected


@every_method
def test_cpp(address, method, run, expected):
    assert run([BIN.parent / "tests/bin/call_with_samples", address, method]) == expected


@every_method
def test_cli(address, method, run, expected):
    rpc, sample = CASES[method]
    command = [BIN / "matlane", method.split()[0].replace("_", "-"), "--server", address]
    usage = subprocess.check_output([*command, "--help"], text=True)
    for name, value in sample.items():
        if isinstance(value, tuple):
            command += [f"{each}.npz" for each in value]
            continue
        flag = f"--{name.replace('_', '-')}"
        if type_of(fields_of(rpc)[name]) == "Operand":
            value += ".npz"
        text = ",".join(map(str, value)) if isinstance(value, list) else value
        if not re.search(f"^ +{flag} ", usage, re.MULTILINE):
            command.append(text)
        else:
            command.append(flag if value is True else f"{flag}={text}")
    assert run(command, "--output=") == expected
