"""A matlane-server process that belongs to this one. server/private_mode.h is its other half."""

import contextlib
import importlib.util
import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import IO, Any, cast

from ._errors import HOW_TO_GET_THE_SERVER, InvalidArgument, Unavailable
from ._spelling import suggestion

_PROGRAM = "matlane-server"
_BAD_FLAGS_EXIT_CODE = 2
_EXIT_SECONDS = 5.0
# A socket's path has at most 107 bytes, and gRPC reads it as a URI.
_FIT_FOR_A_SOCKET = re.compile(r"/(?!/)[A-Za-z0-9_./-]{1,70}")


def find_program() -> str:
    """The matlane-server wheel's program, or PATH's, or that of the checkout this file is in."""
    folders = os.get_exec_path()
    if (wheel := importlib.util.find_spec("matlane_server")) and wheel.origin:
        folders.insert(0, str(Path(wheel.origin).with_name("bin")))
    if (package := Path(__file__).resolve().parent).match("client/python/matlane"):
        folders.append(str(package.parents[2] / "build/bin"))
    if (program := shutil.which(_PROGRAM, path=os.pathsep.join(folders))) is None:
        raise Unavailable(f"there is no {_PROGRAM} program to start. {HOW_TO_GET_THE_SERVER}")
    return program


def _name_a_folder() -> Path:
    """The server makes it, so that it never exists without a process to remove it."""
    parent = tempfile.gettempdir()
    if not _FIT_FOR_A_SOCKET.fullmatch(parent):
        parent = "/tmp"
    return Path(parent, f"matlane-{secrets.token_hex(8)}")


def _arguments(flags: Mapping[str, object]) -> list[str]:
    return [
        f"--{name.replace('_', '-')}="
        + (os.fsdecode(value) if isinstance(value, bytes | os.PathLike) else str(value))
        for name, value in flags.items()
        if value is not None
    ]


def _check_names(program: str, flags: Mapping[str, object]) -> None:
    usage = subprocess.run([program, "--help"], capture_output=True, errors="replace").stdout
    known = [name.replace("-", "_") for name in re.findall(r"^ +--([a-z-]+) [A-Z]", usage, re.M)]
    for name, value in flags.items():
        if known and value is not None and name.replace("-", "_") not in known:
            raise InvalidArgument(f"the server has no flag {name!r}{suggestion(name, known)}")


def _describe_exit(code: int) -> str:
    return f"exit code {code}" if code >= 0 else f"signal {-code} ({signal.strsignal(-code)})"


def _print(text: str) -> None:
    # sys.stderr may be None, closed or broken.
    with contextlib.suppress(AttributeError, OSError, ValueError):
        sys.stderr.write(text)


class PrivateServer:
    """Runs until `close()`, or until this object or this process is gone."""

    def __init__(
        self, flags: Mapping[str, object], private: bool = True, descriptors: Collection[int] = ()
    ) -> None:
        """Returns once the server is ready, or raises its reason for not starting.

        One that is not `private` listens where `flags` say. It inherits the `descriptors`.
        """
        program = find_program()
        self._folder = _name_a_folder() if private else None
        self._owner = os.getpid()
        self._relay: threading.Thread | None = None
        self._lock = contextlib.ExitStack()
        finalizer: Any = weakref.finalize(self, self._lock.close)
        # Other exit handlers may still make calls.
        finalizer.atexit = False
        mode = f"--private={self._folder}" if private else "--owned"
        arguments = [mode, *_arguments({"log_level": "warning", **flags})]
        try:
            self._process = subprocess.Popen(
                [program, *arguments],
                stdin=self._take_lock(),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=descriptors,
                env={k: v for k, v in os.environ.items() if not k.startswith("MATLANE_")},
                # Out of reach of the terminal's Ctrl-C.
                start_new_session=True,
                errors="replace",
            )
        except OSError as error:
            self._lock.close()
            raise Unavailable(f"cannot run {program}: {error}") from None
        try:
            self.address = self._await_ready(program, flags) or f"unix:{self._folder}/socket"
        except BaseException:
            self.close()
            raise
        self._relay = threading.Thread(
            target=_relay_log, args=(self._process, self._folder), name="matlane-log", daemon=True
        )
        self._relay.start()

    def close(self) -> None:
        """Returns once the process and its folder are gone. In a forked child it ends nothing."""
        self._lock.close()
        if os.getpid() != self._owner:
            return
        try:
            self._process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        if self._relay is None:
            _log_of(self._process).close()
        else:
            self._relay.join(_EXIT_SECONDS)
        _remove(self._folder)

    def _take_lock(self) -> int:
        """Locks a pipe, which needs no file system that has locks, and returns its reading end."""
        # Windows, where the rest of the package works, has no fcntl.
        import fcntl

        # Both ends stay open, as closing either would release the lock.
        reading, writing = os.pipe()
        self._lock.callback(os.close, reading)
        self._lock.callback(os.close, writing)
        fcntl.lockf(writing, fcntl.LOCK_EX)
        return reading

    def _await_ready(self, program: str, flags: Mapping[str, object]) -> str | None:
        """Gives the address, if the server tells it."""
        lines: list[str] = []
        for line in _log_of(self._process):
            if ready := re.fullmatch(r"ready(?: (\S+))?\n", line):
                _print("".join(lines))
                return ready[1]
            lines.append(line)
        if (code := self._process.wait()) == _BAD_FLAGS_EXIT_CODE:
            _check_names(program, flags)
        error = InvalidArgument if code == _BAD_FLAGS_EXIT_CODE else Unavailable
        reason = "".join(lines).strip() or "it gave no reason"
        raise error(f"{program} did not start, and ended with {_describe_exit(code)}: {reason}")


def _log_of(process: "subprocess.Popen[str]") -> IO[str]:
    return cast(IO[str], process.stdout)


def _relay_log(process: "subprocess.Popen[str]", folder: Path | None) -> None:
    """Copies the log to sys.stderr, and clears up after the process."""
    with _log_of(process) as log:
        for line in log:
            _print(line)
    code = process.wait()
    _remove(folder)
    # Ray kills an actor's children whenever it ends the actor.
    if code != 0 and (folder or code != -signal.SIGKILL):
        _print(f"The private {_PROGRAM} ended with {_describe_exit(code)}\n")


def _remove(folder: Path | None) -> None:
    """Only a server that was killed leaves its folder."""
    if folder is not None:
        shutil.rmtree(folder, ignore_errors=True)
