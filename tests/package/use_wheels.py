"""What scripts/check-wheels.sh runs where the wheels are installed. Its arguments name checks."""

import importlib.metadata
import io
import re
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np

import matlane

COMMANDS = Path(sys.prefix, "bin")


def commands():
    for name in "matlane", "matlane-server":
        version = subprocess.check_output([COMMANDS / name, "--version"], text=True).strip()
        assert version == matlane.__version__ == importlib.metadata.version(name), version

    started = time.monotonic()
    with matlane.serve(device="cpu") as ml:
        print(f"serve() took {time.monotonic() - started:.2f} s")
        program = Path(f"/proc/{ml._session._server._process.pid}/exe").readlink()
        assert program.is_relative_to(Path(sys.prefix).resolve()), program
        assert ml.gemm([[1, 2]], [[3], [4]]).tolist() == [[11]]
        call = [COMMANDS / "matlane", "--server", ml._session.address, "add", "1234", "4321"]
        assert "5555" in subprocess.check_output(call, text=True)

    # The wheel links the reader of tar files in its own way.
    text = b"%%MatrixMarket matrix array real general\n1 1\n2468\n"
    with tempfile.TemporaryDirectory() as folder:
        with tarfile.open(f"{folder}/m.tar.gz", "w:gz") as tar:
            member = tarfile.TarInfo("m/m.mtx")
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text))
        show = [COMMANDS / "matlane", "show", f"{folder}/m.tar.gz"]
        assert "2468" in subprocess.check_output(show, text=True)

        serve = [COMMANDS / "matlane-server", "--listen", f"unix:{folder}/socket"]
        with subprocess.Popen(
            [*serve, "--metrics-listen", "off"], stderr=subprocess.PIPE
        ) as server:
            assert any(b"listening on" in line for line in server.stderr)
            server.send_signal(signal.SIGTERM)
            assert server.wait() == 0


def licences():
    wheel = importlib.metadata.distribution("matlane-server")
    libraries = [file.name for file in wheel.files if file.parts[0] == "matlane_server.libs"]
    assert libraries and not any(name.startswith(("libcu", "libnv")) for name in libraries)
    packages = dict(line.split() for line in wheel.read_text("licenses/PACKAGES").splitlines())
    assert {"libarchive-dev", "libbz2-1.0", "libhwy1"} <= packages.keys()
    for package in packages:
        assert wheel.read_text(f"licenses/{package}/copyright"), package


def pubmed():
    """Runs the README's example, and compares it with NumPy on a reading of its own of the file."""
    names = {}
    exec(re.search(r"^```python\n(.*?)^```", Path("README.md").read_text(), re.M | re.S)[1], names)
    ml, x = names["ml"], names["x"]

    header, *lower = np.loadtxt("graphs/pubmed.mtx", np.int64, comments="%", usecols=(0, 1))
    lower = np.array(lower) - 1
    rows, columns = edges = np.unique(np.concatenate([lower, lower[:, ::-1]]), axis=0).T
    assert (*header, len(rows)) == (19717, 19717, 108365)
    exact = x.astype(np.float64)
    weights = np.exp((exact[rows] * exact[columns]).sum(axis=1) / np.sqrt(x.shape[1]))
    expected = np.zeros_like(exact)
    np.add.at(expected, rows, weights[:, None] * exact[columns])
    expected /= np.bincount(rows, weights)[:, None]

    sent = ml.sparse_coo_tensor(edges, np.ones(len(rows), np.float32), tuple(header))
    for graph, y in {"preloaded": names["y"], "sent": ml.sparse_attention(x, x, x, sent)}.items():
        np.testing.assert_allclose(y, expected, rtol=1e-5, atol=1e-5)
        print(
            f"attention on PubMed, {graph}, is within {np.abs(y - expected).max():.1e} of NumPy's"
        )


def why_no_gpu():
    with matlane.serve() as ml:
        assert ml.info().backend == "cpu" and ml.add(1, 2) == 3
    try:
        matlane.serve(device="cuda")
    except matlane.Unavailable as error:
        print(error)
        return str(error)
    raise AssertionError("a server started on a card that is not there")


def without_cuda_libraries():
    assert re.search(r"cannot load the CUDA module.*libcu\w+\.so", why_no_gpu())


def with_cuda_libraries():
    assert "driver version is insufficient" in why_no_gpu(), "as NVIDIA's runtime says"


if __name__ == "__main__":
    for check in sys.argv[1:]:
        globals()[check]()
        print(f"passed: {check}")
