"""The server's flags, token file and TLS files: what it does when they are empty or go bad."""

import json
import os
import re
import shutil
import subprocess
import threading
import time

import grpc
import pytest
from probes import SERVING, get_info, health, metric, run_server, watched
from servers import BIN, eventually

TOKEN = "t" * 16
OTHER = "o" * 16


def flags_with_values():
    text = subprocess.check_output([BIN / "matlane-server", "--help"], text=True)
    return set(re.findall(r"^ +(--[a-z-]+) [A-Z]{2,}", text, re.MULTILINE))


def test_no_flag_or_variable_may_be_empty():
    flags = flags_with_values()
    assert {"--token-file", "--tls-client-ca", "--tls-cert", "--tls-key", "--listen"} <= flags
    for flag in flags:
        variable = "MATLANE_" + flag[2:].upper().replace("-", "_")
        for done, named in [
            (run_server(flag, ""), flag),
            (run_server(flag + "=", "--max-batch=1"), flag),
            (run_server(**{variable: ""}), variable),
        ]:
            assert done.returncode == 2, (named, done.stderr)
            assert named in done.stderr and "empty" in done.stderr


@pytest.mark.parametrize(
    "setting",
    ["THREADS=0", "MEMORY_LIMIT=1", "LEASE=60", "LOG_LEVEL=loud", "MAX_CONNECTIONS=-1"],
)
def test_an_invalid_variable_is_named(setting):
    name, value = f"MATLANE_{setting}".split("=")
    done = run_server(**{name: value})
    assert done.returncode == 2 and name in done.stderr


def test_a_variable_sets_a_guard_and_a_flag_overrides_it(serve, monkeypatch, tmp_path):
    monkeypatch.setenv("MATLANE_TOKEN_FILE", str(write_tokens(tmp_path / "a.json", TOKEN)))
    assert accepted(serve()) == {TOKEN}
    assert accepted(serve("--token-file", write_tokens(tmp_path / "b.json", OTHER))) == {OTHER}


def write_tokens(path, *tokens):
    path.write_text(json.dumps({"teams": [{"name": "a", "tokens": tokens}]}))
    return path


def accepted(server):
    with grpc.insecure_channel(server.address) as channel:
        codes = {token: get_info(channel, token) for token in (TOKEN, OTHER, None)}
    assert set(codes.values()) <= {grpc.StatusCode.OK, grpc.StatusCode.UNAUTHENTICATED}
    return {token for token, code in codes.items() if code == grpc.StatusCode.OK}


def failing(server, source):
    return metric(server, f'matlane_reload_failing{{source="{source}"}}')


SPOILERS = {
    "emptied": lambda path: path.write_text(""),
    "deleted": os.unlink,
    "cut short": lambda path: path.write_text(path.read_text()[:-40]),
    "a folder": lambda path: (path.unlink(), path.mkdir()),
    "a pipe": lambda path: (path.unlink(), os.mkfifo(path)),
}


def remove(path):
    path.rmdir() if path.is_dir() else path.unlink(missing_ok=True)


def test_an_unusable_token_file_stops_every_token_until_it_is_mended(serve, tmp_path):
    # Together, so that the grace is waited out once.
    paths = [write_tokens(tmp_path / f"{name}.json", TOKEN) for name in SPOILERS]
    servers = [watched(serve, "--token-file", path) for path in paths]
    for server, path, spoil in zip(servers, paths, SPOILERS.values(), strict=True):
        assert accepted(server) == {TOKEN} and failing(server, "tokens") == 0
        spoil(path)
    for server, path in zip(servers, paths, strict=True):
        eventually(lambda server=server: accepted(server) == set(), seconds=30)
        assert failing(server, "tokens") == 1
        assert metric(server, "matlane_reload_failures_total") >= 1
        assert f"cannot reload: --token-file: {path}" in server.log()
        remove(path)
        write_tokens(path, TOKEN)
    for server in servers:
        eventually(lambda server=server: failing(server, "tokens") == 0)
        assert accepted(server) == {TOKEN}


def test_tokens_from_a_pipe_stay(serve, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=write_tokens, args=(tmp_path / "pipe", TOKEN), daemon=True).start()
    server = watched(serve, "--token-file", tmp_path / "pipe")
    # A server that reads a file shows when the grace has passed.
    clock = serve("--token-file", write_tokens(tmp_path / "file", TOKEN))
    (tmp_path / "file").unlink()
    eventually(lambda: not accepted(clock))
    assert accepted(server) == {TOKEN} and failing(server, "tokens") == 0


def test_the_gauge_stays_raised_while_a_preloaded_file_is_bad(serve, tmp_path):
    server = watched(serve, "--preload", tmp_path)
    (tmp_path / "w.npy").write_text("no array")
    eventually(lambda: failing(server, "preload") == 1)
    for _ in range(6):
        time.sleep(0.25)
        assert failing(server, "preload") == 1
    assert metric(server, "matlane_reload_failures_total") == 1
    (tmp_path / "w.npy").unlink()
    eventually(lambda: failing(server, "preload") == 0)


def openssl(folder, command):
    subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)


