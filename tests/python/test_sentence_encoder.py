"""The real all-MiniLM-L6-v2, as a program, against PyTorch."""

import asyncio
import runpy

import numpy as np
import pytest
import torch
import transformers
from probes import metric, watched
from servers import ROOT, eventually
from test_examples import run_example

import matlane

example = runpy.run_path(ROOT / "examples/sentence_encoder.py")


@pytest.fixture(scope="module")
def checkpoint():
    try:
        return example["Checkpoint"]()
    except OSError as error:
        pytest.skip(f"{example['MODEL']} cannot be downloaded: {error}")


@pytest.fixture(scope="module")
def pytorch(checkpoint):
    model = transformers.BertModel(transformers.BertConfig(**checkpoint.config)).eval()
    weights = {name: torch.from_numpy(checkpoint.weights[name]) for name in model.state_dict()}
    model.load_state_dict(weights)
    model.requires_grad_(False)
    return lambda ids: model(torch.from_numpy(ids)).last_hidden_state.numpy()


def sentences(random, batch, length):
    ids = random.integers(2000, 30000, (batch, length))
    ids[:, 0], ids[:, -1] = 101, 102
    return ids


def test_one_program_serves_any_batch_size_and_length(ml, checkpoint, pytorch, random):
    encode = example["Encoder"](checkpoint, ml.program(), ml.put)
    for batch, length in (1, 16), (1, 2), (3, 7), (16, 16), (2, 129), (1, 16):
        ids = sentences(random, batch, length)
        np.testing.assert_allclose(encode(ids), pytorch(ids), rtol=0, atol=1e-5, strict=True)


def test_packed_sentences_give_normalised_means(ml, checkpoint, pytorch, random):
    encoder = example["Encoder"](checkpoint, ml.program(), ml.put)
    # The second has as many tokens and sentences as the first, cut in other places.
    for lengths in (5, 16, 2), (2, 5, 16), (9,), (70, 3, 3, 130, 12):
        given = [sentences(random, 1, length) for length in lengths]
        means = np.concatenate([pytorch(ids).mean(axis=1) for ids in given])
        expected = means / np.linalg.norm(means, axis=1, keepdims=True)
        actual = encoder.embed([ids[0] for ids in given])
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5, strict=True)


def test_other_words_reuse_the_graph_of_their_length(serve, checkpoint, random):
    server = watched(serve)
    with matlane.connect(server.address) as ml:
        encode = example["Encoder"](checkpoint, ml.program(), ml.put)
        for length in (4, 7) * 3:
            encode(sentences(random, 1, length))
    assert metric(server, 'matlane_team_program_runs_total{graph="cached",team="default"}') == 4


def test_concurrent_sentences_of_unequal_lengths(ml, checkpoint, pytorch, random):
    encode = example["Encoder"](checkpoint, matlane.aio.Client(ml).program(), ml.put)
    given = [sentences(random, 1, length) for length in (5, 16, 16, 33, 3, 21)] * 2

    async def together():
        return await asyncio.gather(*map(encode, given))

    for ids, y in zip(given, asyncio.run(together()), strict=True):
        np.testing.assert_allclose(y, pytorch(ids), rtol=0, atol=1e-5, strict=True)


def test_the_embedding_table_does_not_keep_runs_from_batching(ml, checkpoint, random):
    encode = example["Encoder"](checkpoint, matlane.aio.Client(ml).program(), ml.put)

    async def batch_size(length):
        await encode(sentences(random, 1, length))
        return matlane.last_stats().batch_size

    async def largest_batch():
        return max(await asyncio.gather(*map(batch_size, range(4, 16))))

    with asyncio.Runner() as runner:
        eventually(lambda: runner.run(largest_batch()) >= 4)


@pytest.mark.usefixtures("checkpoint")
def test_the_example_ranks_a_paraphrase_first(address):
    given = "A dog runs.", "Taxes are due in April.", "A puppy is running."
    lines = run_example("sentence_encoder.py", address, *given).splitlines()
    assert [line.split(maxsplit=1)[1] for line in lines] == [given[0], given[2], given[1]]
