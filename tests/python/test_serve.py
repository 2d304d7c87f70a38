"""matlane.serve(): who can reach a private server, how long it lives, and how it fails."""

import asyncio
import contextlib
import io
import os
import pickle
import re
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from servers import BIN, ROOT, eventually

import matlane
from matlane._private_server import find_program

SOURCE = ROOT / "client/python"


@pytest.fixture(autouse=True)
def temporary(monkeypatch, tmp_path):
    """The servers' TMPDIR, which each test must leave empty. tmp_path, made first, is too long."""
    folder = Path(tempfile.mkdtemp(dir="/tmp"))
    monkeypatch.setenv("PATH", f"{BIN}:{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", str(SOURCE))
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield folder
    folder.rmdir()


def pid_of(ml):
    return ml._session._server._process.pid


def folder_of(ml):
    return Path(ml._session.address.removeprefix("unix:")).parent


def running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def computes(ml):
    return ml.gemm([[1, 2]], [[3], [4]]).tolist() == [[11]]


@contextlib.contextmanager
def owner(then):
    """A process that starts a server and runs `then`. Gives it, and the server's id."""
    program = f"""
import os, signal, sys, time, matlane
ml = matlane.serve(device="cpu")
print(ml._session._server._process.pid, flush=True)
{then}
"""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [sys.executable, "-u", "-W", "ignore::DeprecationWarning", "-c", program]
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as process:
        try:
            yield process, int(process.stdout.readline() or pytest.fail(process.stderr.read()))
        finally:
            process.kill()


def test_flags_reach_the_server(tmp_path):
    np.save(tmp_path / "w.npy", np.float32([1, 2]))
    flags = {"memory_limit": "64MiB", "threads": 1, "device": "cpu", "lease": None}
    with matlane.serve(preload=tmp_path, log_level="error", log_format="json", **flags) as ml:
        assert type(ml) is matlane.Client
        assert ml.info().memory_limit_bytes == 64 << 20
        assert ml.info().version == matlane.__version__
        assert ml.get(ml.preloaded("w")).tolist() == [1, 2]


def test_only_this_user_can_reach_it_whatever_the_environment_says(monkeypatch, temporary):
    for name, value in {
        "LISTEN": "127.0.0.1:0",
        "METRICS_LISTEN": "127.0.0.1:0",
        "HEALTH_LISTEN": "127.0.0.1:0",
        "TOKEN_FILE": "/absent",
        "DEVICE": "absent",
        "SERVER": "unix:/absent",
        "TLS": "1",
        "CLIENT_TOKEN_FILE": "/absent",
    }.items():
        monkeypatch.setenv(f"MATLANE_{name}", value)
    umask = os.umask(0)
    try:
        ml = matlane.serve()
    finally:
        os.umask(umask)
    with ml:
        assert computes(ml)
        assert folder_of(ml).parent == temporary
        assert stat.S_IMODE(folder_of(ml).stat().st_mode) == 0o700
        opened = " ".join(os.path.realpath(fd) for fd in Path(f"/proc/{pid_of(ml)}/fd").iterdir())
        sockets = set(re.findall(r"socket:\[(\d+)\]", opened))
        unix = {line.split()[6] for line in Path("/proc/net/unix").read_text().splitlines()}
        assert sockets and sockets <= unix


@pytest.mark.parametrize("name", ["x" * 120, "a?b#c%41 é"])
def test_a_temporary_folder_that_cannot_hold_a_socket(monkeypatch, temporary, name):
    (awkward := temporary / name).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(awkward))
    with matlane.serve() as ml:
        assert computes(ml)
    assert not folder_of(ml).exists()
    awkward.rmdir()


def test_close_ends_it_though_a_handle_lives():
    ml = matlane.serve()
    handle = ml.put([1.0])
    ml.close()
    assert not running(pid_of(ml)) and not folder_of(ml).exists()
    with pytest.raises(matlane.FailedPrecondition, match="closed"):
        ml.get(handle)
    ml.close()


def test_it_lives_until_the_client_and_its_handles_are_gone():
    descriptors = len(os.listdir("/proc/self/fd"))
    ml = matlane.serve()
    pid, folder, handle = pid_of(ml), folder_of(ml), ml.put([1.0])
    assert computes(ml)
    with pickle.loads(pickle.dumps(ml)) as other:
        del ml
        assert other.get(handle).tolist() == [1]
    assert running(pid)
    del handle, other
    eventually(lambda: not Path(f"/proc/{pid}").exists())
    assert not folder.exists()
    eventually(lambda: len(os.listdir("/proc/self/fd")) <= descriptors)


def test_it_outlives_the_thread_that_started_it():
    with ThreadPoolExecutor(1) as pool:
        ml, thread = pool.submit(lambda: (matlane.serve(), threading.get_native_id())).result()
    with ml:
        eventually(lambda: not Path(f"/proc/self/task/{thread}").exists())
        assert computes(ml)


