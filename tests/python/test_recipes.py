"""Runs docs/recipes.md, a recipe at a time, and checks what each leaves in its variables."""

import os
import types

import numpy as np
import pytest
from manual import run_section
from servers import BIN
from tensors import assert_close


@pytest.fixture
def recipe(monkeypatch):
    """Gives the variables of the recipe with that heading."""
    monkeypatch.setenv("PATH", f"{BIN}:{os.environ['PATH']}")
    names = {}

    def run(heading):
        run_section("recipes.md", "Recipes", names)
        run_section("recipes.md", heading, names)
        return types.SimpleNamespace(**names)

    yield run
    if "ml" in names:
        names["ml"].close()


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
