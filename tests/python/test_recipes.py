"""Runs docs/recipes.md, a recipe at a time, and checks what each leaves in its variables."""

import os
import re
import types

import numpy as np
import pytest
import torch
import transformers
from manual import run_section
from servers import BIN, ROOT, eventually
from tensors import assert_close

import matlane


@pytest.fixture
def recipe(monkeypatch):
    """Gives the variables of the recipe with that heading."""
    monkeypatch.setenv("PATH", f"{BIN}:{os.environ['PATH']}")
    names = {}
    torch.manual_seed(0)
    torch.compiler.reset()

    def run(heading):
        run_section("recipes.md", "Recipes", names)
        run_section("recipes.md", heading, names)
        return types.SimpleNamespace(**names)

    yield run
    if "ml" in names:
        names["ml"].close()


def test_workers_share_one_copy_of_a_model(recipe, tmp_path, monkeypatch):
    page = (ROOT / "docs/recipes.md").read_text()
    script = re.search(r'^```python title="embed.py"\n(.*?)^```', page, re.M | re.S)[1]
    (tmp_path / "embed.py").write_text(script)
    monkeypatch.chdir(tmp_path)
    r = recipe("An embedding model shared by several workers")
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = transformers.AutoModel.from_pretrained(name).requires_grad_(False)
    tokenize = transformers.AutoTokenizer.from_pretrained(name)
    for sentence, embedding in zip(r.sentences, r.embeddings, strict=True):
        mean = model(**tokenize(sentence, return_tensors="pt")).last_hidden_state[0].mean(0)
        np.testing.assert_allclose(embedding, mean / mean.norm(), rtol=0, atol=1e-5)
    assert r.resident_bytes == pytest.approx(model.get_memory_footprint(), rel=0.05)
    assert [worker.returncode for worker in r.workers] == [0, 0]


def test_lora(recipe):
    r = recipe("LoRA on frozen weights")
    assert r.losses[-1] < 0.1 * r.losses[0]
    assert not matlane.placements()[-1].in_pytorch
    frozen = sum(x.nbytes for x in r.model.parameters() if not x.requires_grad)
    # The last step's activations are released in the background.
    eventually(lambda: r.ml.info().resident_bytes == pytest.approx(frozen, rel=0.05))


def test_training_a_gat(recipe):
    r = recipe("Training a GAT")
    assert r.accuracy > 0.9
    assert set(matlane.pyg.report(r.model).values()) == {"Matlane"}


def test_pagerank(recipe):
    r = recipe("PageRank")
    links = r.links.toarray()
    assert not links.any(axis=1).all(), "some pages have no links"
    links[~links.any(axis=1)] = 1
    google = r.damping * links / links.sum(axis=1, keepdims=True) + (1 - r.damping) / r.pages
    assert_close(r.rank @ google, r.rank)
    assert_close(r.rank.sum(), 1)
    assert r.rank[r.top_pages].tolist() == sorted(r.rank)[:-11:-1]


def test_top_ten_search(recipe):
    r = recipe("A top-10 search")
    cosines = (r.queries @ r.documents.T).toarray()
    assert np.array_equal(np.array(r.hits)[..., 1], np.argsort(-cosines)[:, :10])
    assert_close(np.array(r.hits)[..., 0], -np.sort(-cosines)[:, :10])
    products = r.questions.astype(float) @ r.embeddings.T
    assert np.array_equal(r.nearest, np.argsort(-products)[:, :10])
    assert_close(r.scores, np.take_along_axis(products, r.nearest, 1), 1e-5)
