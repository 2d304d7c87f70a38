"""Runs the programs that the tests drive, always on loopback."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from servers import ROOT

DEPLOY = ROOT / "deploy"


def find(program):
    return shutil.which(program) or pytest.skip(f"{program} is not installed")


def run(program, *arguments, stdin=None, succeeds=True):
    """Gives the output, or the error output of a run that must fail."""
    done = subprocess.run(
        [find(program), *arguments], input=stdin, capture_output=True, text=True, timeout=120
    )
    assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
    return done.stdout if succeeds else done.stderr


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


class Daemon(subprocess.Popen):
    def __init__(self, command, env=None):
        self._log = tempfile.NamedTemporaryFile("w")  # noqa: SIM115
        # The caller's own MATLANE_* and ETCD_* settings stay out.
        environment = {"PATH": os.environ["PATH"], **(env or {})}
        super().__init__(command, env=environment, stdout=self._log, stderr=self._log)

    def log(self):
        return Path(self._log.name).read_text()

    def until(self, condition):
        """Waits for a true result, and returns it. A refused connection counts as false."""
        give_up = time.monotonic() + 120
        while self.poll() is None and time.monotonic() < give_up:
            with contextlib.suppress(OSError):
                if result := condition():
                    return result
            time.sleep(0.1)
        pytest.fail(f"{self.args[0]} ended, or the condition never held:\n{self.log()[-4000:]}")

    def __exit__(self, *_):
        self.kill()
        self.wait()
        self._log.close()


def make_certificate(folder, name, host):
    """A self-signed certificate and its key, as PEM bytes."""
    certificate, key = folder / f"{name}.crt", folder / f"{name}.key"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    names = ["-subj", f"/CN={name}", "-addext", f"subjectAltName={host}"]
    run("openssl", *request.split(), *names, "-out", certificate, "-keyout", key)
    return certificate.read_bytes(), key.read_bytes()
