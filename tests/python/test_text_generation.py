"""The real distilgpt2, decoding with its cache on the server, against transformers."""

import itertools
import runpy

import numpy as np
import pytest
import torch
import transformers
from probes import metric, watched
from servers import ROOT
from test_examples import run_example

import matlane

example = runpy.run_path(ROOT / "examples/text_generation.py")
PROMPT = "The capital of France is a city where"


@pytest.fixture(scope="module")
def pytorch():
    """The tokenizer, the prompt's ids, and what greedy decoding adds, with its logits."""
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(example["MODEL"])
        model = transformers.GPT2LMHeadModel.from_pretrained(example["MODEL"])
    except OSError as error:
        pytest.skip(f"{example['MODEL']} cannot be downloaded: {error}")
    prompt = tokenizer(PROMPT, return_tensors="pt")
    result = model.generate(
        **prompt, max_new_tokens=16, output_logits=True, return_dict_in_generate=True
    )
    ids = prompt.input_ids[0].tolist()
    return tokenizer, ids, result.sequences[0, len(ids) :].tolist(), torch.cat(result.logits)


def test_each_token_is_one_call_with_the_logits_of_transformers(serve, pytorch):
    _, prompt, tokens, logits = pytorch
    server = watched(serve)
    with matlane.connect(server.address) as ml:
        decoder = example["Decoder"](ml)
        steps = list(itertools.islice(decoder.generate(prompt), len(tokens)))
        with pytest.raises(ValueError, match="the prompt has 0 tokens"):
            next(decoder.generate([]))
    assert [token for token, _ in steps] == tokens
    np.testing.assert_allclose([each for _, each in steps], logits, rtol=0, atol=1e-3, strict=True)
    runs = 'matlane_team_program_runs_total{{graph="{}",team="default"}}'
    assert sum(metric(server, runs.format(graph)) for graph in ("cached", "lowered")) == len(tokens)


def test_the_example_continues_a_text(address, pytorch):
    tokenizer, _, tokens, _ = pytorch
    printed = run_example("text_generation.py", address, "--tokens", "5", PROMPT)
    assert printed == PROMPT + tokenizer.decode(tokens[:5]) + "\n"
