"""The environment's variables, and where a token may go. No packet here leaves loopback."""

import copy
import json
import os
import pickle
import socket
import subprocess

import numpy as np
import pytest
import torch
from servers import BIN

import matlane
from matlane._transport import session

SECRET = "0123456789abcdef-right"
FAR = "192.0.2.1:50051"


@pytest.fixture
def settings(monkeypatch):
    """What `connect` settles on. It reaches no network."""
    monkeypatch.setattr(session, "Replicas", lambda _: socket.socket())

    def connect(*address, **options):
        with matlane.connect(*address, **options) as ml:
            return ml._session.settings

    return connect


@pytest.fixture
def variables(monkeypatch):
    return lambda **values: [monkeypatch.setenv(name, str(value)) for name, value in values.items()]


@pytest.fixture
def guarded(serve, tmp_path):
    team = {"name": "a", "tokens": [SECRET]}
    (tmp_path / "tokens.json").write_text(json.dumps({"teams": [team]}))
    return serve("--token-file", tmp_path / "tokens.json").address


def python_client(*address):
    try:
        with matlane.connect(*address, timeout=2) as ml:
            return "ok" if ml.relu([1]) == 1 else "wrong"
    except matlane.Error as error:
        return str(error)


def cli(*address):
    flags = [f"--server={each}" for each in address]
    run = subprocess.run([BIN / "matlane", "info", *flags], capture_output=True, text=True)
    return "ok" if run.returncode == 0 else run.stderr


each_client = pytest.mark.parametrize("client", [python_client, cli])


def test_variables_fill_what_is_unset(settings, variables):
    assert (settings().address, settings().retry_for) == ("127.0.0.1:50051", 10)
    variables(MATLANE_SERVER=FAR, MATLANE_TLS="Yes", MATLANE_TOKEN="t\n", MATLANE_RETRY_FOR="1m30s")
    found = settings()
    assert (found.address, found.token, found.retry_for) == (FAR, "t", 90) and found.tls
    assert settings(retry_for=0).retry_for == 0 and settings(token="own").token == "own"
    alone = settings(use_environment=False)
    assert (alone.address, alone.token, alone.tls) == ("127.0.0.1:50051", "", None)


@each_client
@pytest.mark.parametrize("value", ["ture", "5", "-1s"])
@pytest.mark.parametrize(
    "name", ["MATLANE_TLS", "MATLANE_ALLOW_PLAINTEXT_TOKEN", "MATLANE_RETRY_FOR"]
)
def test_an_invalid_variable_is_refused_by_name(client, address, variables, name, value):
    variables(**{name: value})
    assert name in client(address)


@each_client
@pytest.mark.parametrize("asks", [{"MATLANE_TLS": 1}, {"MATLANE_TLS_SERVER_NAME": "server"}])
def test_tls_from_the_environment_is_never_dropped(client, guarded, variables, asks):
    variables(MATLANE_TOKEN=SECRET)
    assert client(guarded) == "ok"
    variables(**asks)
    assert "cannot reach" in client(guarded)


@each_client
def test_a_token_file_holds_one_token(client, guarded, variables, tmp_path):
    variables(MATLANE_CLIENT_TOKEN_FILE=tmp_path / "token", MATLANE_TOKEN="other")
    assert "No such file" in client(guarded)
    (tmp_path / "token").write_bytes(f"\ufeff{SECRET}\r\n".encode())
    assert client(guarded) == "ok"
    for text in "", "two\ntokens":
        (tmp_path / "token").write_text(text)
        assert "one token" in client(guarded)


@each_client
def test_the_environments_token_is_for_its_server(client, guarded, address, variables):
    variables(MATLANE_SERVER=guarded, MATLANE_TOKEN=SECRET)
    assert client() == client(guarded) == "ok"
    variables(MATLANE_SERVER=address)
    assert "token goes only to MATLANE_SERVER" in client(guarded)


