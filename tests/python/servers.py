"""Real servers on loopback, and where the tests find things."""

import multiprocessing
import os
import re
import signal
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("MATLANE_BIN_DIR", ROOT / "build/bin"))
PTX_SERVER = BIN.parent / "tests/bin/cuda_ptx_server"
DATA = Path(os.environ.get("MATLANE_DATA_DIR", ROOT.parent / "shared/data"))
# For tests of what travels over gRPC.
NO_LANES = ("--max-lanes", "0")


def eventually(condition, seconds=60):
    """Waits for a true result, and returns it."""
    give_up = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < give_up, "the condition never held"
        time.sleep(0.02)
    return result


def run_in_fork(function):
    """Fails unless it returns in a forked child."""
    process = multiprocessing.get_context("fork").Process(target=function, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0


class Server:
    def __init__(self, *flags, listen="127.0.0.1:0", metrics="off", launcher=(), device="cpu"):
        """The device "cuda" is the test server that executes nvcc's PTX."""
        self._program = PTX_SERVER if device == "cuda" else BIN / "matlane-server"
        self._device = device
        self.flags = flags
        self.address = listen
        self._metrics = metrics
        self._launcher = launcher
        self.start()

    def start(self):
        """Starts it, at the same address if it has run before."""
        self._log = tempfile.NamedTemporaryFile("r")  # noqa: SIM115
        fixed = ["--listen", self.address, "--metrics-listen", self._metrics]
        fixed += ["--device", self._device]
        with open(self._log.name, "a") as log:
            self.process = subprocess.Popen(
                [*self._launcher, self._program, *fixed, *self.flags], stderr=log
            )

        def listening():
            assert self.process.poll() is None, self.log()
            return re.search(r'listening on ([^\s",]+)[\s",]', self.log())

        self.address = eventually(listening)[1]

    def log(self):
        return Path(self._log.name).read_text()

    def suspend(self):
        """Waits for it, since a spinning thread may answer one more call after the signal."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WNOWAIT)

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def kill(self):
        self.process.kill()
        self.process.wait()
