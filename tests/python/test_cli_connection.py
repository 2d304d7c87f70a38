"""Where the CLI connects, and where it lets a token go."""

import os
import socket
import subprocess

import pytest
from servers import BIN


def run(*arguments, **variables):
    result = subprocess.run(
        [BIN / "matlane", *arguments],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=60,
    )
    return result.returncode, result.stdout + result.stderr


@pytest.mark.parametrize("command", ["info", "health"])
@pytest.mark.parametrize("variable", ["https_proxy", "http_proxy", "grpc_proxy"])
def test_a_proxy_is_not_used(address, command, variable):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        variables = {variable: url, "no_proxy": "", "no_grpc_proxy": ""}
        assert run(command, "--server", address, **variables)[0] == 0
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()


@pytest.mark.parametrize(
    "flag", ["--server", "--tls-ca", "--tls-cert", "--tls-key", "--tls-server-name", "--token-file"]
)
def test_an_empty_flag_is_refused(address, flag):
    code, output = run("info", flag, "", MATLANE_SERVER=address)
    assert code == 2
    assert f"{flag}: the value is empty" in output


@pytest.mark.parametrize(
    "variable", ["MATLANE_TLS", "MATLANE_RETRY_FOR", "MATLANE_ALLOW_PLAINTEXT_TOKEN"]
)
def test_an_invalid_variable_is_refused(address, variable):
    code, output = run("info", MATLANE_SERVER=address, **{variable: "maybe"})
    assert code == 2
    assert f"{variable} must be" in output


@pytest.mark.parametrize("scheme", ["", "ipv4:", "dns:///"])
def test_a_mistyped_port_is_refused_and_not_taken_for_another(address, scheme):
    host, port = address.rsplit(":", 1)
    assert run("info", "--server", scheme + address)[0] == 0
    for mistyped in (f"{port}x", int(port) + 65536):
        code, output = run("info", "--server", f"{scheme}{host}:{mistyped}")
        assert code == 2
        assert f'the port "{mistyped}"' in output


def test_a_token_goes_in_plain_text_to_another_host_only_if_that_is_meant(address):
    # This reaches the test's server, by a spelling that is not one of the local ones.
    server = "[::ffff:127.0.0.1]:" + address.rsplit(":", 1)[1]
    variables = {"MATLANE_SERVER": server, "MATLANE_TOKEN": "0123456789abcdef"}
    code, output = run("info", **variables)
    assert code == 1
    assert "in plain text" in output
    assert run("info", "--allow-plaintext-token", **variables)[0] == 0
    assert run("info", MATLANE_ALLOW_PLAINTEXT_TOKEN="1", **variables)[0] == 0
    assert run("health", **variables) == (0, "SERVING\n")
