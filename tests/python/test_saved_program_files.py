"""Saved programs' files: old, rewritten, damaged, and replaced under a running server."""

import subprocess
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
from saved_files import arrays_of, bytes_of
from servers import BIN, ROOT, eventually

import matlane
from matlane._saved import offline
from matlane._schema import message

# hidden = x @ w, and y = relu(graph @ hidden + 1). Every later version must run it.
VERSION_1 = ROOT / "tests/support/saved_programs/version_1.safetensors"
OLD_GRAPH = np.array([[0, 2, 0], [1, 0, -1], [0, 0, 3]], "float32")
OLD_W = np.arange(-10, 10, dtype="float32").reshape(4, 5)


def save(path, factor, size=4, name="y"):
    """Both its outputs are x times `factor`: one by a weight, and one by a constant in a step."""
    p = offline.program()
    x = p.input("x")
    y = p.gemm(x, factor * np.eye(8, dtype="float32"))
    ballast = p.sum(np.full(size, factor, "float32"))
    p.save(path, outputs={name: y, "z": p.multiply(x, factor), "ballast": ballast})


def factor_of(program):
    outputs = program.run(x=np.ones((1, 8), "float32"))
    y, z, _ = outputs.values()
    assert y.tolist() == z.tolist(), "its steps and its weights are of one version"
    return y[0, 0]


def show(path):
    return subprocess.run([BIN / "matlane", "show", path], capture_output=True, text=True)


def with_message(arrays, change):
    """With a checksum that is right, as another writer's file would have."""
    saved = message("SavedProgram").FromString(arrays["matlane.program"].tobytes())
    change(saved)
    data = saved.SerializeToString()
    program = np.frombuffer(data, "uint8")
    return arrays | {
        "matlane.program": program,
        "matlane.program.crc32": np.array(zlib.crc32(data)),
    }


def flipped(x):
    x = x.copy()
    x.reshape(-1).view("uint8")[-1] ^= 1
    return x


def damaged_versions(path):
    """The bytes of each, and the start of its complaint."""
    arrays = arrays_of(path)

    def replacing(key, x):
        return bytes_of({k: v for k, v in (arrays | {key: x}).items() if v is not None})

    def changing(change):
        return bytes_of(with_message(arrays, change))

    damaged, newer = "the saved program is damaged", "the saved program needs a newer Matlane"
    return {
        "cut": (path.read_bytes()[:-1], "tensor "),
        "empty": (b"", "this is not a .safetensors file"),
        "weight": (replacing("weights.0", flipped(arrays["weights.0"])), damaged),
        "reshaped": (replacing("weights.0", arrays["weights.0"].ravel()), damaged),
        "no_weight": (replacing("weights.0", None), damaged),
        "steps": (replacing("matlane.program", flipped(arrays["matlane.program"])), damaged),
        "no_steps": (replacing("matlane.program", None), damaged),
        "no_version": (replacing("matlane.program.version", None), damaged),
        "version": (
            replacing("matlane.program.version", np.array(2)),
            "the saved program's format version 2 needs a newer Matlane",
        ),
        "field": (
            changing(lambda m: m.program.steps[0].gemm.MergeFromString(b"\xf8\x07\1")),
            newer,
        ),
        "choice": (changing(lambda m: setattr(m.program.steps[0].gemm, "activation", 99)), newer),
        "outside": (
            changing(lambda m: setattr(m.program.steps[0].gemm.b.resident, "preloaded", "w")),
            damaged,
        ),
        "index": (changing(lambda m: setattr(m.inputs[0], "weight", 9)), damaged),
        "outputs": (changing(lambda m: m.signature.outputs.pop()), damaged),
    }


def test_a_file_of_format_version_1_still_runs(serve):
    x = np.arange(12, dtype="float32").reshape(3, 4)
    with matlane.connect(serve("--preload", VERSION_1.parent).address, timeout=60) as ml:
        y = ml.preloaded_program("version_1").run(x=x)["y"]
    assert y.tolist() == np.maximum(OLD_GRAPH @ x @ OLD_W + 1, 0).tolist()
    assert "input    x: float32 [nodes: 1 to 3, 4]" in show(VERSION_1).stdout


def test_a_rewritten_file_is_the_same_program(serve, tmp_path):
    save(tmp_path / "a.safetensors", 3)
    arrays = dict(reversed(arrays_of(tmp_path / "a.safetensors").items()))
    (tmp_path / "b.SafeTensors").write_bytes(bytes_of(arrays | {"notes": np.zeros(3, "uint8")}))
    with matlane.connect(serve("--preload", tmp_path).address, timeout=60) as ml:
        a, b = ml.preloaded_program("a"), ml.preloaded_program("b")
        assert (factor_of(a), factor_of(b), b.version) == (3, 3, a.version)


