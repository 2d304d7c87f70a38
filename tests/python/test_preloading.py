"""A preload folder whose files change under a running server."""

import json
import os
import re
import shutil
import socket
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from saved_files import save_safetensors
from servers import BIN, eventually

import matlane

MIB = 1 << 20
# Longer than the server takes to load a file that has stopped changing.
PAUSE_SECONDS = 2


def replace(path, array):
    np.save(path.with_name(".draft.npy"), array)
    path.with_name(".draft.npy").replace(path)


def newest(ml, name="w"):
    """The distinct values of the newest version."""
    return np.unique(ml.get(ml.preloaded(name))).tolist()


def peak_bytes(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) << 10


@pytest.fixture
def preloading(serve, tmp_path):
    """Starts a server on tmp_path, and gives it with a client."""
    clients = []

    def start(*flags):
        server = serve("--preload", tmp_path, *flags)
        clients.append(matlane.connect(server.address, timeout=60))
        return server, clients[-1]

    yield start
    for client in clients:
        client.close()


def test_a_handle_keeps_its_version(preloading, tmp_path):
    identity = np.eye(2, dtype="float32")
    replace(tmp_path / "w.npy", identity)
    _, ml = preloading()
    w = ml.preloaded("w")
    x = torch.ones(1, 2, requires_grad=True)
    y = ml.gemm(x, w)
    replace(tmp_path / "w.npy", 5 * identity)
    eventually(lambda: newest(ml) == [0, 5])
    y.sum().backward()
    assert x.grad.tolist() == [[1, 1]]
    assert ml.get(w).tolist() == identity.tolist()


def test_a_version_names_the_contents_on_every_replica(preloading, tmp_path):
    np.save(tmp_path / "w.npy", np.zeros((2, 3), "float32"))
    np.savez(tmp_path / "all.npz", same=np.zeros((2, 3), "float32"), tall=np.zeros((3, 2), "f4"))
    (_, one), (_, other) = preloading(), preloading()
    assert one.preloaded("w").version == other.preloaded("w").version
    assert one.preloaded("w").version == one.preloaded("all/same").version
    assert one.preloaded("w").version != one.preloaded("all/tall").version


def test_a_new_version_takes_the_room_of_the_old(preloading, tmp_path):
    replace(tmp_path / "w.npy", np.full(16 * MIB, 1, "int8"))
    _, ml = preloading("--memory-limit", "32MiB")
    old = ml.preloaded("w")
    replace(tmp_path / "w.npy", np.full(16 * MIB, 2, "int8"))
    eventually(lambda: ml.preloaded("w").version != old.version)
    assert newest(ml) == [2]
    with pytest.raises(matlane.NotFound, match="has changed"):
        ml.get(old)


def test_a_new_version_that_cannot_fit_is_an_error_until_it_is_mended(preloading, tmp_path):
    replace(tmp_path / "w.npy", np.full(4, 1, "int8"))
    server, ml = preloading("--memory-limit", "32MiB")
    replace(tmp_path / "w.npy", np.full(28 * MIB, 2, "int8"))
    eventually(lambda: "--memory-limit" in server.log().partition("listening on")[2])
    with pytest.raises(matlane.ResourceExhausted, match=r"w\.npy.*--memory-limit"):
        ml.preloaded("w")
    replace(tmp_path / "w.npy", np.full(4, 3, "int8"))
    eventually(lambda: ml.info().preloaded == ["w"])
    assert newest(ml) == [3]


def write_in_place(path, pause):
    data = path.read_bytes()[:-4096] + bytes([2]) * 4096
    with open(path, "r+b", buffering=0) as file:
        file.write(data[:-2048])
        pause()
        file.write(data[-2048:])


def write_through_a_mapping(path, pause, mode="w+"):
    mapped = np.lib.format.open_memmap(path, mode, "int8", (4096,))
    mapped[:2048] = 2
    pause()
    mapped[2048:] = 2


def update_through_a_mapping(path, pause):
    write_through_a_mapping(path, pause, "r+")


WRITERS = [write_in_place, write_through_a_mapping, update_through_a_mapping]


def become_a_stranger(folder, monkeypatch):
    """From here on, servers neither own the folder's files nor have root's right to lease them."""
    if os.geteuid() != 0 or not shutil.which("setpriv"):
        pytest.skip("it takes root and setpriv to give the server another user's files")
    for path in folder.iterdir():
        os.chown(path, 12345, 12345)
    script = folder / "matlane-server"
    script.write_text(f'#!/bin/sh\nexec setpriv --bounding-set=-lease "{BIN}/{script.name}" "$@"\n')
    script.chmod(0o755)
    monkeypatch.setattr("servers.BIN", folder)


