"""Saved programs by the Open Inference Protocol, as Triton's client calls them."""

import contextlib
import json
import queue
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import grpc
import ml_dtypes
import numpy as np
import pytest
import tritonclient.grpc as triton
from inference_calls import call_through_replacements, inputs
from manual import python_blocks
from probes import metric, metrics_text, watched
from servers import Server, eventually
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import matlane
from matlane import TensorSpec
from matlane._saved import offline

W = np.random.default_rng(0).integers(-4, 4, (256, 512)).astype(np.float32)
X = np.random.default_rng(1).integers(-4, 4, (3, 256)).astype(np.float32)
TOKEN = "t" * 16
# The list that holds each dtype's elements, where there is one.
CONTENTS = {
    "float64": "fp64_contents",
    "float32": "fp32_contents",
    "float16": None,
    "bfloat16": None,
    "int8": "int_contents",
    "uint8": "uint_contents",
    "int32": "int_contents",
    "int64": "int64_contents",
    "bool": "bool_contents",
}


def save_linear(folder, w=W):
    p = offline.program()
    y = p.gemm(p.input("x"), w)
    result = TensorSpec("float32", ("rows", 512))
    p.save(
        folder / "linear.safetensors",
        inputs={"x": TensorSpec("float32", ("rows", 256))},
        outputs={"y": y, "positive": p.relu(y)},
        output_specs={"y": result, "positive": result},
    )


def save_reshape(path, spec):
    p = offline.program()
    outputs = {"y": p.reshape(p.input("x"), (-1,))}
    p.save(path, inputs={"x": spec}, outputs=outputs)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    save_linear(folder)
    for dtype in CONTENTS:
        save_reshape(folder / f"{dtype}.safetensors", TensorSpec(dtype, None))
    save_reshape(folder / "sparse.safetensors", TensorSpec("float32", (2, 2), "coo"))
    p = offline.program()
    outputs = {"y": p.convert(p.input("x"), "csr")}
    p.save(
        folder / "to_sparse.safetensors", inputs={"x": TensorSpec("float32", None)}, outputs=outputs
    )
    return folder


@pytest.fixture(scope="module")
def server(folder):
    server = Server("--preload", folder, "--max-message-size", "1MiB")
    yield server
    server.kill()


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.address) as client:
        yield client


@pytest.fixture
def infer(server):
    """Sends a request that is written out field by field."""
    with grpc.insecure_channel(server.address) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        yield lambda **fields: stub.ModelInfer(service_pb2.ModelInferRequest(**fields), timeout=30)


def refused(code, message):
    return pytest.raises(InferenceServerException, match=rf"StatusCode\.{code}\].*{message}")


def stream(client):
    """Starts its stream, and gives what waits for the next result and error."""
    replies = queue.SimpleQueue()
    client.start_stream(lambda result, error: replies.put((result, error)))
    return partial(replies.get, timeout=30)


