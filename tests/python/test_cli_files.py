"""The CLI on files that NumPy, SciPy and tar wrote, and what -o does to its destination."""

import gzip
import io
import json
import os
import shutil
import stat
import struct
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from saved_files import save_safetensors
from servers import BIN, eventually


@pytest.fixture(autouse=True)
def _scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(address):
    def run(*arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "timeout": 60} | options
        return subprocess.run([BIN / "matlane", "--server", address, *arguments], **options)

    return run


@pytest.fixture
def output(cli):
    def run(*arguments):
        result = cli(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout.decode()

    return run


@pytest.fixture
def error(cli):
    def run(*arguments):
        result = cli(*arguments)
        assert result.returncode == 1, result.stdout
        return result.stderr.decode()

    return run


@pytest.fixture
def read(output):
    """An operand as the server sees it."""

    def run(operand, *flags):
        output("convert", operand, "--layout", "dense", "-o", "read.npy", *flags)
        return np.load("read.npy")

    return run


def listing(text):
    return dict(line.split(maxsplit=1) for line in text.splitlines()[1:])


def test_a_checkpoint_is_listed_and_usable_apart_from_its_fp8_tensor(output, error, read):
    tensors = {f"layer.{i}": ("F32", np.full((2, 3), i, "f4")) for i in range(20)}
    foreign = {"q": ("F8_E4M3", np.ones(4, "u1")), "ids": ("I16", np.int16([-5]))}
    save_safetensors("model.safetensors", tensors | foreign)
    assert listing(output("show", "model.safetensors")) == {
        **dict.fromkeys(tensors, "dense float32 [2, 3]"),
        "q": 'dense "F8_E4M3" [4], cannot be read',
        "ids": "dense int16 [1], read as int32",
    }
    assert read("model.safetensors/layer.7").tolist() == [[7] * 3] * 2
    assert read("model.safetensors/ids").tolist() == [-5]
    assert '"q": dtype "F8_E4M3" is not supported' in error("show", "model.safetensors/q")


def test_listing_reads_no_elements(output):
    sizes = {"a": 2**40, "b\x1b\n": 0}
    text = json.dumps(
        {key: {"dtype": "U8", "shape": [n], "data_offsets": [0, n]} for key, n in sizes.items()}
    ).encode()
    with open("huge.safetensors", "wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(file.tell() + sum(sizes.values()))
    assert listing(output("show", "huge.safetensors")) == {
        "a": f"dense uint8 [{2**40}]",
        "b\\x1b\\n": "dense uint8 [0]",
    }


def test_an_npz_is_listed_and_usable_apart_from_its_foreign_arrays(output, error, read):
    foreign = {
        "words": np.array(["a", "bc"]),
        "objects": np.array([{}, None]),
        "records": np.zeros(2, [("shape", "i4")]),
        "complex": np.ones(2, "c8"),
    }
    np.savez("data.npz", x=np.float32([1, 2]), **foreign)
    assert listing(output("show", "data.npz")) == {
        "x": "dense float32 [2]",
        "words": 'dense string ("<U2") [2], cannot be read',
        "objects": 'dense object ("|O") [2], cannot be read',
        "records": "dense record [2], cannot be read",
        "complex": 'dense complex ("<c8") [2], cannot be read',
    }
    assert read("data.npz/x").tolist() == [1, 2]
    for key in foreign:
        assert "is not supported" in error("show", f"data.npz/{key}")


def test_a_sharded_checkpoint_is_read_through_its_index(cli, output, error, read):
    shards = {key: f"model-0000{i}-of-00002.safetensors" for i, key in enumerate(["z", "a/b"], 1)}
    os.mkdir("m")
    for value, (key, shard) in enumerate(shards.items()):
        save_safetensors(f"m/{shard}", {key: ("F32", np.float32([value]))})
    index = Path("m/model.safetensors.index.json")
    index.write_text(json.dumps({"metadata": {"total_size": 8}, "weight_map": shards}))
    for name in index, "m/model.safetensors":
        assert listing(output("show", name)) == dict.fromkeys(shards, "dense float32 [1]")
        assert [read(f"{name}/{key}").item() for key in shards] == [0, 1]

    os.remove(f"m/{shards['z']}")
    assert read(f"{index}/a/b").item() == 1
    assert f'shard "{shards["z"]}": No such file' in error("show", f"{index}/z")
    assert listing(cli("show", index).stdout.decode())["a/b"] == "dense float32 [1]"
    for outside in "../w.safetensors", "x/../../w.safetensors", os.path.abspath("w.safetensors"):
        index.write_text(json.dumps({"weight_map": {"w": outside}}))
        assert "is not within the index's folder" in error("show", f"{index}/w")


@pytest.mark.parametrize(
    ("stored", "wide"), [("i2", "i4"), ("u2", "i4"), ("u4", "i8"), ("u8", "i8")]
)
def test_other_integer_types_are_read_exactly(read, stored, wide):
    low, high = np.iinfo(stored).min, min(np.iinfo(stored).max, 2**63 - 1)
    array = np.array([[low, 1, high], [high - 1, 0, 258]], stored)
    np.save("plain.npy", array)
    np.save("swapped.npy", np.asfortranarray(array.astype(">" + stored)))
    sp.save_npz("sparse.npz", sp.csr_array(array))
    save_safetensors("a.safetensors", {"a": (f"{stored[0].upper()}{8 * array.itemsize}", array)})
    for name in "plain.npy", "swapped.npy", "sparse.npz", "a.safetensors":
        result = read(name)
        assert (result.dtype, result.tolist()) == (wide, array.tolist()), name


def test_a_uint64_that_does_not_fit_is_named(error):
    np.save("a.npy", np.array([1, 2**63], "u8"))
    assert f"element 1 is {2**63}" in error("show", "a.npy")


def test_an_array_is_read_however_well_the_file_compresses(output, read):
    count = 309 * 2**20 // 8
    np.savez_compressed("a.npz", small=np.float32([1, 2]), ones=np.broadcast_to(1.0, count))
    assert os.path.getsize("a.npz") < 2**20
    assert read("a.npz/small").tolist() == [1, 2]
    assert f"values   {count}, of which 0 zero" in output("show", "a.npz/ones")


def test_a_file_that_needs_more_memory_than_the_machine_has_is_refused(error):
    with open("a.npy", "wb") as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": (2**43,)}
        np.lib.format.write_array_header_1_0(file, header)
        file.truncate(file.tell() + 2**43)
    assert "but this machine has" in error("show", "a.npy")


def test_edge_lists(error, read, random):
    edges = random.integers(0, 9, (30, 2))
    edges[0] = 0, 8
    weights = random.random(30)
    matrix = sp.coo_array((weights, edges.T), (9, 9)).toarray()
    table = np.column_stack([edges, weights])
    np.savetxt("a.txt", table, header="a comment")
    np.savetxt("a.tsv.gz", table, delimiter="\t")
    np.savetxt("a.CSV", table, delimiter=",", header="src,dst,weight", comments="")
    for name in "a.txt", "a.tsv.gz", "a.CSV":
        np.testing.assert_allclose(read(name), matrix, rtol=1e-15)

    Path("b.gz").write_bytes(gzip.compress(b"title\n1 2 9 9\n"))
    flags = ["--skip-lines", "1", "--edge-columns", "1,2"]
    assert "--first-id 1" in error("show", "b.gz", *flags)
    flags += ["--first-id", "1", "--edges", "undirected", "--nodes", "3"]
    assert read("b.gz", *flags).tolist() == [[0, 1, 0], [1, 0, 0], [0, 0, 0]]
    for flag, value in [
        ("--first-id", "-1"),
        ("--edges", "both"),
        ("--nodes", "1,2,3"),
        ("--edge-columns", "0,1"),
        ("--edge-columns", "1,1"),
    ]:
        assert f'{flag} is "{value}"' in error("show", "a.txt", flag, value)


def test_a_suitesparse_archive(output, error, read):
    matrix, right_side = np.array([[1.5, 0], [2, 3]]), np.array([[4.0], [5]])
    os.mkdir("west")
    scipy.io.mmwrite("west/west.mtx", sp.coo_array(matrix))
    scipy.io.mmwrite("west/west_b.mtx", right_side)
    Path("west/._west.mtx").write_text("macOS adds these")
    Path("west/west_names.txt").write_text("a\nb\n")
    with tarfile.open("download.tar.gz", "w:gz") as archive:
        archive.add("west")
    assert (read("download.tar.gz") == matrix).all()
    assert (read("download.tar.gz/west_b") == right_side).all()
    shown = output("show", "download.tar.gz")
    assert shown.startswith("coo float64 [2, 2], nnz 3")
    assert shown.endswith("west    coo float64 [2, 2]\nwest_b  dense float64 [2, 1]\n")

    good = Path("download.tar.gz").read_bytes()
    Path("cut.tar.gz").write_bytes(good[:-20])
    assert "ends early" in error("show", "cut.tar.gz")
    Path("flipped.tar.gz").write_bytes(good[:-8] + bytes([good[-8] ^ 1]) + good[-7:])
    assert "damaged" in error("show", "flipped.tar.gz")
    with tarfile.open("other.tar.gz", "w:gz") as archive:
        archive.add("west/west_names.txt")
    assert "holds no .mtx file" in error("show", "other.tar.gz")


def test_numbers_and_operands_are_not_narrowed(output, error):
    np.save("h.npy", np.float16([[0.25]]))
    np.save("f.npy", np.float32([[1e30]]))
    for name, value in ("large", 140000), ("tiny", 1e-50):
        scipy.io.mmwrite(f"{name}.mtx", sp.coo_array([[value]]))
    assert output("multiply", "h.npy", "131072") == "dense float16 [1, 1]\n32768\n"
    assert output("multiply", "131072", "h.npy") == "dense float16 [1, 1]\n32768\n"
    assert output("sparse-matmul", "large.mtx", "h.npy") == "dense float16 [1, 1]\n35008\n"
    assert "1e-50" in error("sparse-matmul", "tiny.mtx", "f.npy")
    assert "1e+39" in error("multiply", "h.npy", "1e39")
    assert "a number that float64 holds" in error("multiply", "h.npy", "1e999")
    assert "a number that float64 holds" in error("gemm", "h.npy", "h.npy", "--alpha", "1e-999")


def test_a_zero_in_an_attention_mask_excludes(output):
    np.save("zeros.npy", np.zeros((2, 1), "f4"))
    np.save("v.npy", np.float32([[10], [20]]))
    Path("mask.txt").write_text("0 0 1\n0 1 0\n1 0 1\n1 1 1\n")
    operands = "zeros.npy", "zeros.npy", "v.npy", "mask.txt"
    assert output("sparse-attention", *operands, "--heads", "1").endswith("\n10\n15\n")


def test_show_sums_duplicates_without_wrapping(output):
    sp.save_npz("a.npz", sp.coo_array((np.uint8([200, 100]), ([0, 0], [0, 0]))))
    assert "min 300, max 300" in output("show", "a.npz")


@pytest.fixture
def copy():
    """The arguments that write [[1, 2]] to the path that follows."""
    np.save("x.npy", np.float32([[1, 2]]))
    return "relu", "x.npy", "-o"


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_output_keeps_a_files_mode_and_owner(output, copy, mode):
    Path("y.npy").write_text("old")
    os.chmod("y.npy", mode)
    if os.geteuid() == 0:
        os.chown("y.npy", 12, 34)
    old = os.stat("y.npy")
    output(*copy, "y.npy")
    new = os.stat("y.npy")
    assert (new.st_mode, new.st_uid, new.st_gid) == (old.st_mode, old.st_uid, old.st_gid)
    assert np.load("y.npy").tolist() == [[1, 2]]
    assert sorted(os.listdir()) == ["x.npy", "y.npy"]


def test_output_keeps_a_files_access_list(output, copy):
    # The owner and user 12 may read and write, and the group may not, although the mode is 0660.
    entries = [(1, 6, -1), (2, 6, 12), (4, 0, -1), (16, 6, -1), (32, 0, -1)]
    access = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    Path("y.npy").touch()
    try:
        os.setxattr("y.npy", "system.posix_acl_access", access)
    except OSError:
        pytest.skip("this file system has no access lists")
    output(*copy, "y.npy")
    assert os.getxattr("y.npy", "system.posix_acl_access") == access


@pytest.mark.skipif(os.geteuid() != 0, reason="it takes two users")
@pytest.mark.parametrize("folder_mode", [0o777, 0o755])
def test_output_onto_another_users_file(copy, folder_mode):
    shutil.copy(BIN / "matlane", "matlane")
    os.chmod("x.npy", 0o644)
    os.chmod(".", folder_mode)
    target = Path("y.safetensors")
    target.write_text("old")

    def write(mode):
        target.chmod(mode)
        command = ["./matlane", "compress", "x.npy", "-o", target]
        result = subprocess.run(command, user=12, group=34, extra_groups=[], capture_output=True)
        assert (target.stat().st_uid, stat.S_IMODE(target.stat().st_mode)) == (0, mode)
        assert not list(Path().glob(".*"))
        return result.stderr.decode()

    assert "Permission denied" in write(0o644)
    assert target.read_text() == "old"
    assert write(0o622) == ""
    assert b"matlane.version" in target.read_bytes()


def test_a_new_file_follows_the_umask(cli, copy):
    assert cli(*copy, "y.npy", umask=0o027).returncode == 0
    assert stat.S_IMODE(os.stat("y.npy").st_mode) == 0o640


def test_a_draft_is_no_more_open_than_its_file(address, copy):
    sp.save_npz("a.npz", sp.csr_array(np.float32([[1]])))
    Path("db.npy").touch(0o600)
    # The first result waits for a reader, while the second lies in its draft.
    os.mkfifo("da.npz")
    command = ["sparse-matmul-grad", "a.npz", "x.npy", "x.npy", "-o", "da.npz", "-o", "db.npy"]
    with subprocess.Popen([BIN / "matlane", "--server", address, *command], umask=0) as process:
        try:
            (draft,) = eventually(lambda: list(Path().glob(".*.part")))
            assert stat.S_IMODE(draft.stat().st_mode) == 0o600
            assert sp.load_npz(io.BytesIO(Path("da.npz").read_bytes())).toarray() == 5
            assert process.wait(60) == 0
        finally:
            process.kill()
    assert Path("da.npz").is_fifo()


def test_output_writes_a_links_target(output, error, copy):
    os.mkdir("store")
    os.symlink("store/step.npy", "y.npy")
    os.symlink("blob", "store/step.npy")
    output(*copy, "y.npy")
    assert np.load("store/blob").tolist() == [[1, 2]]
    Path("store/blob").write_text("old")
    os.chmod("store/blob", 0o600)
    output(*copy, "y.npy")
    assert np.load("store/blob").tolist() == [[1, 2]]
    assert stat.S_IMODE(os.stat("store/blob").st_mode) == 0o600
    assert [os.readlink("y.npy"), os.readlink("store/step.npy")] == ["store/step.npy", "blob"]
    os.symlink("loop.npy", "loop.npy")
    assert "symbolic links" in error(*copy, "loop.npy")


def test_output_to_standard_output_is_the_result_alone(cli, output, error, copy):
    assert cli(*copy, "/dev/stdout").stdout == Path("x.npy").read_bytes()
    text = "%%MatrixMarket matrix array real general\n1 2\n1\n2\n"
    os.symlink("/dev/stdout", "link.mtx")
    assert output(*copy, "link.mtx") == text
    Path("log").write_text("before\n")
    with open("log", "a") as log:
        cli(*copy, "/dev/stdout", "--output-format", "mtx", stdout=log)
    assert Path("log").read_text() == "before\n" + text
    assert 'the format is "txt"' in error(*copy, "/dev/stdout", "--output-format", "txt")


def test_matrix_market_output_keeps_every_value(output):
    x = np.float32([[0.1, 1 / 3, 1e30]])
    np.save("x.npy", x)
    output("relu", "x.npy", "-o", "y.mtx")
    assert scipy.io.mmread("y.mtx").tolist() == x.tolist()