@pytest.mark.parametrize("owns_the_files", [True, False])
def test_a_file_is_loaded_only_when_it_is_whole(owns_the_files, preloading, tmp_path, monkeypatch):
    for writer in WRITERS:
        np.save(tmp_path / f"{writer.__name__}.npy", np.full(4096, 1, "int8"))
    if not owns_the_files:
        become_a_stranger(tmp_path, monkeypatch)
    _, ml = preloading()

    def values():
        return [newest(ml, writer.__name__) for writer in WRITERS]

    def write(writers):
        """Each pauses halfway, while the next one runs."""
        if writers:
            writers[0](tmp_path / f"{writers[0].__name__}.npy", lambda: write(writers[1:]))
        else:
            time.sleep(PAUSE_SECONDS)
            assert values() == [[1]] * len(WRITERS)

    write(WRITERS)
    eventually(lambda: values() == [[2]] * len(WRITERS))


def test_a_file_that_is_being_written_at_the_start_is_waited_for(serve, tmp_path):
    mapped = np.lib.format.open_memmap(tmp_path / "w.npy", "w+", "int8", (8,))
    server = serve("--preload", tmp_path)
    refused = pytest.raises(matlane.ResourceExhausted, match="open for writing")
    with matlane.connect(server.address, retry_for=0) as impatient, refused:
        impatient.preloaded("w")
    mapped[:] = 2
    del mapped
    with matlane.connect(server.address, retry_for=60) as patient:
        assert newest(patient) == [2]


def test_what_is_no_regular_file_is_skipped(preloading, tmp_path, monkeypatch):
    os.mkfifo(tmp_path / "early.npy")
    (tmp_path / "device.npy").symlink_to("/dev/zero")
    (tmp_path / "folder.npy").mkdir()
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as unix:
        unix.bind("socket.npy")
    server, ml = preloading()
    os.mkfifo(tmp_path / "late.npz")
    replace(tmp_path / "w.npy", np.ones(1))
    eventually(lambda: ml.info().preloaded == ["w"])
    server.process.terminate()
    assert server.process.wait(timeout=60) == 0


def test_an_array_that_inflates_past_the_budget_is_never_inflated(preloading, tmp_path):
    server, ml = preloading("--memory-limit", "32MiB")
    before = peak_bytes(server)
    np.savez_compressed(tmp_path / "w.npz", np.zeros(128 * MIB, "int8"))
    eventually(lambda: "--memory-limit" in server.log().partition("listening on")[2])
    with pytest.raises(matlane.ResourceExhausted, match=r"w\.npz.*--memory-limit"):
        ml.preloaded("w")
    assert peak_bytes(server) - before < 32 * MIB
    again = subprocess.run(server.process.args, capture_output=True, text=True, timeout=60)
    assert again.returncode == 1
    assert "--memory-limit" in again.stderr


def test_an_array_of_no_use_spoils_only_itself(preloading, tmp_path):
    arrays = {"w": ("F32", np.float32([3])), "scale": ("F8_E4M3", np.uint8([1]))}
    save_safetensors(tmp_path / "model.safetensors", arrays)
    np.savez(tmp_path / "data.npz", ids=np.int16([-7]), words=np.array(["a", "b"]))
    (tmp_path / "notes.txt").write_text("Trained on Tuesday.\n")
    _, ml = preloading()
    assert ml.info().preloaded == ["data/ids", "model/w"]
    assert (newest(ml, "model/w"), newest(ml, "data/ids")) == ([3], [-7])
    for name, cause in [("model/scale", "F8_E4M3"), ("data/words", "U1"), ("notes", "notes.txt")]:
        with pytest.raises(matlane.Error, match=cause):
            ml.preloaded(name)


def test_a_sharded_checkpoint_is_one_file_to_its_callers(preloading, tmp_path):
    shards = {"a": "model-00001-of-00002.safetensors", "b": "model-00002-of-00002.safetensors"}

    def save(key, value):
        save_safetensors(tmp_path / shards[key], {key: ("I8", np.full(MIB, value, "int8"))})

    save("a", 1)
    save("b", 2)
    index = {"weight_map": {**shards, "c": "absent.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    _, ml = preloading()
    assert (newest(ml, "model/a"), newest(ml, "model/b")) == ([1], [2])
    assert newest(ml, "model-00002-of-00002/b") == [2]
    assert ml.info().resident_bytes < 3 * MIB
    with pytest.raises(matlane.NotFound, match=r"absent\.safetensors"):
        ml.preloaded("model/c")

    with open(tmp_path / shards["b"], "r+b"):
        save("b", 4)
        save("a", 3)
        time.sleep(PAUSE_SECONDS)
        assert newest(ml, "model/a") == [1]
    eventually(lambda: newest(ml, "model/a") == [3])
    assert newest(ml, "model/b") == [4]