def test_the_safetensors_library_reads_and_rewrites_it(tmp_path):
    library = pytest.importorskip("safetensors.numpy")
    save(tmp_path / "a.safetensors", 3)
    library.save_file(library.load_file(tmp_path / "a.safetensors"), tmp_path / "b.safetensors")
    described = show(tmp_path / "b.safetensors").stdout
    assert "saved program" in described
    assert described == show(tmp_path / "a.safetensors").stdout


def test_a_damaged_or_newer_file_is_refused_by_name(serve, tmp_path):
    save(tmp_path / "good.safetensors", 3)
    server = serve("--preload", tmp_path)
    versions = damaged_versions(tmp_path / "good.safetensors")
    for name, (data, _) in versions.items():
        (tmp_path / f"{name}.safetensors").write_bytes(data)
    with matlane.connect(server.address, timeout=60, retry_for=60) as ml:

        def refusal(name):
            with pytest.raises((matlane.NotFound, matlane.InvalidArgument)) as caught:
                ml.preloaded_program(name)
            return caught.type is matlane.InvalidArgument and str(caught.value)

        for name, (_, complaint) in versions.items():
            expected = f"{name}.safetensors: {complaint}"
            assert expected in eventually(lambda name=name: refusal(name))
            shown = show(tmp_path / f"{name}.safetensors")
            assert (shown.returncode, shown.stdout) == (1, "")
            assert expected in shown.stderr
        assert ml.info().preloaded_programs == ["good"]
    with pytest.raises(AssertionError, match="choice.safetensors: the saved program needs a newer"):
        serve("--preload", tmp_path)


def test_replicas_replace_it_with_no_failed_call(serve, tmp_path):
    path = tmp_path / "p.safetensors"
    save(path, 1)
    servers = [serve("--preload", tmp_path, "--memory-limit", "32MiB") for _ in range(2)]
    ml = matlane.connect("ipv4:" + ",".join(server.address for server in servers), timeout=60)
    program, done, seen = ml.preloaded_program("p"), threading.Event(), set()

    def keep_calling():
        while not done.wait(0.002):
            seen.add(factor_of(program))

    def all_serve(factor):
        return {factor_of(program) for _ in range(8)} == {factor}

    def all_log(text):
        return all(text in server.log() for server in servers)

    with ml, ThreadPoolExecutor(2) as pool:
        callers = [pool.submit(keep_calling) for _ in range(2)]
        try:
            eventually(lambda: seen)
            save(path, 2, name="renamed")
            eventually(lambda: all_serve(2))
            assert "renamed" in program.run(x=[[0.0] * 8])
            assert ml.preloaded_program("p").version != program.version

            save(path, 3, size=10 << 20)
            eventually(lambda: all_log("--memory-limit"))
            assert all_serve(2)

            save(tmp_path / ".next.safetensors", 4)
            whole = (tmp_path / ".next.safetensors").read_bytes()
            path.write_bytes(whole[:-100] + bytes(100))
            eventually(lambda: all_log("p.safetensors: the saved program is damaged"))
            assert all_serve(2)

            path.write_bytes(whole)
            eventually(lambda: all_serve(4) and 4 in seen)
        finally:
            done.set()
        for caller in callers:
            caller.result()
        assert seen == {1, 2, 4}

        path.unlink()
        eventually(lambda: not ml.info().preloaded_programs and ml.info().resident_bytes == 0)


def test_a_replacement_leaves_the_calls_their_memory(serve, tmp_path):
    """The weight is unchanged, and its second copy would fit only in the quarter for calls."""
    path, table = tmp_path / "p.safetensors", np.ones(14 << 18, "float32")

    def save_with(factor):
        p = offline.program()
        p.save(path, outputs={"y": p.multiply(p.take(table, p.input("ids")), factor)})

    save_with(1.0)
    server = serve("--preload", tmp_path, "--memory-limit", "32MiB")
    save_with(2.0)
    eventually(lambda: "three quarters of --memory-limit" in server.log())
    with matlane.connect(server.address) as ml:
        assert ml.preloaded_program("p").run(ids=[5])["y"] == 1


def test_show_checks_a_graphs_indices(tmp_path):
    graph = scipy.sparse.eye_array(40_000, dtype="float32", format="csr")
    graph.indices[-1] = 40_000
    p = offline.program()
    p.save(tmp_path / "p.safetensors", outputs={"y": p.sparse_matmul(graph, p.input("x"))})
    shown = show(tmp_path / "p.safetensors")
    assert shown.returncode == 1 and "weight 0" in shown.stderr