def test_the_manual(serve, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, (save, call) = {}, python_blocks("open-inference.md")
    exec(save, names)
    assert "127.0.0.1:50051" in call
    exec(call.replace("127.0.0.1:50051", serve("--preload", "models").address), names)


def test_outputs_ids_and_versions(client):
    everything = client.infer("linear", inputs(x=X), request_id="é" * 200)
    np.testing.assert_array_equal(everything.as_numpy("y"), X @ W, strict=True)
    response = everything.get_response()
    assert (response.model_name, response.id) == ("linear", "é" * 200)
    assert [output.name for output in response.outputs] == ["y", "positive"]
    for version in "1", response.model_version:
        wanted = [triton.InferRequestedOutput("positive")]
        one = client.infer("linear", inputs(x=X), version, wanted)
        np.testing.assert_array_equal(one.as_numpy("positive"), np.maximum(X @ W, 0))
        assert one.as_numpy("y") is None
    empty = client.infer("linear", inputs(x=X[:0]))
    assert list(empty.get_response().raw_output_contents) == [b"", b""]
    assert empty.as_numpy("positive").shape == (0, 512)


@pytest.mark.parametrize("dtype, field", CONTENTS.items())
def test_every_dtype_raw_and_listed(infer, dtype, field):
    x = np.array([[0, 1, 100], [-3, 7, 0]]).astype(getattr(ml_dtypes, dtype, dtype))
    tensor = {"name": "x", "datatype": np_to_triton_dtype(x.dtype), "shape": x.shape}
    replies = [infer(model_name=dtype, inputs=[tensor], raw_input_contents=[x.tobytes()])]
    if field:
        listed = {**tensor, "contents": {field: x.ravel().tolist()}}
        replies.append(infer(model_name=dtype, inputs=[listed]))
    for reply in replies:
        assert (reply.outputs[0].datatype, reply.outputs[0].shape) == (tensor["datatype"], [6])
        assert reply.raw_output_contents == [x.tobytes()]


def test_descriptions(client, server):
    assert client.is_server_live() and client.is_server_ready()
    about = client.get_server_metadata()
    assert (about.name, about.version) == ("matlane", matlane.__version__)
    with matlane.connect(server.address) as ml:
        version = ml.preloaded_program("linear").version
    metadata = client.get_model_metadata("linear")
    assert metadata.versions == ["1", version]
    assert [(x.name, x.datatype, x.shape) for x in (*metadata.inputs, *metadata.outputs)] == [
        ("x", "FP32", [-1, 256]),
        ("y", "FP32", [-1, 512]),
        ("positive", "FP32", [-1, 512]),
    ]
    config = client.get_model_config("linear", as_json=True)["config"]
    assert config["input"] == [{"name": "x", "data_type": "TYPE_FP32", "dims": ["-1", "256"]}]
    assert config["output"][0] == {"name": "y", "data_type": "TYPE_FP32", "dims": ["-1", "512"]}
    assert client.get_model_metadata("bool").inputs[0].shape == [-1]
    index = {model.name: model.state for model in client.get_model_repository_index().models}
    assert index == {
        **dict.fromkeys(["linear", "to_sparse", *CONTENTS], "READY"),
        "sparse": "UNAVAILABLE",
    }
    assert client.is_model_ready("linear", version)
    assert not any(client.is_model_ready(*x) for x in (["absent"], ["sparse"], ["linear", "2"]))


def test_errors_name_their_cause(client):
    good, output = inputs(x=X), triton.InferRequestedOutput
    for code, message, model, given, options in [
        ("NOT_FOUND", 'named "absent"', "absent", good, {}),
        ("NOT_FOUND", 'no version "2"', "linear", good, {"model_version": "2"}),
        ("UNIMPLEMENTED", '"x" .* not dense', "sparse", good, {}),
        ("UNIMPLEMENTED", '"y" .* not dense', "to_sparse", good, {}),
        ("INVALID_ARGUMENT", "x is missing", "linear", [], {}),
        ("INVALID_ARGUMENT", r"\bz\b", "linear", inputs(x=X, z=X), {}),
        ("INVALID_ARGUMENT", "x.*twice", "linear", good * 2, {}),
        ("INVALID_ARGUMENT", r"\bx\b.*256", "linear", inputs(x=X[:, :5]), {}),
        ("INVALID_ARGUMENT", r"\bx\b.*float32", "linear", inputs(x=X.astype(np.int32)), {}),
        ("INVALID_ARGUMENT", '"x".*"INT16"', "linear", inputs(x=X.astype(np.int16)), {}),
        ("INVALID_ARGUMENT", 'no output "z"', "linear", good, {"outputs": [output("z")]}),
        ("INVALID_ARGUMENT", "twice", "linear", good, {"outputs": [output("y")] * 2}),
        ("INVALID_ARGUMENT", "the id has", "linear", good, {"request_id": "i" * 5000}),
        ("UNIMPLEMENTED", "classification", "linear", good, {"outputs": [output("y", 3)]}),
        ("DEADLINE_EXCEEDED", "", "linear", inputs(x=np.tile(X, (60, 1))), {"timeout": 1}),
        ("RESOURCE_EXHAUSTED", "", "linear", inputs(x=np.tile(X, (400, 1))), {}),
        ("RESOURCE_EXHAUSTED", "max-message-size", "linear", inputs(x=np.tile(X, (100, 1))), {}),
    ]:
        with refused(code, message):
            client.infer(model, given, **options)
    for describe in client.get_model_metadata, client.get_model_config:
        with refused("NOT_FOUND", r'"a\\nb"'):
            describe("a\nb")
    with refused("UNIMPLEMENTED", ""):
        client.load_model("linear")


def test_contents_must_match_the_tensor(infer):
    for message, datatype, shape, contents, raw in [
        ("has 3 elements, but contents.int_contents has 2", "INT8", [3], [1, 2], []),
        (r"int_contents\[1\] is 128", "INT8", [2], [1, 128], []),
        ("contents.int64_contents has 0", "INT64", [2], [1, 2], []),
        ("must be in raw_input_contents", "FP16", [1], [1], []),
        ("has contents, but", "INT8", [1], [1], [b"\1"]),
        ("1 inputs, but 2", "INT8", [1], [], [b"\1", b"\1"]),
        ("dimension of -1", "INT8", [-1, -1], [], [b"\1"]),
        ("rank 9", "INT8", [1] * 9, [], [b"\1"]),
        (r"\bx\b", "INT8", [2**40, 2**40], [], [b"\1"]),
        (r"\bx\b", "INT8", [2], [], [b"\1"]),
    ]:
        x = {"name": "x", "datatype": datatype, "shape": shape}
        x["contents"] = {"int_contents": contents}
        with pytest.raises(grpc.RpcError, match=f"(?s)INVALID_ARGUMENT.*{message}"):
            infer(model_name="int8", inputs=[x], raw_input_contents=raw)


def test_a_stream_answers_in_order_and_survives_errors(client):
    receive = stream(client)
    for i in range(200):
        x = np.tile(X, (1 + i % 7 * 5, 1))
        client.async_stream_infer("linear" if i % 50 else "absent", inputs(x=x), request_id=str(i))
    for i in range(200):
        result, error = receive()
        if i % 50:
            assert result.get_response().id == str(i)
            np.testing.assert_array_equal(result.as_numpy("y")[-3:], X @ W)
        else:
            assert error.message().startswith("NOT_FOUND: no preloaded program")
    client.stop_stream()


def test_streams_end_and_give_their_memory_back(serve, folder):
    server = serve("--preload", folder, "--stall-timeout", "1s")
    with matlane.connect(server.address) as ml, triton.InferenceServerClient(server.address) as c:
        c.infer("linear", inputs(x=X))
        before = ml.info().memory_in_use_bytes
        receive = stream(c)
        for _ in range(100):
            c.async_stream_infer("linear", inputs(x=np.tile(X, (100, 1))))
        receive()
        c.stop_stream(cancel_requests=True)
        # The weights may have been packed since.
        eventually(lambda: ml.info().memory_in_use_bytes < before + 2 * W.nbytes)
        assert "idle for too long" in stream(c)()[1].message()
        c.stop_stream()

        receive = stream(c)
        c.async_stream_infer("linear", inputs(x=X))
        assert receive()[1] is None
        server.stop()
        assert "stopping" in receive()[1].message()
        assert server.process.returncode == 0


def test_idle_streams_leave_room_for_calls(serve, folder):
    server = serve("--preload", folder, "--memory-limit", "64MiB", "--max-message-size", "8MiB")
    clients = [triton.InferenceServerClient(server.address) for _ in range(3)]

    def error_of_new_stream(client):
        client.stop_stream()
        receive = stream(client)
        with contextlib.suppress(triton.InferenceServerException):
            client.async_stream_infer("linear", inputs(x=X))
        return receive()[1]

    assert [error_of_new_stream(client) for client in clients[:2]] == [None, None]
    assert "open streams already hold 16" in error_of_new_stream(clients[2]).message()
    clients[2].infer("linear", inputs(x=X))
    clients[0].stop_stream()
    eventually(lambda: error_of_new_stream(clients[2]) is None)
    for client in clients:
        client.close()


def test_tokens_and_quotas(serve, folder, tmp_path):
    tokens = tmp_path / "tokens.json"
    team = {"name": "small", "tokens": [TOKEN], "memory_quota": "2MiB"}
    tokens.write_text(json.dumps({"teams": [team]}))
    server = serve("--preload", folder, "--token-file", tokens, "--shutdown-grace", "60s")
    headers = {"authorization": f"Bearer {TOKEN}"}
    with triton.InferenceServerClient(server.address) as client:
        assert client.is_server_live() and client.is_server_ready()
        for call in [
            client.get_server_metadata,
            client.get_model_repository_index,
            client.get_inference_statistics,
            partial(client.is_model_ready, "linear"),
            partial(client.get_model_metadata, "linear"),
            partial(client.get_model_config, "linear"),
            partial(client.infer, "linear", inputs(x=X)),
        ]:
            with refused("UNAUTHENTICATED", ""):
                call()
            assert call(headers=headers)
        assert "UNAUTHENTICATED" in stream(client)()[1].status()
        with refused("RESOURCE_EXHAUSTED", "memory_quota"):
            client.infer("linear", inputs(x=np.tile(X, (200, 1))), headers=headers)

        server.process.terminate()
        eventually(lambda: not client.is_server_ready())
        assert client.is_server_live() and not client.is_model_ready("linear", headers=headers)


def test_runs_batch_and_are_counted_by_program(serve, tmp_path):
    save_linear(tmp_path)
    server = watched(serve, "--preload", tmp_path, "--max-batch-delay", "10s", "--max-batch", "4")
    calls = 'matlane_program_calls_total{{status="{}",program="{}"}}'.format
    assert metric(server, calls("OK", "linear")) == 0
    with triton.InferenceServerClient(server.address) as client, ThreadPoolExecutor(4) as pool:
        runs = [pool.submit(client.infer, "linear", inputs(x=X[:rows])) for rows in (1, 2, 3)]
        with matlane.connect(server.address) as ml:
            ml.preloaded_program("linear").run(x=X)
        for rows, run in enumerate(runs, 1):
            np.testing.assert_array_equal(run.result().as_numpy("y"), X[:rows] @ W)
        for model in "linear", "absent":
            with pytest.raises(InferenceServerException):
                client.infer(model, [])
        [stats] = client.get_inference_statistics().model_stats
    assert (stats.name, stats.inference_count, stats.execution_count) == ("linear", 4, 1)
    assert stats.inference_stats.fail.count == 1
    assert metric(server, calls("OK", "linear")) == 4
    assert metric(server, calls("INVALID_ARGUMENT", "linear")) == 1
    assert metric(server, 'matlane_program_run_seconds_bucket{program="linear",le="+Inf"}') == 4
    assert 'program="absent"' not in metrics_text(server)
    (tmp_path / "linear.safetensors").unlink()
    eventually(lambda: 'program="linear"' not in metrics_text(server))


def test_a_file_is_replaced_with_no_failed_call(serve, tmp_path):
    save_linear(tmp_path)
    call_through_replacements(
        serve("--preload", tmp_path).address,
        "linear",
        {"x": X},
        [partial(save_linear, tmp_path, W + 1)],
        lambda result, step: np.testing.assert_array_equal(result.as_numpy("y"), X @ (W + step)),
    )