@pytest.mark.parametrize(
    "ending",
    [
        "",
        "os.kill(os.getpid(), signal.SIGKILL)",
        "os.execvp('cat', ['cat'])",
        # The child is forked behind Python's back, and lives until its input is closed.
        "import ctypes\n"
        "if ctypes.PyDLL(None).fork() == 0: os.read(0, 1); os._exit(0)\n"
        "os.kill(os.getpid(), signal.SIGKILL)",
    ],
    ids=["exit", "killed", "exec", "killed with a child"],
)
def test_it_ends_with_its_owner(temporary, ending):
    with owner(f"handle = ml.put([1.0])\n{ending}") as (process, pid):
        eventually(lambda: not running(pid))
        assert not os.listdir(temporary)
        process.stdin.close()
        assert "matlane" not in process.stderr.read()


def test_a_forked_child_does_not_end_it():
    then = """
if os.fork() == 0:
    ml.close()
    sys.exit()
os.wait()
print(ml.add(1, 2), os.path.exists(ml._session.address[5:]))
"""
    with owner(then) as (process, _):
        assert process.communicate()[0] == "3.0 True\n"


def test_ctrl_c_in_the_owners_terminal_does_not_end_it():
    then = """
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    os.killpg(0, signal.SIGINT)
    time.sleep(60)
except KeyboardInterrupt:
    print(ml.add(1, 2), os.getsid(ml._session._server._process.pid) != os.getsid(0))
"""
    with owner(then) as (process, _):
        assert (process.stdout.read(), process.stderr.read()) == ("3.0 True\n", "")


def test_a_killed_server_is_reported_and_cleared_up(capsys):
    with matlane.serve() as ml:
        os.kill(pid_of(ml), signal.SIGKILL)
        eventually(lambda: not folder_of(ml).exists())
    assert "ended with signal 9" in capsys.readouterr().err


def test_a_log_that_nobody_reads_holds_up_no_call(monkeypatch):
    reading = threading.Event()

    class Stuck(io.StringIO):
        def write(self, text):
            reading.wait()
            return super().write(text)

    with matlane.serve(log_level="debug") as ml:
        monkeypatch.setattr(sys, "stderr", log := Stuck())
        try:
            # Several times what a pipe holds.
            for _ in range(600):
                ml.relu([1.0], name="n" * 250, timeout=30)
        finally:
            reading.set()
    assert "n" * 250 in log.getvalue()


@pytest.mark.parametrize(
    ("flags", "error", "reason"),
    [
        ({"memory_limt": "1GiB"}, matlane.InvalidArgument, "did you mean 'memory_limit'"),
        ({"num_threads": 1}, matlane.InvalidArgument, "did you mean 'threads'"),
        ({"lease": 30}, matlane.InvalidArgument, "30 is not a time"),
        ({"preload": ""}, matlane.InvalidArgument, "--preload: its value is empty"),
        ({"listen": "127.0.0.1:0"}, matlane.InvalidArgument, "--listen: a private server"),
        ({"metrics_listen": "127.0.0.1:0"}, matlane.InvalidArgument, "a private server"),
        ({"health_listen": "127.0.0.1:0"}, matlane.InvalidArgument, "a private server"),
        ({"token_file": "teams.json"}, matlane.InvalidArgument, "a private server"),
        ({"device": "cuda:99"}, matlane.Unavailable, "cannot use --device cuda:99"),
        ({"preload": "/absent"}, matlane.Unavailable, "--preload: .*/absent"),
    ],
)
def test_a_failed_start_gives_the_servers_reason(flags, error, reason):
    with pytest.raises(error, match=reason):
        matlane.serve(**flags)


@pytest.mark.parametrize("flag", ["--private={}/new", "--owned"])
def test_the_flag_alone_needs_an_owner(temporary, flag):
    command = [BIN / "matlane-server", flag.format(temporary)]
    done = subprocess.run(command, input="", capture_output=True, text=True, timeout=60)
    assert done.returncode == 1 and "locked standard input" in done.stderr


def test_the_wheel_comes_before_path_and_that_before_the_checkout(monkeypatch, tmp_path):
    in_wheel = tmp_path / "matlane_server/bin/matlane-server"
    on_path = tmp_path / "matlane-server"
    in_wheel.parent.mkdir(parents=True)
    for program in in_wheel, on_path:
        program.touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "absent"))
    if BIN == ROOT / "build/bin":
        assert find_program() == str(BIN / "matlane-server")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert find_program() == str(on_path)
    shutil.copy(ROOT / "deploy/wheel/matlane_server/__init__.py", tmp_path / "matlane_server")
    monkeypatch.syspath_prepend(tmp_path)
    assert find_program() == str(in_wheel)
    with pytest.raises(matlane.Unavailable, match="cannot run .*Exec format error"):
        matlane.serve()


def test_with_no_program_or_no_server_the_error_says_how_to_get_one(tmp_path):
    shutil.copytree(SOURCE / "matlane", tmp_path / "matlane")
    command = [sys.executable, "-c", "import matlane; matlane.serve()"]
    done = subprocess.run(command, cwd=tmp_path, env={"PATH": ""}, capture_output=True, text=True)
    assert re.search(r"Unavailable: there is no matlane-server.*\./run wheel", done.stderr)
    with pytest.raises(matlane.Unavailable, match=r"matlane\.serve\(\).*\./run wheel"):
        matlane.connect("unix:/absent", timeout=0.1)


def test_under_asyncio():
    async def main():
        async with matlane.aio.serve(threads=1) as ml:
            assert await ml.add(1, 2) == 3
        return pid_of(ml)

    assert not running(asyncio.run(main()))
