"""Saved programs: what `save` writes, and how a server runs it."""

import asyncio
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
import torch
from manual import run_page
from saved_files import arrays_of
from servers import BIN, NO_LANES, ROOT, Server

import matlane
from matlane import Dimension, InvalidArgument, TensorSpec
from matlane._saved import offline

RANDOM = np.random.default_rng(0)
TABLE = RANDOM.standard_normal((50, 24), "float32")
W = RANDOM.standard_normal((24, 40), "float32")
BIAS = RANDOM.standard_normal(40, "float32")
WIDE = RANDOM.standard_normal((1024, 1024), "float32")
GRAPH = scipy.sparse.random_array((30, 30), density=0.2, dtype="float32", format="csr", rng=0)
IDS = RANDOM.integers(50, size=(3, 7))
FREE = Dimension()


def encoder(ml):
    """With a handle, a parameter and a constant."""
    p = ml.program()
    tokens = p.take(ml.put(TABLE), p.input("ids"), axis=0)
    hidden = p.relu(p.add(p.gemm(tokens, torch.nn.Parameter(torch.tensor(W))), BIAS))
    return p, {"tokens": hidden, "embedding": p.mean(hidden, axis=1)}


def encoded(ids):
    return np.maximum(TABLE[ids] @ W + BIAS, 0)


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, strict=True)


def save_all(ml, folder):
    def path(name):
        return folder / f"{name}.safetensors"

    p, outputs = encoder(ml)
    p.save(path("unrun"), outputs=outputs)
    p.save(path("encoder"), outputs=outputs, inputs={"ids": IDS})
    with torch.no_grad():
        p.run(ids=IDS.astype("int32"), outputs=outputs["tokens"])
    p.save(path("ran"), outputs=outputs)

    p = ml.program()
    y = p.sparse_matmul(GRAPH, p.gemm(p.input("x"), W))
    y = p.sparse_matmul(ml.put(GRAPH.tocoo()), y)
    p.save(path("graph"), outputs={"y": y}, inputs={"x": np.ones((30, 24), "float32")})

    p = ml.program()
    y = p.multiply(p.add(p.gemm(p.input("x"), W), p.input("residual")), p.input("scale"))
    rows = Dimension("rows", min=1, max=8)
    specs = {"x": TensorSpec("float32", (rows, 24)), "residual": TensorSpec("float32", (rows, 40))}
    p.save(path("tied"), outputs={"y": y}, inputs={**specs, "scale": 2.0})

    p = ml.program()
    x, y = p.input("x"), p.input("y")
    pair = {"x": np.ones((5, 24), "float32"), "y": np.ones((5, 24), "float32")}
    p.save(path("pair"), outputs={"z": p.gemm(p.add(x, y), W)}, inputs=pair)

    p = ml.program()
    x = p.gemm(p.input("x"), W)
    y = p.attention(x, x, x, heads=2, lengths=p.input("lengths"))
    packed = {"x": np.ones((24, 24), "float32"), "lengths": np.array([20, 1, 3])}
    p.save(path("packed"), outputs={"y": y}, inputs=packed)

    p = ml.program()
    y = p.sparse_matmul(p.input("a"), TABLE[:30])
    p.save(path("sparse_input"), outputs={"y": y}, inputs={"a": GRAPH})

    p = ml.program()
    x, w = p.input("x"), ml.put(WIDE)
    for _ in range(4):
        x = p.tanh(p.gemm(x, w))
    p.save(path("wide"), outputs={"y": x})

    p = ml.program()
    y = (p.input("x").T @ W)[p.input("rows")][..., 5]
    p.save(path("operators"), outputs={"y": y})

    p = offline.program()
    p.input("unused")
    x = p.input("x")
    y = p.reshape(p.gemm(x, torch.tensor(W).bfloat16()), (p.size(x, 0) * 2, 20))
    inputs = {"unused": TensorSpec("bool", ()), "x": TensorSpec(torch.bfloat16, ("n", 24))}
    p.save(
        path("offline"),
        outputs={"y": y},
        inputs=inputs,
        output_specs={"y": TensorSpec("bfloat16", (None, 20))},
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory, address):
    folder = tmp_path_factory.mktemp("programs")
    with matlane.connect(address, timeout=60) as ml:
        save_all(ml, folder)
    return folder


