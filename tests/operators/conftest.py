"""These tests hold the operators to NumPy, SciPy and PyTorch, on every backend."""

import numpy as np
import pytest
import torch
from servers import NO_LANES, PTX_SERVER, Server

import matlane

torch.set_num_threads(1)


@pytest.fixture(scope="session", params=["reference", "cpu", "cuda"])
def backend_server(request):
    if request.param == "cuda" and not PTX_SERVER.exists():
        pytest.skip("built without the CUDA toolkit")
    # One backend has no lanes, so that every operator is also called over gRPC.
    flags = {"reference": NO_LANES, "cpu": (), "cuda": ("--cuda-streams", "1")}
    server = Server(*flags[request.param], device=request.param)
    yield server
    server.kill()


def _connect(address):
    return matlane.connect(address, timeout=60, use_environment=False)


@pytest.fixture
def ml(backend_server):
    """A client of each backend in turn. The GPU executes PTX on the CPU, so keep tensors small."""
    with _connect(backend_server.address) as client:
        yield client


@pytest.fixture
def cpu(address):
    """A client of the CPU backend alone."""
    with _connect(address) as client:
        yield client


@pytest.fixture
def random():
    torch.manual_seed(0)
    return np.random.default_rng(0)
