"""matlane.export writes a file that a server runs as PyTorch would."""

import pytest
import torch
import transformers
from servers import eventually
from torch_geometric.nn import GAT

import matlane


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.linear = function, torch.nn.Linear(4, 4)

    def forward(self, x, scale=2):
        return self.function(self.linear(x) * scale)


@pytest.fixture
def exported(serve, tmp_path):
    def export(model, examples, **options):
        matlane.export(model, examples, tmp_path / "model.safetensors", **options)
        ml = matlane.connect(serve("--preload", tmp_path).address)
        eventually(lambda: ml.info().preloaded_programs)
        return ml.preloaded_program("model")

    torch.manual_seed(0)
    with torch.no_grad():
        yield export


@pytest.mark.parametrize("name", ["bert", "llama"])
def test_a_transformer_takes_any_batch_and_length(exported, name):
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 8, "vocab_size": 50}
    config = transformers.AutoConfig.for_model(name, num_hidden_layers=1, use_cache=False, **sizes)
    model = transformers.AutoModel.from_config(config).eval()
    ones = torch.ones(1, 5, dtype=torch.int64)
    program = exported(model, {"input_ids": ones, "attention_mask": ones})
    for batch, length in (3, 9), (1, 1), (2, 2):
        inputs = {"input_ids": torch.randint(50, (batch, length))}
        inputs["attention_mask"] = (torch.arange(length) < 7).long().expand(batch, -1)
        torch.testing.assert_close(program.run(**inputs), dict(model(**inputs)))


def test_a_plain_pyg_model_takes_any_graph_and_stays_as_it_is(exported):
    model = GAT(4, 8, 2, heads=2).eval()
    program = exported(model, (torch.randn(5, 4), torch.randint(5, (2, 9))))
    x, edges = torch.randn(20, 4), torch.randint(20, (2, 70))
    torch.testing.assert_close(program.run(x=x, edge_index=edges)["output"], model(x, edges))
    assert type(model.convs[0]).__module__.startswith("torch_geometric.")


def test_outputs_are_named_and_other_arguments_are_fixed(exported):
    model = Function(lambda y: (y.sum(), {"rows": [y[0], y[-1]]}))
    x = torch.randn(7, 4)
    results = exported(model, (torch.randn(3, 4), 5)).run(x=x)
    assert list(results) == ["output_0", "output_1_rows_0", "output_1_rows_1"]
    torch.testing.assert_close(results["output_1_rows_1"], model.linear(x)[-1] * 5)


def test_a_size_that_the_model_branches_on_stays_fixed(exported):
    model = Function(lambda y: y + 1 if y.shape[1] % 2 else y - 1)
    program, x = exported(model, torch.randn(2, 3, 4)), torch.randn(5, 3, 4)
    torch.testing.assert_close(program.run(x=x)["output"], model(x))
    with pytest.raises(matlane.InvalidArgument, match="x"):
        program.run(x=torch.randn(2, 4, 4))


def test_dynamic_shapes_bound_the_sizes(exported):
    model, shapes = Function(torch.relu), {"x": {0: torch.export.Dim("batch", max=8)}}
    program = exported(model, torch.randn(1, 3, 4), dynamic_shapes=shapes)
    assert program.run(x=torch.randn(8, 3, 4))["output"].shape == (8, 3, 4)
    for shape in (9, 3, 4), (8, 2, 4):
        with pytest.raises(matlane.InvalidArgument, match="x"):
            program.run(x=torch.randn(shape))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda y: y.sort().values.atan(), r"aten\.sort\.default; aten\.atan\.default"),
        (torch.nn.Dropout(), r"call the model's eval\(\)"),
        (lambda y: y[y > 0], "index"),
    ],
)
def test_what_cannot_be_saved_is_named(tmp_path, function, message):
    with pytest.raises(matlane.Unimplemented, match=message):
        matlane.export(Function(function), torch.randn(3, 4), tmp_path / "model.safetensors")
    assert not list(tmp_path.iterdir())