@pytest.fixture(scope="module", params=[(), NO_LANES], ids=["lane", "grpc"])
def serving(request, folder):
    """The client of another server, which has nothing but the files."""
    server = Server("--preload", folder, *request.param)
    with matlane.connect(server.address, timeout=60) as client:
        yield client
    server.kill()


def cli(*arguments):
    return subprocess.run([BIN / "matlane", *arguments], capture_output=True, text=True)


@pytest.mark.parametrize(("name", "dtype"), [("unrun", int), ("encoder", int), ("ran", "int32")])
def test_it_runs_on_any_batch_and_length(serving, name, dtype):
    program = serving.preloaded_program(name)
    for ids in IDS, IDS[:1, :2], np.tile(IDS, (3, 2)), IDS:
        outputs = program.run(ids=ids.astype(dtype))
        assert list(outputs) == ["tokens", "embedding"]
        close(outputs["tokens"], encoded(ids))
        close(outputs["embedding"], encoded(ids).mean(1))


def test_inputs_may_be_lists_handles_and_pytorch(serving):
    program = serving.preloaded_program("ran")
    close(program.run(ids=IDS.tolist())["tokens"], encoded(IDS))
    close(program.run(ids=serving.put(IDS, dtype="int32"))["tokens"], encoded(IDS))
    close(program.run(ids=torch.tensor(IDS).int().T)["tokens"].numpy(), encoded(IDS.T))
    with pytest.raises(matlane.Unimplemented, match="x requires a gradient"):
        serving.preloaded_program("wide").run(x=torch.ones(1, 1024, requires_grad=True))


def test_graphs_are_saved_or_passed(serving):
    close(serving.preloaded_program("graph").run(x=TABLE[:30])["y"], GRAPH @ GRAPH @ TABLE[:30] @ W)
    close(serving.preloaded_program("sparse_input").run(a=GRAPH[:9])["y"], GRAPH[:9] @ TABLE[:30])


def test_a_program_without_a_server_keeps_its_sizes_and_its_specs(serving):
    program = serving.preloaded_program("offline")
    assert list(program.inputs) == ["unused", "x"]
    assert program.outputs == {"y": TensorSpec("bfloat16", (None, 20))}
    for rows in 3, 5:
        x = torch.tensor(TABLE[:rows]).bfloat16()
        expected = (x.float() @ torch.tensor(W).bfloat16().float()).bfloat16()
        torch.testing.assert_close(program.run(x=x, unused=True)["y"], expected.reshape(-1, 20))


@pytest.mark.parametrize(
    ("name", "inputs", "outputs"),
    [
        ("unrun", [None], [None, None]),
        ("encoder", [(FREE, FREE)], [(FREE, FREE, 40), (FREE, 40)]),
        ("ran", [(FREE, FREE)], [(FREE, FREE, 40), (FREE, 40)]),
        ("graph", [(30, 24)], [(30, 40)]),
        ("pair", [(FREE, 24), (FREE, 24)], [(FREE, 40)]),
        # Its rows cannot change alone, and are as many as a weight's.
        ("packed", [(FREE, 24), (FREE,)], [(FREE, 40)]),
    ],
)
def test_the_signature_fixes_only_what_the_program_does(serving, name, inputs, outputs):
    program = serving.preloaded_program(name)
    assert [spec.shape for spec in program.inputs.values()] == inputs
    assert [spec.shape for spec in program.outputs.values()] == outputs
    assert {spec.dtype for spec in program.outputs.values()} == {"float32"}


