"""Real models, exported and then called by Triton's tools while their files are replaced."""

import copy
from functools import partial

import numpy as np
import perf_analyzer
import pytest
import scipy.io
import torch
import transformers
import tritonclient.grpc as triton
from inference_calls import call_through_replacements
from servers import DATA, Server, eventually
from torch.nn import functional
from torch_geometric.nn import GATConv

import matlane
import matlane.pyg

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = ["A cat sleeps.", "Interest rates rose for the third time this year.", "Yes"]


@pytest.fixture
def server(tmp_path):
    torch.manual_seed(0)
    server = Server("--preload", tmp_path)
    yield server
    server.kill()


def wait_until_ready(server, name):
    with triton.InferenceServerClient(server.address) as client:
        eventually(lambda: client.is_model_ready(name))


def check_rollout(server, name, arrays, output, expected, exports):
    """Each of `exports` writes the version that must give the same entry of `expected`."""
    for earlier, later in zip(expected, expected[1:], strict=False):
        assert np.abs(earlier - later).max() > 1e-2

    def check(result, step):
        np.testing.assert_allclose(result.as_numpy(output), expected[step], rtol=0, atol=2e-5)

    exports[0]()
    wait_until_ready(server, name)
    call_through_replacements(server.address, name, arrays, exports[1:], check)


def test_minilm(server, tmp_path):
    tokenize = partial(
        transformers.AutoTokenizer.from_pretrained(MINILM), padding=True, return_tensors="pt"
    )
    published = transformers.AutoModel.from_pretrained(MINILM).eval().requires_grad_(False)
    tuned = copy.deepcopy(published)
    for weight in tuned.encoder.layer[-1].parameters():
        weight += 0.01 * torch.randn_like(weight)
    models, batch = [published, tuned], dict(tokenize(SENTENCES))
    example, path = dict(tokenize(["Another shape"])), tmp_path / "minilm.safetensors"
    arrays = {name: x.numpy() for name, x in batch.items()}
    check_rollout(
        server,
        "minilm",
        arrays,
        "last_hidden_state",
        # In float32, PyTorch's own rows of padding are 3e-5 out.
        [copy.deepcopy(model).double()(**batch).last_hidden_state.numpy() for model in models],
        [partial(matlane.export, model, example, path) for model in models],
    )

    for flags in [], ["--streaming"]:
        load = perf_analyzer.measure(server.address, "minilm", [arrays], 8, 0.5, flags)
        assert load.calls_per_second > 0


class Gat(torch.nn.Module):
    """PyG's usual model for Cora, with its graph."""

    def __init__(self, edge_index):
        super().__init__()
        self.register_buffer("edge_index", edge_index)
        self.first = GATConv(1433, 8, heads=8, dropout=0.6)
        self.second = GATConv(64, 7, dropout=0.6)

    def forward(self, x):
        h = functional.elu(self.first(x, self.edge_index))
        return self.second(functional.dropout(h, 0.6, self.training), self.edge_index)


@pytest.mark.skipif(not DATA.is_dir(), reason=f"{DATA} is absent")
def test_gat_on_cora(server, tmp_path):
    citations = scipy.io.mmread(DATA / "cora.mtx", spmatrix=False)
    words = scipy.io.mmread(DATA / "cora_features.mtx", spmatrix=False).toarray()
    x = functional.normalize(torch.from_numpy(words).float(), p=1)
    labels = torch.from_numpy(np.load(DATA / "cora_labels.npy")).long()
    model = Gat(torch.from_numpy(np.stack(citations.coords)).long())
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    expected, exports = [], []
    for _ in range(3):
        for _ in range(10):
            optimizer.zero_grad()
            functional.cross_entropy(model.train()(x)[:140], labels[:140]).backward()
            optimizer.step()
        expected.append(model.eval()(x).detach().numpy())
        accelerated = matlane.pyg.accelerate(copy.deepcopy(model), server.address)
        exports.append(partial(matlane.export, accelerated, x, tmp_path / "gat.safetensors"))
    check_rollout(server, "gat", {"x": x.numpy()}, "output", expected, exports)
