"""The examples, and the code in the manual."""

import os
import re
import runpy
import subprocess
import sys

import numpy as np
import pytest
import scipy.io
import scipy.sparse
import torch
from manual import run_page
from servers import DATA, ROOT
from tensors import masked_softmax

cora = runpy.run_path(ROOT / "examples/cora_agnn.py")


def run_example(name, address, *arguments):
    command = [sys.executable, ROOT / "examples" / name, "--server", address, *arguments]
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "client/python")}
    return subprocess.check_output(command, env=environment, text=True)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("encoder_layer.py", "--tokens 48 --width 32 --reach 5"),
        ("packed_attention.py", "--lengths 3 17 1 --heads 2 --head-size 8"),
        ("int8_linear.py", "--tokens 16 --width 64"),
    ],
)
def test_examples_that_check_themselves(address, name, arguments):
    assert "within" in run_example(name, address, *arguments.split())


@pytest.mark.parametrize(
    ("page", "blocks"),
    [
        ("attention.md", 1),
        ("dense-operators.md", 1),
        ("matched-apis.md", 5),
        ("programs.md", 1),
        ("pyg.md", 2),
        ("python.md", 5),
        ("pytorch.md", 4),
        ("resident.md", 2),
        ("sparse-operators.md", 1),
    ],
)
def test_the_manual(address, monkeypatch, page, blocks):
    monkeypatch.setenv("MATLANE_SERVER", address)
    assert run_page(page, without="paddle") >= blocks


@pytest.fixture
def made_up_papers(tmp_path, random):
    """Files like Cora's, in which words and citations follow the class."""
    labels = random.integers(0, 3, 700)
    cites = random.random((700, 700)) < np.where(labels[:, None] == labels, 0.008, 0.001)
    words = random.random((700, 60)) < np.where(labels[:, None] == np.arange(60) % 3, 0.2, 0.03)
    graph = cites | cites.T | np.eye(700, dtype=bool)
    for name, matrix in ("cora", graph), ("cora_features", words):
        scipy.io.mmwrite(tmp_path / f"{name}.mtx", scipy.sparse.coo_array(matrix.astype(int)))
    np.save(tmp_path / "cora_labels.npy", labels)
    return tmp_path


def test_agnn_learns(address, made_up_papers):
    output = run_example("cora_agnn.py", address, made_up_papers, "--epochs", "40")
    assert float(re.search(r"test accuracy ([\d.]+)%", output)[1]) > 80


class DensePyTorch:
    """Stands in for the client's three operators in the AGNN."""

    def __init__(self, graph):
        self.stored = torch.from_numpy(graph.to_dense() != 0)

    def sparse_matmul(self, a, b, c=0):
        return a.to_dense() @ b + c

    def masked_matmul(self, x, y, mask):
        return x @ y

    def softmax(self, x):
        return masked_softmax(x, self.stored)


def assert_trains_like_pytorch(ml, folder, epochs):
    """Returns the test accuracy."""
    torch.manual_seed(0)
    local = cora["Agnn"](ml, folder)
    local.ml = DensePyTorch(ml.get(local.graph))
    expected, _ = cora["train"](local, 5)

    torch.manual_seed(0)
    model = cora["Agnn"](ml, folder)
    start = [parameter.detach().clone() for parameter in model.parameters()]
    losses, accuracy = cora["train"](model, epochs)
    np.testing.assert_allclose(losses[:5], expected, rtol=1e-5)
    print(f"first losses within {np.abs(np.subtract(losses[:5], expected)).max():.1e}")
    for before, parameter in zip(start, model.parameters(), strict=True):
        # Weight decay alone would move it too.
        assert parameter.grad.any() and not torch.equal(before, parameter)
    assert model.temperatures.grad.all()
    return accuracy


def test_agnn_trains_like_pytorch(ml, made_up_papers):
    assert_trains_like_pytorch(ml, made_up_papers, 5)


@pytest.mark.skipif(not DATA.is_dir(), reason=f"{DATA} is absent")
def test_agnn_on_cora(ml):
    assert assert_trains_like_pytorch(ml, DATA, 200) >= 0.81