def test_an_input_that_does_not_fit_is_named(serving):
    program = serving.preloaded_program("tied")
    assert program.outputs["y"] == TensorSpec("float32", ("rows", 40))
    good = {"x": TABLE[:3], "residual": W[:3], "scale": 3}
    close(program.run(**good)["y"], (TABLE[:3] @ W + W[:3]) * 3)
    for changed, complaint in [
        ({"x": TABLE[:3, :5]}, r"x is float32 \[3, 5\], but must be float32 \[rows: 1 to 8, 24\]"),
        ({"x": TABLE[:3].astype("float64")}, "x is float64"),
        ({"x": TABLE[0]}, r"x is float32 \[24\]"),
        ({"x": scipy.sparse.csr_array(TABLE[:3])}, "x is csr float32"),
        ({"x": TABLE[:9], "residual": W[:9]}, r"x is float32 \[9, 24\]"),
        ({"x": TABLE[:0], "residual": W[:0]}, r"x is float32 \[0, 24\]"),
        ({"residual": W[:1]}, r"residual is float32 \[1, 40\], .* and rows is 3 in x"),
    ]:
        with pytest.raises(InvalidArgument, match=f"^tied: the input {complaint}"):
            program.run(**good | changed)
    with pytest.raises(InvalidArgument, match="the input residual is missing"):
        program.run(x=TABLE[:3], scale=1)
    with pytest.raises(InvalidArgument, match='named "z"; the program has x, residual, scale'):
        program.run(**good, z=1)
    with pytest.raises(InvalidArgument, match=r"^wide, given x of float32 \[50, 24\]: step 0"):
        serving.preloaded_program("wide").run(x=TABLE)


def test_call_options_apply(serving):
    program = serving.preloaded_program("encoder")
    kept = program.run(ids=IDS, keep=True, priority=3, reproducible=True, timeout=60)
    close(serving.get(kept["tokens"]), encoded(IDS))
    some = program.run(ids=IDS, keep=["embedding"])
    assert [type(x) for x in some.values()] == [np.ndarray, matlane.Handle]
    close(serving.get(some["embedding"]), encoded(IDS).mean(1))
    with pytest.raises(InvalidArgument, match='keep: no output is named "y"'):
        program.run(ids=IDS, keep=["y"])
    with pytest.raises(InvalidArgument, match='call "mine"'):
        program.run(ids=[[50]], name="mine")


def test_what_is_larger_than_a_message_travels_in_chunks(serve, folder):
    server = serve("--preload", folder, "--max-message-size", "64KiB", *NO_LANES)
    ids = np.tile(IDS, (1000, 1))
    with matlane.connect(server.address, timeout=60) as ml:
        outputs = ml.preloaded_program("encoder").run(ids=ids, keep=["embedding"])
        close(outputs["tokens"], encoded(ids))
        assert isinstance(outputs["embedding"], matlane.Handle)


def test_the_runs_of_several_clients_share_batches(serving):
    def largest_batch(row):
        with matlane.connect(serving._session.address, timeout=60) as ml:
            program, x = ml.preloaded_program("wide"), WIDE[row : row + 1] / 1000
            first = program.run(x=x, reproducible=True)["y"]
            for _ in range(200):
                np.testing.assert_array_equal(program.run(x=x, reproducible=True)["y"], first)
                if matlane.last_stats().batch_size > 1 or batched:
                    return batched.append(row)

    batched = []
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(largest_batch, range(6)))
    assert batched


def test_its_weights_are_packed(serve, folder):
    with matlane.connect(serve("--preload", folder, *NO_LANES).address, timeout=60) as ml:
        program, before = ml.preloaded_program("wide"), ml.info().memory_in_use_bytes
        for _ in range(3):
            program.run(x=WIDE[:4])
        assert ml.info().memory_in_use_bytes - before >= WIDE.nbytes


def test_weights_of_every_kind_give_what_the_program_gave(ml, serve, tmp_path):
    p, x = ml.program(), TABLE[:30]
    node = p.input("größe")
    integers = (W * 20).astype("int8")
    quantised = p.convert(node, dtype="int8")
    outputs = {
        "tiled": p.gemm(node, ml.convert(W, "zn")),
        "compressed": p.gemm(quantised, matlane.compress(integers), dst_dtype="int32"),
        "strided": p.gemm(node, np.asfortranarray(W.astype(">f4"))),
        "blocks": p.sparse_matmul(GRAPH.tobsr((2, 3)), node),
        "learnt": p.sparse_matmul(torch.tensor(GRAPH.toarray()).to_sparse().requires_grad_(), node),
        "mask": p.sparse_attention(node, node, node, GRAPH),
        "edges": p.graph_attention(node, node, node, np.array(GRAPH.nonzero())),
        "empty": p.concat([node, ml.put(x[:0])]),
        "scalar": p.sum(p.where(x > 0, node, 0.0)),
    }
    outputs["again"] = outputs["scalar"]
    with torch.no_grad():
        expected = p.run(größe=x, outputs=outputs.values())
    p.save(tmp_path / "p.safetensors", outputs=outputs)
    with matlane.connect(serve("--preload", tmp_path).address, timeout=60) as other:
        actual = other.preloaded_program("p").run(größe=x)
    for name, y in zip(outputs, expected, strict=True):
        close(actual[name], y.numpy())


