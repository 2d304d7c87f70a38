"""Matlane's programs, which are in bin/, and the commands that run them."""

import os
import signal
import sys


def run_server() -> None:
    _become("matlane-server")


def run_cli() -> None:
    _become("matlane")


def _become(name: str) -> None:
    # Python ignores these, and a program would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    os.execv(os.path.join(os.path.dirname(__file__), "bin", name), [name, *sys.argv[1:]])
