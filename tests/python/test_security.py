"""TLS, tokens and tracing."""

import asyncio
import json
import re
import subprocess

import pytest
from servers import eventually

import matlane


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """Three self-signed certificates for localhost, each as (certificate, key)."""
    folder = tmp_path_factory.mktemp("keys")
    pairs = {n: (folder / f"{n}.pem", folder / f"{n}.key") for n in ("server", "client", "other")}
    for name, (certificate, key) in pairs.items():
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        names = ["-subj", f"/CN={name}", "-addext", "subjectAltName=DNS:localhost"]
        files = ["-out", certificate, "-keyout", key]
        subprocess.run([*command.split(), *names, *files], check=True, capture_output=True)
    return pairs


def test_tls(serve, keys):
    certificate, key = keys["server"]
    by_number = serve("--tls-cert", certificate, "--tls-key", key).address
    by_name = by_number.replace("127.0.0.1", "localhost")
    with matlane.connect(by_name, tls_ca=certificate) as ml:
        assert ml.get(ml.put([1.0])) == 1
    pem = certificate.read_bytes()
    with matlane.connect(by_number, tls_ca=pem, tls_server_name="localhost") as ml:
        assert ml.relu([1]) == 1
    for address, options in [
        (by_name, {}),
        (by_name, {"tls": True}),
        (by_name, {"tls_ca": keys["other"][0]}),
        (by_number, {"tls_ca": certificate}),
    ]:
        with pytest.raises(matlane.Unavailable):
            matlane.connect(address, timeout=0.5, **options)


def test_mutual_tls(serve, keys):
    certificate, key = keys["server"]
    flags = "--tls-cert", certificate, "--tls-key", key, "--tls-client-ca", keys["client"][0]
    address = serve(*flags).address

    def connect(own, timeout):
        trust = {"tls_ca": certificate, "tls_server_name": "localhost"}
        return matlane.connect(address, timeout=timeout, tls_cert=own[0], tls_key=own[1], **trust)

    with connect(keys["client"], 60) as ml:
        assert ml.relu([1]) == 1
    for own in keys["other"], (None, None):
        with pytest.raises(matlane.Unavailable):
            connect(own, 0.5)


def test_credentials_that_cannot_work(address, keys, tmp_path):
    certificate, key = keys["client"]
    for options, message in [
        ({"tls_cert": certificate}, "go together"),
        ({"tls_ca": tmp_path / "absent"}, "cannot read tls_ca.*absent"),
        ({"tls_ca": b"text"}, "not in PEM form"),
        ({"tls_cert": certificate, "tls_key": key.read_text()}, "^tls_key must be a path, or PEM"),
        ({"token": "two\r\nlines"}, "^the token must be printable ASCII, without spaces$"),
    ]:
        with pytest.raises(matlane.InvalidArgument, match=message):
            matlane.connect(address, **options)


def test_tokens(serve, tmp_path, monkeypatch):
    secret = "0123456789abcdef-right"
    team = {"name": "a", "tokens": [secret], "memory_quota": "1GiB", "max_priority": 5}
    (tmp_path / "tokens.json").write_text(json.dumps({"teams": [team]}))
    address = serve("--token-file", tmp_path / "tokens.json").address
    for token in None, "0123456789abcdef-wrong":
        with pytest.raises(matlane.Unauthenticated) as error:
            matlane.connect(address, token=token)
        assert "0123456789abcdef" not in repr(error.value)

    async def on_a_stream():
        async with matlane.aio.connect(address, token=secret) as ml:
            return await ml.relu([1])

    assert asyncio.run(on_a_stream()) == 1
    monkeypatch.setenv("MATLANE_TOKEN", secret + "\n")
    with matlane.connect(address) as ml:
        assert ml.get(ml.put([1.0])) == 1
        assert secret not in repr(ml)


def test_a_call_is_found_in_the_log_by_its_trace_and_its_id(serve):
    server = serve("--log-level", "debug")
    trace = "0af7651916cd43dd8448eb211c80319c"
    with matlane.connect(server.address) as ml:
        ml.relu([1], traceparent=f"00-{trace}-b7ad6b7169203331-01")
    line = eventually(lambda: re.search(f".*{trace}.*", server.log()))[0]
    assert matlane.last_stats().request_id in line
