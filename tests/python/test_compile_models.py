"""Published models, unchanged, under torch.compile. tests/full has more, and larger ones."""

import copy

import peft
import pytest
import torch
import transformers
from compiled import check_generation, compiled, last_placement

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = ["A cat sleeps.", "Interest rates rose for the third time this year.", "Yes", "No way"]


@pytest.fixture(scope="module")
def encoder():
    return transformers.AutoModel.from_pretrained(MINILM)


def tokenize(sentences):
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    return tokenizer(sentences, padding=True, return_tensors="pt")


@torch.no_grad()
def test_the_encoder_on_padded_batches(ml, encoder):
    fast = compiled(encoder, ml, fullgraph=True)
    fast(**tokenize(SENTENCES[:2]))
    placement = last_placement()
    assert placement.calls == 1
    assert [placement.on_server[x] for x in ("attention", "layer_norm", "gelu")] == [6, 13, 6]
    with torch.compiler.set_stance("fail_on_recompile"):
        for batch in map(tokenize, [SENTENCES, SENTENCES[2:]]):
            actual, expected = dict(fast(**batch)), dict(encoder(**batch))
            # Padding's rows mean nothing, and PyTorch's own are 3e-5 from float64's.
            for y in actual, expected:
                y["last_hidden_state"] = y["last_hidden_state"][batch["attention_mask"].bool()]
            torch.testing.assert_close(actual, expected, rtol=0, atol=1e-5)


def test_a_lora_fine_tune_has_the_same_losses(ml, encoder, random):
    settings = peft.LoraConfig(r=4, target_modules=["query", "value"])
    tuned = peft.get_peft_model(copy.deepcopy(encoder), settings).eval()
    twin, batch, target = copy.deepcopy(tuned), tokenize(SENTENCES), torch.randn(4, 384)
    losses = []
    for model, run in (tuned, compiled(tuned, ml, dynamic=False)), (twin, twin):
        optimizer = torch.optim.AdamW([x for x in model.parameters() if x.requires_grad], lr=1e-2)
        losses.append([])
        for _ in range(6):
            optimizer.zero_grad()
            loss = (run(**batch).last_hidden_state[:, 0] - target).square().mean()
            loss.backward()
            optimizer.step()
            losses[-1].append(loss.item())
    assert losses[0] == pytest.approx(losses[1], abs=1e-5)
    assert losses[0][-1] < 0.9 * losses[0][0] and last_placement().calls == 1


def test_a_small_llama_generates_the_same_tokens(ml, random):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "vocab_size": 99, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(num_attention_heads=4, num_key_value_heads=2, **sizes)
    model = transformers.LlamaForCausalLM(config).eval()
    ids = torch.randint(3, 99, (2, 5))
    mask = torch.tensor([[0, 0, 1, 1, 1], [1] * 5])
    check_generation(ml, model, {"input_ids": ids, "attention_mask": mask}, tolerance=1e-5)
