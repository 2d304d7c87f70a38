"""Published language models, unchanged, under torch.compile with `strict`."""

import pytest
import torch
import transformers
from compiled import check_generation, compiled, last_placement

import matlane

GPT2, SMOL = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = ["The capital of France is", "Write a short story about a cat that"]


@pytest.fixture
def ml(address):
    with matlane.connect(address) as client:
        yield client


def load(name, dtype):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    return model, tokenizer(PROMPTS, padding=True, return_tensors="pt")


def logits(model, prompt):
    """Of the tokens that are not padding."""
    return model(**prompt).logits[prompt["attention_mask"].bool()].float()


@pytest.mark.parametrize("name", [GPT2, SMOL])
@torch.no_grad()
def test_logits_and_tokens(ml, name):
    model, prompt = load(name, torch.float32)
    actual, expected = logits(compiled(model, ml, fullgraph=True), prompt), logits(model, prompt)
    print(f"{name} is within {(actual - expected).abs().max():.1e}")
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-3)
    assert last_placement().calls == 1
    check_generation(ml, model, prompt, tolerance=1e-3)


@torch.no_grad()
def test_bfloat16_is_no_further_from_float32_than_pytorchs(ml):
    """That is the dtype of the published weights, and so the one that they load in by default."""
    model, prompt = load(SMOL, torch.bfloat16)
    ours, theirs = logits(compiled(model, ml, fullgraph=True), prompt), logits(model, prompt)
    assert last_placement().calls == 1
    exact = logits(model.float(), prompt)
    errors = [(each - exact).square().mean().sqrt() for each in (ours, theirs)]
    print(f"root mean square errors: ours {errors[0]:.3f}, PyTorch's {errors[1]:.3f}")
    assert errors[0] < 1.25 * errors[1]