@each_client
def test_proxy_variables_divert_nothing(client, guarded, variables):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        where = f"127.0.0.1:{proxy.getsockname()[1]}"
        variables(**dict.fromkeys(["grpc_proxy", "https_proxy", "http_proxy"], f"http://{where}"))
        variables(no_proxy="", no_grpc_proxy="", MATLANE_TOKEN=SECRET)
        variables(GRPC_ADDRESS_HTTP_PROXY=where)
        variables(GRPC_ADDRESS_HTTP_PROXY_ENABLED_ADDRESSES="127.0.0.0/8")
        assert client(guarded) == "ok"
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()


@pytest.mark.parametrize(
    "local",
    [
        *("127.0.0.1:1", "127.8.9.1:1", "LocalHost:1", "dns:///localhost:1", "[::1]:1"),
        *("0.0.0.0:1", "ipv4:127.0.0.1:1,127.0.0.2:1", "unix:/s"),
    ],
)
def test_a_token_needs_no_tls_on_this_machine(settings, local):
    assert settings(local, token=SECRET).token == SECRET


@pytest.mark.parametrize(
    "far",
    [
        *(FAR, "localhost.example:1", "127.0.0.1.example:1", "[2001:db8::1]:1"),
        *("ipv4:127.0.0.1:1,192.0.2.1:1", "[::ffff:127.0.0.1]:1"),
    ],
)
def test_a_token_leaves_the_machine_only_under_tls_or_by_permission(settings, variables, far):
    assert settings(far).token == ""
    variables(MATLANE_TOKEN=SECRET)
    with pytest.raises(matlane.InvalidArgument, match="plain text"):
        settings(far)
    assert (
        settings(far, tls=True).token == settings(far, allow_plaintext_token=True).token == SECRET
    )
    variables(MATLANE_ALLOW_PLAINTEXT_TOKEN=1)
    assert settings(far).token == SECRET
    variables(MATLANE_SERVER="127.0.0.1:1")
    with pytest.raises(matlane.InvalidArgument, match="plain text"):
        settings(far, token=SECRET)


class Model(torch.nn.Module):
    def __init__(self, ml, weights):
        super().__init__()
        self.ml, self.program = ml, ml.program()
        self.y = self.program.gemm(self.program.input("x"), weights)

    def forward(self, x):
        return self.ml.relu(self.program.run(x=x, outputs=self.y))


def test_a_copy_shares_the_client(ml):
    twin = copy.deepcopy(Model(ml, ml.put([[3.0]])))
    assert twin.ml is ml is copy.copy(ml) and twin([[2]]) == 6
    asynchronous = matlane.aio.Client(ml)
    assert copy.deepcopy(asynchronous) is asynchronous


def test_a_pickle_reconnects_and_holds_no_token(guarded, variables):
    with matlane.connect(guarded, token=SECRET) as ml:
        saved = pickle.dumps(Model(ml, np.array([[3.0]])))
    assert SECRET.encode() not in saved
    model = pickle.loads(pickle.dumps(pickle.loads(saved)))
    with pytest.raises(matlane.Unauthenticated):
        model([[2]])
    variables(MATLANE_TOKEN=SECRET)
    assert model([[2]]) == 6
    assert SECRET.encode() not in pickle.dumps(model)
    model.ml.close()


def test_a_pickle_keeps_tls_but_no_key_and_no_permission(settings, variables):
    def reloaded(**options):
        with matlane.connect(FAR, **options) as ml:
            saved = pickle.dumps(ml)
        assert b"private" not in saved
        os.environ.pop("MATLANE_TLS", None)
        with pickle.loads(saved) as twin:
            twin._session.connect()
            return twin._session.settings

    assert reloaded(tls_cert=b"-----BEGIN", tls_key=b"-----BEGIN private").tls
    variables(MATLANE_TLS=1, MATLANE_TOKEN=SECRET)
    assert reloaded().tls
    with pytest.raises(matlane.InvalidArgument, match="plain text"):
        reloaded(allow_plaintext_token=True)
