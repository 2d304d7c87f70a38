"""The server's sockets: their addresses, the bound on connections, and the standard services."""

import contextlib
import os
import queue
import re
import resource
import shutil
import socket
import subprocess
import time

import grpc
import pytest
from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    empty_pb2,
    message_factory,
    unknown_fields,
)
from probes import SERVING, get_info, health, metric, run_server, watched
from servers import eventually

OK = grpc.StatusCode.OK
# The preface and an empty SETTINGS frame.
HTTP2_HELLO = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
HTTP2_PING = bytes([0, 0, 8, 6, 0, 0, 0, 0, 0]) + b"pingping"


def new_channel(address):
    """With a connection of its own."""
    return grpc.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)])


def serves(address):
    with new_channel(address) as channel:
        return get_info(channel) == OK


def host_and_port(address):
    host, port = address.rsplit(":", 1)
    return host, int(port)


@contextlib.contextmanager
def connections(address, count, first_bytes=b""):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            connection = stack.enter_context(socket.create_connection(address, timeout=30))
            with contextlib.suppress(ConnectionError):
                connection.sendall(first_bytes)
        yield


@contextlib.contextmanager
def open_execute_stream(channel):
    requests = queue.Queue()
    call = channel.stream_stream("/matlane.v1.TensorService/Execute")(iter(requests.get, None))
    # Calls on one connection arrive in order.
    assert get_info(channel) == OK and get_info(channel) == OK
    yield call
    requests.put(None)
    assert call.code() == OK


def dropped(server, port, reason):
    return metric(server, f'matlane_connections_dropped_total{{port="{port}",reason="{reason}"}}')


def open_connections(server):
    return metric(server, 'matlane_connections{port="calls"}')


@pytest.mark.parametrize(("first_bytes", "reason"), [(b"", "silent"), (HTTP2_HELLO, "idle")])
def test_more_connections_than_descriptors(serve, first_bytes, reason):
    server = watched(serve, launcher=["prlimit", "--nofile=1024"])
    assert metric(server, 'matlane_connections_limit{port="calls"}') == 768
    with new_channel(server.address) as channel, open_execute_stream(channel):
        with connections(host_and_port(server.address), 1044, first_bytes):
            eventually(lambda: open_connections(server) > 700)
            eventually(lambda: serves(server.address))
            assert open_connections(server) <= 768
            assert dropped(server, "calls", reason) > 0
            eventually(lambda: re.search("connections dropped.* limit is 768", server.log()))
        eventually(lambda: open_connections(server) == 1)
        assert serves(server.address) and health(channel) == SERVING


def test_connections_with_calls_keep_their_places(serve):
    server = watched(serve, "--max-connections=2")
    with new_channel(server.address) as a, new_channel(server.address) as b:
        with open_execute_stream(a), open_execute_stream(b):
            assert not serves(server.address)
            assert dropped(server, "calls", "full") >= 1
        eventually(lambda: serves(server.address))
        assert dropped(server, "calls", "idle") >= 1


def test_a_health_watch_holds_no_place(serve):
    server = serve("--max-connections=1")
    with new_channel(server.address) as channel:
        watch = channel.unary_stream("/grpc.health.v1.Health/Watch")(b"")
        assert next(watch) == SERVING
        assert serves(server.address)


@pytest.mark.parametrize("first_bytes", [b"", b"G", HTTP2_HELLO])
def test_probes_and_scrapes_pass_a_crowd(serve, first_bytes):
    server = watched(serve, "--health-listen=127.0.0.1:0")
    probe = re.search(r"health checks on (\S+)", server.log())[1]
    with (
        connections(host_and_port(probe), 200, first_bytes),
        connections(server.metrics, 200, first_bytes),
        new_channel(probe) as channel,
    ):
        assert health(channel) == SERVING
        for port in ("health", "metrics"):
            assert metric(server, f'matlane_connections{{port="{port}"}}') <= 64


def test_out_of_descriptors_it_is_not_serving_and_then_recovers(serve):
    server = serve("--health-listen=127.0.0.1:0")
    pid = server.process.pid
    with (
        new_channel(re.search(r"health checks on (\S+)", server.log())[1]) as probe,
        socket.create_connection(host_and_port(server.address), timeout=60) as silent,
    ):
        assert health(probe) == SERVING and serves(server.address)
        usual = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, usual))
        with connections(host_and_port(server.address), 1):
            eventually(lambda: health(probe) != SERVING)
        assert "cannot accept a connection: Too many open files" in server.log()
        assert silent.recv(1) == b""
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (usual, usual))
        eventually(lambda: health(probe) == SERVING)
    assert serves(server.address)


