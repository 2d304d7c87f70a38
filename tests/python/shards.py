"""Finds the processes of shards' servers, which the tests did not start themselves."""

import contextlib
import os
from pathlib import Path


def server_on(address):
    """The id of the process that listens on that port, in this network namespace."""
    port = f":{int(address.rpartition(':')[2]):04X}"
    rows = [x.split() for f in Path("/proc/net").glob("tcp*") for x in f.read_text().splitlines()]
    (inode,) = [row[9] for row in rows if row[1].endswith(port) and row[3] == "0A"]
    for process in running_servers():
        for descriptor in Path(f"/proc/{process}/fd").glob("*"):
            with contextlib.suppress(OSError):
                if os.readlink(descriptor) == f"socket:[{inode}]":
                    return process
    raise AssertionError(f"no shard's server listens on {address}")


def running_servers():
    """The ids of all the shards' servers in this PID namespace."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if b"--owned" in (folder / "cmdline").read_bytes().split(b"\0"):
                found.append(int(folder.name))
    return found