def test_saving_follows_a_link_and_keeps_the_mode(ml, tmp_path):
    (target := tmp_path / "v1").touch(0o640)
    (link := tmp_path / "p.safetensors").symlink_to(target)
    p, outputs = encoder(ml)
    p.save(link, outputs=outputs)
    assert link.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o640
    assert "matlane.program" in arrays_of(target)


def test_the_manual(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("PATH", str(BIN), prepend=":")
    monkeypatch.setattr("tempfile.mkdtemp", lambda **_: str(tmp_path))
    assert run_page("saved-programs.md", without="torch") == 2
    assert capsys.readouterr().out == "(2, 32)\n"
    assert (
        cli("show", tmp_path / "encoder.safetensors").stdout
        in (ROOT / "docs/saved-programs.md").read_text()
    )


def test_asyncio_saves_and_runs(serving, folder, tmp_path):
    async def main():
        async with matlane.aio.connect(serving._session.address, timeout=60) as ml:
            p, w = ml.program(), torch.nn.Parameter(torch.tensor(W))
            y = p.gemm(p.take(await ml.put(TABLE), p.input("ids"), axis=0), w)
            saving = p.save(tmp_path / "p.safetensors", outputs={"y": y}, inputs={"ids": IDS})
            w.data.zero_()
            await saving
            program = await ml.preloaded_program("encoder")
            return await asyncio.gather(program.run(ids=IDS), program.run(ids=IDS, keep="tokens"))

    sent, kept = asyncio.run(main())
    close(sent["tokens"], encoded(IDS))
    assert isinstance(kept["tokens"], matlane.Handle)
    close(kept["embedding"], sent["embedding"])
    close(arrays_of(tmp_path / "p.safetensors")["weights.1"], W)


def test_each_weight_is_stored_once(ml, tmp_path):
    p, tied = ml.program(), torch.nn.Parameter(torch.tensor(TABLE))
    y = p.gemm(p.take(tied, p.input("ids"), axis=0), tied.T)
    for weight in ml.put(TABLE), TABLE.copy():
        y = p.gemm(p.gemm(y, weight), weight, trans_b=True)
    p.gemm(y, WIDE)
    y = p.sparse_matmul(2 * GRAPH, p.sparse_matmul(GRAPH, y))
    p.save(tmp_path / "p.safetensors", outputs={"y": y})
    weights = [x for key, x in arrays_of(tmp_path / "p.safetensors").items() if "weights" in key]
    expected = TABLE, GRAPH.indptr, GRAPH.indices, GRAPH.data, 2 * GRAPH.data
    assert sorted(x.tobytes() for x in weights) == sorted(x.tobytes() for x in expected)


def test_a_refused_save_leaves_the_old_file(ml, tmp_path):
    path = tmp_path / "p.safetensors"
    path.write_text("old")
    p, outputs = encoder(ml)
    floats = matlane.TensorSpec("float32", (2, 3))
    for arguments, complaint in [
        ({"outputs": outputs["tokens"]}, "outputs must be a dict"),
        ({"outputs": {}}, "outputs must be a dict"),
        ({"outputs": {"a\nb": outputs["tokens"]}}, "cannot name an input or an output"),
        ({"outputs": {"y": p.input("ids")}}, "must be a step's result"),
        ({"outputs": outputs, "inputs": {"id": IDS}}, "no input named 'id'"),
        ({"outputs": outputs, "inputs": {"ids": IDS + 50}}, "does not run on its examples"),
        ({"outputs": outputs, "inputs": {"ids": floats}}, "does not run on zeros"),
        ({"outputs": {f"y{i}": outputs["tokens"] for i in range(1025)}}, "1025 outputs"),
    ]:
        with pytest.raises(InvalidArgument, match=complaint):
            p.save(path, **arguments)
    with pytest.raises(InvalidArgument, match=r"must end in \.safetensors"):
        p.save(tmp_path / "p.npz", outputs=outputs)
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]