def test_pings_are_answered_without_a_call(address):
    with socket.create_connection(host_and_port(address), timeout=30) as connection:
        connection.sendall(HTTP2_HELLO)
        for _ in range(10):
            connection.sendall(HTTP2_PING)
            received = b""
            while b"pingping" not in received:
                received += (more := connection.recv(4096))
                assert more and b"too_many_pings" not in received
            time.sleep(0.01)


@pytest.mark.parametrize("flag", ["--listen", "--health-listen", "--metrics-listen"])
def test_a_live_unix_socket_is_left_alone(serve, tmp_path, flag):
    first = serve(listen=f"unix:{tmp_path}/s")
    for spelling in (first.address, f"unix://{tmp_path}/s"):
        second = run_server(flag, spelling)
        assert second.returncode == 1 and "Address already in use" in second.stderr
    assert serves(first.address)


def test_a_dead_servers_socket_is_replaced_and_only_ones_own_is_removed(serve, tmp_path):
    path = tmp_path / "s"
    serve(listen=f"unix:{path}").kill()
    assert path.is_socket()
    second = serve(listen=f"unix:{path}")
    assert serves(second.address)
    path.unlink()
    third = serve(listen=f"unix:{path}")
    second.stop()
    assert serves(third.address)
    third.stop()
    assert not path.exists()


def test_an_address_that_cannot_be_had_gives_the_cause(tmp_path):
    (tmp_path / "file").write_text("kept")
    for address, cause in {
        f"unix:{tmp_path}/file": "not a socket",
        f"unix:{tmp_path}/absent/s": "No such file or directory",
        f"unix:{tmp_path}/{'s' * 200}": "1 to 107 bytes",
        "127.0.0.1": "expected HOST:PORT",
        "127.0.0.1:65536": "expected HOST:PORT",
        "::1:9464": "[IPV6]:PORT",
    }.items():
        for flag in ("--listen", "--metrics-listen"):
            done = run_server(flag, address)
            assert done.returncode == 1 and cause in done.stderr, done.stderr
    assert (tmp_path / "file").read_text() == "kept"


@pytest.mark.parametrize("host", ["[::1]", "localhost"])
def test_ipv6_and_names(serve, host):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("there is no IPv6 loopback")
    server = watched(serve, host=host, listen=f"{host}:0")
    assert serves(server.address)
    assert metric(server, "matlane_healthy") == 1


def fields(message, number):
    parsed = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
    return [field.data for field in parsed if field.field_number == number]


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_reflection_describes_every_service_that_it_lists(address, version):
    def ask(number, text, answer):
        """Sets one field of the request, and gives the lists in one of the response."""
        request = bytes([number << 3 | 2, len(text)]) + text
        path = f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"
        with new_channel(address) as channel:
            [response] = channel.stream_stream(path)(iter([request]), timeout=30)
        [found] = fields(response, answer)
        return fields(found, 1)

    names = {fields(service, 1)[0].decode() for service in ask(7, b"", answer=6)}
    assert names == {
        "grpc.health.v1.Health",
        "grpc.reflection.v1.ServerReflection",
        "grpc.reflection.v1alpha.ServerReflection",
        "inference.GRPCInferenceService",
        "matlane.v1.TensorService",
    }
    for name in names:
        pool = descriptor_pool.DescriptorPool()
        files = map(descriptor_pb2.FileDescriptorProto.FromString, ask(4, name.encode(), answer=4))
        message_factory.GetMessages(list(files), pool)
        assert pool.FindServiceByName(name).methods
    assert ask(4, b"grpc.health.v1.Health.Check", answer=4)
    assert ask(3, b"matlane/v1/tensor.proto", answer=4)
    assert ask(4, b"no.such.Thing", answer=7) == [grpc.StatusCode.NOT_FOUND.value[0]]


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not installed")
def test_grpcurl_checks_health(address):
    def grpcurl(*arguments):
        command = ["grpcurl", "-plaintext", address, *arguments]
        return subprocess.check_output(command, text=True, env={"PATH": os.environ["PATH"]})

    assert '"SERVING"' in grpcurl("grpc.health.v1.Health/Check")
    assert "rpc Gemm" in grpcurl("describe")
