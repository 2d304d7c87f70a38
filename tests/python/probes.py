"""Ways to look at a server from outside, with no Matlane client."""

import http.client
import re
import subprocess

from servers import BIN

# grpc.health.v1.HealthCheckResponse, encoded.
SERVING = b"\x08\x01"


def run_server(*flags, **variables):
    """For a start that must fail."""
    loopback = {"MATLANE_LISTEN": "127.0.0.1:0", "MATLANE_METRICS_LISTEN": "off"}
    return subprocess.run(
        [BIN / "matlane-server", *flags],
        env={**loopback, "MATLANE_DEVICE": "cpu", **variables},
        capture_output=True,
        text=True,
        timeout=60,
    )


def watched(serve, *flags, host="127.0.0.1", **options):
    """Starts a server that has metrics."""
    server = serve(*flags, metrics=f"{host}:0", **options)
    server.metrics = (host.strip("[]"), int(re.search(r"metrics on port (\d+)", server.log())[1]))
    return server


def metrics_text(server):
    connection = http.client.HTTPConnection(*server.metrics, timeout=30)
    connection.request("GET", "/metrics")
    text = connection.getresponse().read().decode()
    connection.close()
    return text


def metric(server, sample):
    return float(re.search(f"^{re.escape(sample)} (.*)$", metrics_text(server), re.MULTILINE)[1])


def health(channel):
    return channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=30)


def get_info(channel, token=None):
    """The call's status code."""
    metadata = [("authorization", f"Bearer {token}")] if token else []
    call = channel.unary_unary("/matlane.v1.TensorService/GetInfo")
    return call.future(b"", metadata=metadata, timeout=30).code()