def test_what_no_server_would_load_is_not_saved(ml, tmp_path):
    with pytest.raises(InvalidArgument, match="printable"):
        matlane.Dimension("a\tb")
    p = ml.program()
    y = p.input("x")
    for _ in range(16_385):
        y = p.negative(y)
    with pytest.raises(InvalidArgument, match="16385 steps"):
        p.save(tmp_path / "p.safetensors", outputs={"y": y})


def test_trials_are_not_fooled_by_chance(ml, serve, tmp_path):
    p, table = ml.program(), np.ones((100, 8), "float32")
    ids, offsets = p.input("ids"), p.input("offsets")
    examples = {"ids": np.arange(8), "offsets": np.arange(9)}
    y = p.take(table, p.add(ids, p.slice(offsets, 0, 1)))
    p.save(tmp_path / "ragged.safetensors", outputs={"y": y}, inputs=examples)
    y = p.slice(ids, 0, step=8)
    p.save(tmp_path / "strided.safetensors", outputs={"y": y}, inputs={"ids": [1, 2]})
    with matlane.connect(serve("--preload", tmp_path).address) as served:
        ragged = served.preloaded_program("ragged")
        assert ragged.run(ids=[1, 2], offsets=[0, 1, 2])["y"].shape == (2, 8)
        assert served.preloaded_program("strided").outputs["y"].shape == (FREE,)


def test_a_failed_write_leaves_the_old_file(ml, tmp_path, monkeypatch):
    def full(_):
        raise OSError("no space left")

    path = tmp_path / "p.safetensors"
    path.write_text("old")
    p, outputs = encoder(ml)
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="no space left"):
        p.save(path, outputs=outputs)
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]


def test_steps_that_depend_on_an_unknown_rank_or_layout_fix_it(serving):
    program = serving.preloaded_program("operators")
    assert program.inputs == {
        "x": TensorSpec("float32", (None, None)),
        "rows": TensorSpec("int64", None, None),
    }
    close(program.run(x=W, rows=[1, 39])["y"], (W.T @ W)[[1, 39]][..., 5])


def test_programs_and_tensors_are_told_apart(serving, folder):
    info = serving.info()
    assert info.preloaded_programs == sorted(path.stem for path in folder.iterdir())
    assert info.preloaded == []
    with pytest.raises(matlane.NotFound, match="is a saved program, not a tensor"):
        serving.preloaded("encoder")
    with pytest.raises(matlane.NotFound, match='no preloaded program is named "decoder"'):
        serving.preloaded_program("decoder")


def test_the_cli_lists_and_runs_it(serving, tmp_path):
    server = "--server", serving._session.address
    assert "program        tied\n" in cli("info", *server).stdout
    np.save(tmp_path / "x.npy", TABLE[:3])
    np.save(tmp_path / "r.npy", W[:3])
    run = "run", "tied", f"x={tmp_path}/x.npy", f"residual={tmp_path}/r.npy", *server
    assert cli(*run, "scale=2").stdout.startswith("y: dense float32 [3, 40]")
    assert cli(*run, "scale=0.5", "-o", tmp_path / "y.npy").returncode == 0
    close(np.load(tmp_path / "y.npy"), (TABLE[:3] @ W + W[:3]) / 2)
    for arguments, complaint in [
        (run, "the input scale is missing"),
        ((*run, "scale"), '"scale" must be NAME=FILE'),
        ((*run, "x=1"), "the input x is given twice"),
        (("run", "encoder", "ids=1.5", *server), "ids is a number that int64 cannot hold"),
    ]:
        failed = cli(*arguments)
        assert failed.returncode == 1
        assert complaint in failed.stderr


def test_show_describes_the_file(folder):
    assert cli("show", folder / "graph.safetensors").stdout.splitlines() == [
        "saved program, format version 1",
        "input    x: float32 [30, 24]",
        "output   y: float32 [30, 40]",
        "steps    3: 2 sparse_matmul, 1 gemm",
        "weights  3, of which 2 sparse; 7.387 KiB",
    ]