def issue(folder, name, issuer=None, dates=(-3600, 3600)):
    """Writes NAME.key and NAME.crt, which may itself issue. `dates` are seconds from now."""
    (folder / "index").write_text("")
    (folder / "ca.conf").write_text(
        "[ca]\ndefault_ca=a\n[a]\ndatabase=index\nnew_certs_dir=.\nrand_serial=yes\n"
        "default_md=sha256\npolicy=p\nx509_extensions=x\n[p]\nCN=supplied\n"
        "[x]\nbasicConstraints=CA:true\nsubjectAltName=IP:127.0.0.1\n"
    )
    key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    openssl(folder, f"req -new {key} -subj /CN={name} -keyout {name}.key -out request")
    start, end = (time.strftime("%Y%m%d%H%M%SZ", time.gmtime(time.time() + d)) for d in dates)
    signer = f"-cert {issuer}.crt -keyfile {issuer}.key" if issuer else ""
    openssl(
        folder,
        f"ca -batch -notext -config ca.conf -in request -out {name}.crt -startdate {start} "
        f"-enddate {end} {signer or f'-selfsign -keyfile {name}.key'}",
    )


def install(folder, name):
    for part in ("crt", "key"):
        remove(folder / f"live.{part}")
        shutil.copy(folder / f"{name}.{part}", folder / f"live.{part}")


def tls_flags(folder):
    return "--tls-cert", folder / "live.crt", "--tls-key", folder / "live.key"


def handshakes(server, folder, trusted, client=None):
    """Whether a new connection works."""
    names = [f"{trusted}.crt", *([f"{client}.key", f"{client}.crt"] if client else [])]
    credentials = grpc.ssl_channel_credentials(*((folder / name).read_bytes() for name in names))
    options = [("grpc.use_local_subchannel_pool", 1)]
    with grpc.secure_channel(server.address, credentials, options) as channel:
        return get_info(channel) == grpc.StatusCode.OK


def test_the_last_good_tls_files_stay(serve, tmp_path):
    for name in ("first", "second", "client", "stranger"):
        issue(tmp_path, name)
    issue(tmp_path, "expired", dates=(-7200, -3600))
    issue(tmp_path, "early", dates=(3600, 7200))
    faults = [
        *((part, SPOILERS["emptied"]) for part in ("live.crt", "live.key", "ca.crt")),
        *((part, SPOILERS["cut short"]) for part in ("live.crt", "ca.crt")),
        ("live.key", SPOILERS["deleted"]),
        ("live.crt", SPOILERS["a pipe"]),
        ("live.key", lambda path: shutil.copy(tmp_path / "second.key", path)),
        ("live.crt", lambda path: shutil.copy(tmp_path / "second.crt", path)),
        ("live.crt", lambda path: install(path.parent, "expired")),
        ("live.crt", lambda path: install(path.parent, "early")),
    ]
    cases = []
    for number, (part, spoil) in enumerate(faults):
        folder = tmp_path / str(number)
        shutil.copytree(tmp_path, folder, ignore=shutil.ignore_patterns("[0-9]*"))
        install(folder, "first")
        shutil.copy(folder / "client.crt", folder / "ca.crt")
        server = watched(serve, *tls_flags(folder), "--tls-client-ca", folder / "ca.crt")
        spoil(folder / part)
        cases.append((server, folder))
    for server, _ in cases:
        eventually(lambda server=server: failing(server, "tls") == 1)
    # gRPC looks at its files every second.
    time.sleep(1.5)
    for server, folder in cases:
        assert handshakes(server, folder, "first", "client"), server.log()
        assert not handshakes(server, folder, "first", "stranger")
        assert not handshakes(server, folder, "first")
        assert failing(server, "tls") == 1 and "cannot reload: --tls-" in server.log()
        assert metric(server, "matlane_reload_failures_total") >= 1
        install(folder, "second")
        shutil.copy(folder / "stranger.crt", folder / "ca.crt")
    for server, folder in cases:
        eventually(lambda s=server, f=folder: handshakes(s, f, "second", "stranger"))
        assert not handshakes(server, folder, "second", "client")
        eventually(lambda server=server: failing(server, "tls") == 0)


def test_a_chain_and_its_key_may_be_one_file_saved_on_windows(serve, tmp_path):
    issue(tmp_path, "root")
    issue(tmp_path, "middle", issuer="root")
    issue(tmp_path, "leaf", issuer="middle")
    text = "".join((tmp_path / name).read_text() for name in ("leaf.crt", "middle.crt", "leaf.key"))
    pem = tmp_path / "all.pem"
    pem.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert handshakes(serve("--tls-cert", pem, "--tls-key", pem), tmp_path, "root")


def test_an_expired_certificate_stops_the_start(tmp_path):
    issue(tmp_path, "live", dates=(-7200, -3600))
    done = run_server("--device=reference", *tls_flags(tmp_path))
    assert done.returncode == 1 and "live.crt expired at " in done.stderr


def test_a_server_is_not_serving_while_its_certificate_has_expired(serve, tmp_path):
    issue(tmp_path, "long")
    install(tmp_path, "long")
    probe = f"unix:{tmp_path}/health"
    server = watched(serve, *tls_flags(tmp_path), "--health-listen", probe)

    def brief_one_is_in_use():
        """Tries again if the machine was too slow for its two seconds."""
        issue(tmp_path, "brief", dates=(-3600, 2))
        install(tmp_path, "brief")
        eventually(lambda: "expired at" in server.log() and failing(server, "tls"))
        time.sleep(0.5)
        return metric(server, "matlane_healthy") == 0

    with grpc.insecure_channel(probe) as channel:
        assert health(channel) == SERVING
        eventually(brief_one_is_in_use)
        eventually(lambda: health(channel) != SERVING)
        install(tmp_path, "long")
        eventually(lambda: health(channel) == SERVING)
    eventually(lambda: handshakes(server, tmp_path, "long"))
