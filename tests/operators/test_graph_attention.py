"""GraphAttention against PyG's layers and a formula in PyTorch, and the fused backward pass."""

import os
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
import torch
from servers import ROOT
from torch.nn import functional
from torch_geometric.nn import GATConv, GATv2Conv, TransformerConv
from torch_geometric.utils import softmax

import matlane

pytestmark = pytest.mark.usefixtures("random")

SCORES = ["dot", "gat", "gatv2"]
OPERANDS = ["q", "k", "v", "weight", "bias", "edge_k", "edge_v"]
# Of float64's result on the same inputs. The half types round once.
TOLERANCES = {
    torch.float64: dict(rtol=1e-11, atol=1e-11),
    torch.float32: dict(rtol=1e-5, atol=2e-5),
    torch.float16: dict(rtol=2**-11, atol=2e-5),
    torch.bfloat16: dict(rtol=2**-8, atol=2e-5),
}


def edge_index(targets, sources, count):
    """Unsorted, with parallel edges, a self-loop, and a last node that has no edges."""
    edges = torch.stack([torch.randint(n - 1, (count,)) for n in (sources, targets)])
    edges[:, 1] = edges[:, 0]
    edges[:, 2] = 1
    return edges


def operands(score, targets, sources, count, heads=2, depth=3, terms=OPERANDS, dtype=torch.float64):
    width = heads * (1 if score == "gat" else depth)
    shapes = dict(
        q=(targets, width),
        k=(sources, width),
        v=(sources, heads * 5),
        weight=(heads, depth),
        bias=(count, heads),
        edge_k=(count, width),
        edge_v=(count, heads * 5),
    )
    names = {"q", "k", "v", *terms} - {"weight"} | ({"weight"} if score == "gatv2" else set())
    return {name: torch.randn(shapes[name]).to(dtype) for name in OPERANDS if name in names}


def formula(edges, q, k, v, *, heads, score="dot", factors=1, **terms):
    source, target = edges.long()
    count = len(source)
    query = q[target].view(count, heads, q.shape[1] // heads)
    key = (k[source] + terms.get("edge_k", 0)).view(query.shape)
    if score == "dot":
        scores = (query * key).sum(-1) * terms.get("scale", max(query.shape[-1], 1) ** -0.5)
    else:
        activated = functional.leaky_relu(query + key, terms.get("negative_slope", 0.2))
        scores = (activated * terms.get("weight", 1)).sum(-1)
    if "bias" in terms:
        scores = scores + (terms["bias"] if terms["bias"].ndim == 2 else terms["bias"][:, None])
    weights = softmax(scores, target, num_nodes=len(q)) * factors
    values = (v[source] + terms.get("edge_v", 0)).view(count, heads, v.shape[1] // heads)
    return v.new_zeros(len(q), v.shape[1]).index_add(
        0, target, (weights[..., None] * values).flatten(1)
    )


def check(ml, edges, x, *, given=None, factors=1, dropout=None, **options):
    """`given` is what Matlane gets in place of the edge_index."""
    dtype = x["v"].dtype
    leaves = {name: t.double().clone().requires_grad_() for name, t in x.items()}
    expected = formula(edges, **leaves, **options, factors=factors)
    g = torch.randn(expected.shape).to(dtype)
    gradients = torch.autograd.grad(expected, list(leaves.values()), g.double())
    call = dict(edges=edges if given is None else given, **x, **options, **dropout or {})
    results = [ml.graph_attention(**call), *ml.graph_attention_grad(**call, grad=g)]
    for name, actual, wanted in zip(["y", *x], results, [expected, *gradients], strict=True):
        assert actual.dtype == dtype
        torch.testing.assert_close(
            actual.double(), wanted, **TOLERANCES[dtype], msg=lambda m, name=name: f"{name}: {m}"
        )


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("score", SCORES)
def test_every_score_and_term_in_every_dtype(ml, score, dtype):
    edges = edge_index(7, 5, 20)
    for terms in [], OPERANDS:
        check(ml, edges, operands(score, 7, 5, 20, terms=terms, dtype=dtype), heads=2, score=score)


@pytest.mark.parametrize("seed", range(24))
def test_seeded_graphs(cpu, seed):
    torch.manual_seed(seed)
    random = np.random.default_rng(seed)
    targets, sources, count = (int(n) for n in random.integers(3, [300, 300, 3000]))
    heads, depth = int(random.choice([1, 2, 4, 5, 8, 18])), int(random.choice([1, 7, 16, 33, 64]))
    score = SCORES[seed % 3]
    terms = [name for name in OPERANDS if random.random() < 0.5]
    x = operands(score, targets, sources, count, heads, depth, terms)
    if "bias" in x and seed % 2:
        x["bias"] = x["bias"][:, 0]
    edges = edge_index(targets, sources, count).to([torch.int32, torch.int64][seed % 2])
    if order := seed % 4 // 2 * (1 + seed // 12):
        edges = edges[:, edges[order - 1].argsort()]
    option = {"scale": -0.3} if score == "dot" else {"negative_slope": 0.7}
    given = cpu.put(edges) if seed % 5 < 2 else edges
    check(cpu, edges, x, given=given, heads=heads, score=score, **option)


def as_transformer_conv(ml, layer, source, target, edges, attributes):
    e = layer.lin_edge(attributes)
    q, k, v = layer.lin_query(target), layer.lin_key(source), layer.lin_value(source)
    return ml.graph_attention(q, k, v, edges, heads=3, edge_k=e, edge_v=e) + layer.lin_skip(target)


def as_gat_conv(ml, layer, source, target, edges, attributes):
    def score(x, att):
        return (x.view(-1, 3, 4) * att).sum(-1)

    v = layer.lin_src(source)
    q, k = score(layer.lin_dst(target), layer.att_dst), score(v, layer.att_src)
    e = score(layer.lin_edge(attributes), layer.att_edge)
    return ml.graph_attention(q, k, v, edges, heads=3, score="gat", edge_k=e) + layer.bias


def as_gatv2_conv(ml, layer, source, target, edges, attributes):
    q, v, e = layer.lin_r(target), layer.lin_l(source), layer.lin_edge(attributes)
    y = ml.graph_attention(q, v, v, edges, heads=3, score="gatv2", weight=layer.att, edge_k=e)
    return y + layer.bias


def assert_same_with_gradients(actual, expected, leaves):
    torch.testing.assert_close(actual, expected)
    g = torch.randn_like(expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, leaves, g) for y in (actual, expected)))


@pytest.mark.parametrize(
    ("kind", "ours"),
    [(TransformerConv, as_transformer_conv), (GATConv, as_gat_conv), (GATv2Conv, as_gatv2_conv)],
)
def test_pyg_layers_on_a_bipartite_graph_with_edge_features(ml, kind, ours):
    options = {} if kind is TransformerConv else {"add_self_loops": False}
    layer = kind((5, 6), 4, heads=3, edge_dim=2, **options).double()
    edges = edge_index(9, 12, 40)
    source, target, attributes = (
        torch.randn(shape, dtype=torch.float64, requires_grad=True)
        for shape in [(12, 5), (9, 6), (40, 2)]
    )
    assert_same_with_gradients(
        ours(ml, layer, source, target, edges, attributes),
        layer((source, target), edges, attributes),
        [source, target, attributes, *layer.parameters()],
    )


def test_the_example_layers_train_as_programs(ml, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    from graph_layers import gat_conv, transformer_conv

    edges = edge_index(10, 10, 30)
    x = torch.randn(10, 5, dtype=torch.float64, requires_grad=True)
    for build, layer in [
        (transformer_conv, TransformerConv(5, 3, heads=2).double()),
        (gat_conv, GATConv(5, 3, heads=2, add_self_loops=False).double()),
    ]:
        p = ml.program()
        y = build(p, layer, dict(layer.named_parameters()), p.input("x"), ml.put(edges))
        assert_same_with_gradients(p.run(x=x, outputs=y), layer(x, edges), [x, *layer.parameters()])


def test_the_example_runs(address):
    command = [sys.executable, ROOT / "examples/graph_layers.py", "--server", address]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "client/python")}
    assert "of PyG" in subprocess.check_output(command, env=environment, text=True)


@pytest.mark.parametrize("probability", [0.4, 1])
@pytest.mark.parametrize("score", ["dot", "gatv2"])
def test_dropout_drops_what_the_operator_would(ml, score, probability):
    factors = ml.dropout(torch.ones(20, 2, dtype=torch.float64), probability, seed=11)
    assert (factors == 0).any()
    x = operands(score, 7, 5, 20, terms=[] if score == "dot" else OPERANDS)
    dropout = dict(dropout=probability, seed=11)
    check(ml, edge_index(7, 5, 20), x, factors=factors, dropout=dropout, heads=2, score=score)


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr", "bsc"])
def test_the_values_of_a_matrix_number_its_edges(ml, layout, resident):
    stored = torch.rand(4, 6) < 0.3
    stored[0, 0], stored[2:, 3:] = True, False
    blocks = {"blocksize": (2, 3)} if layout in ("bsr", "bsc") else {}
    matrix = ml.convert(stored.double(), layout=layout, **blocks)
    # Stored zeros are edges too. The numbers then show where each one lies.
    shape = ml.values(matrix).shape
    zeros = ml.with_values(matrix, torch.zeros(shape))
    numbers = ml.with_values(matrix, torch.arange(1.0, shape.numel() + 1).view(shape))
    dense = ml.convert(numbers, layout="dense")
    edges = dense.nonzero()[dense[dense != 0].argsort()].T.flip(0)
    x = operands("dot", 4, 6, shape.numel())
    check(ml, edges, x, given=ml.put(zeros) if resident else zeros, heads=2)


def test_the_duplicates_of_a_matrix_are_one_edge(cpu):
    matrix = scipy.sparse.coo_array(([1.0, 1, -1], ([1, 1, 1], [2, 0, 2])), shape=(2, 3))
    x = operands("dot", 2, 3, 2, terms=[])
    check(cpu, torch.tensor([[0, 2], [1, 1]]), x, given=matrix, heads=2)
    with pytest.raises(matlane.InvalidArgument, match="do not number the rows of bias"):
        cpu.graph_attention(**x, edges=matrix, bias=torch.zeros(3))


@pytest.mark.parametrize("score", ["dot", "gatv2"])
@pytest.mark.parametrize(("targets", "sources"), [(3, 4), (0, 4), (3, 0), (0, 0)])
def test_graphs_without_edges(ml, score, targets, sources):
    edges = torch.zeros(2, 0, dtype=torch.int64)
    check(ml, edges, operands(score, targets, sources, 0), heads=2, score=score)


def test_heads_without_columns(ml):
    edges = edge_index(4, 4, 6)
    check(ml, edges, operands("dot", 4, 4, 6, depth=0), heads=2)
    x = operands("dot", 4, 4, 6, terms=["bias"])
    check(ml, edges, x | {"v": x["v"][:, :0]}, heads=2)


def test_special_values_reach_only_their_targets(ml):
    edges = torch.tensor([[0, 1, 2, 0, 1, 0, 1], [0, 0, 1, 2, 2, 3, 4]])
    q, k = torch.ones(6, 1), torch.ones(3, 1)
    v = torch.tensor([[1.0], [3.0], [np.nan]])
    bias = torch.tensor([0, -np.inf, 0, 1e30, 1e30, -np.inf, np.inf])
    expected = torch.tensor([1, np.nan, 2, np.nan, np.nan, 0])[:, None]
    actual = ml.graph_attention(q, k, v, edges, bias=bias)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
    dv = ml.graph_attention_grad(q, k, v, edges[:, 3:5], grad=q, bias=bias[3:5])[2]
    assert dv.flatten().tolist() == [0.5, 0.5, 0]


def test_numbers_take_part_in_float32_beside_halves(ml):
    edges = torch.tensor([[0, 1], [0, 0]], dtype=torch.int32)
    q, k = torch.zeros(1, 1).half(), torch.zeros(2, 1, dtype=torch.int8)
    v = torch.tensor([[0.0], [1.0]]).half()
    y = ml.graph_attention(q, k, v, edges, bias=torch.tensor([1e5, 1e5 + 1]))
    assert y.dtype == torch.float16
    assert y.item() == torch.tensor(1.0).sigmoid().half().item()


def test_hubs_of_a_million_edges_stay_accurate(cpu):
    """Equal terms all round the same way. One float32 sum of them would be off by 1%."""
    count, tenth = 1_000_000, float(np.float32(0.1))
    star = np.stack([np.arange(count), np.zeros(count, np.int64)])
    many, one = np.full((count, 1), tenth, np.float32), np.full((1, 1), tenth, np.float32)
    np.testing.assert_allclose(cpu.graph_attention(one, many, many, star), tenth, rtol=1e-4)
    dv = cpu.graph_attention_grad(one, many, many, star, grad=one)[2]
    np.testing.assert_allclose(dv, tenth / count, rtol=1e-4)
    dv = cpu.graph_attention_grad(many, one, one, star[::-1], grad=many)[2]
    np.testing.assert_allclose(dv, tenth * count, rtol=1e-4)


def test_operands_that_earlier_steps_compute(ml):
    edges, x = edge_index(6, 6, 12), operands("dot", 6, 6, 12)
    p = ml.program()
    computed = {name: p.relu(p.input(name), 1.0) for name in x}
    index = p.permute_dims(p.input("pairs"), [1, 0])
    y = p.graph_attention(**computed, edges=index, heads=2)
    # The other gradients are not computed.
    only = p.graph_attention_grad(**computed, edges=index, grad=y, heads=2)
    actual, dk, dbias = p.run(**x, pairs=edges.T, outputs=[y, only[1], only[3]])
    torch.testing.assert_close(actual, formula(edges, **x, heads=2))
    every = ml.graph_attention_grad(**x, edges=edges, grad=actual, heads=2)
    torch.testing.assert_close([dk, dbias], [every[1], every[3]])
    with pytest.raises(matlane.InvalidArgument, match=r"edges\[0, \d+\] is .* out of range"):
        p.run(**x, pairs=edges.T + 6, outputs=y)


def test_a_resident_graph_is_checked_for_each_number_of_nodes(cpu):
    edges, x = cpu.put(np.array([[0, 2], [1, 0]])), np.ones((3, 1))
    assert cpu.graph_attention(x, x, x, edges).flatten().tolist() == [1, 1, 0]
    assert cpu.graph_attention(x[:2], x, x, edges).flatten().tolist() == [1, 1]
    with pytest.raises(matlane.InvalidArgument, match=r"edges\[0, 1\] is 2"):
        cpu.graph_attention(x, x[:2], x[:2], edges)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (dict(edges=np.array([[0, 4], [0, 0]])), r"edges\[0, 1\] is 4.* the 4 sources"),
        (dict(edges=np.array([[0, 0], [3, 0]])), r"edges\[1, 0\] is 3.* the 3 targets"),
        (dict(edges=np.array([[0, 0], [0, -1]])), r"edges\[1, 1\] is -1"),
        (dict(edges=np.array([[2**32], [0]])), r"edges\[0, 0\] is 4294967296"),
        (dict(edges=np.array([[9], [0]]), v=np.ones((4, 0))), r"edges\[0, 0\] is 9"),
        (dict(edges=np.zeros((2, 1), int), q=np.ones((0, 2))), r"edges\[1, 0\] is 0"),
        (dict(edges=np.zeros((3, 2), int)), r"edges has shape \[3, 2\].* must be \[2, E\]"),
        (dict(edges=np.zeros((2, 2))), "edges is float64.* int32 or int64"),
        (dict(edges=scipy.sparse.eye(4, 3)), r"a sparse one must be \[3, 4\]"),
        (dict(q=np.ones((1, 3, 2))), "q has shape .* two dimensions"),
        (dict(k=np.ones((4, 3))), "k has shape"),
        (dict(v=np.ones((3, 2))), "v has shape"),
        (dict(heads=3), "heads is 3"),
        (dict(heads=0), "heads is 0"),
        (dict(score="gat"), "the score gat takes one column"),
        (dict(score="gat", heads=2, scale=1), "scale is only for the score dot"),
        (dict(score="gatv2"), "gatv2 needs weight"),
        (dict(score="gatv2", weight=np.ones(3)), "weight has shape .* 2 elements"),
        (dict(weight=np.ones(2)), "weight is only for the score gatv2"),
        (dict(bias=np.ones(3)), r"bias has shape \[3\], but must be \[2, 1\] or \[2\]"),
        (dict(edge_k=np.ones((2, 1))), r"edge_k has shape \[2, 1\], but must be \[2, 2\]"),
        (dict(edge_v=np.ones((2, 2), np.float32)), "edge_v is float32"),
        (dict(dropout=0.5), "seed"),
        (dict(dropout=1.5, seed=0), "dropout is 1.5"),
        (dict(dropout=0.5, seed=np.arange(2)), "seed"),
    ],
)
def test_refusals(cpu, change, message):
    call = dict(q=np.ones((3, 2)), k=np.ones((4, 2)), v=np.ones((4, 2)), edges=np.eye(2, dtype=int))
    call |= change
    with pytest.raises(matlane.InvalidArgument, match=message):
        cpu.graph_attention(**call)
    with pytest.raises(matlane.InvalidArgument, match=message):
        cpu.graph_attention_grad(**call, grad=np.ones((len(call["q"]), call["v"].shape[1])))


@pytest.mark.parametrize("members", [(), (2,), (6,)])
@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr", "bsc"])
def test_sparse_attention_has_the_gradients_of_its_dense_form(ml, layout, members):
    q, k, v = (torch.randn(2, n, 6, dtype=torch.float64, requires_grad=True) for n in (4, 6, 6))
    allowed = torch.rand(*members, 4, 6) < 0.5
    key_keep, attn_keep = torch.rand(2, 6) < 0.8, torch.rand(4, 6) < 0.8
    blocks = {"blocksize": (2, 3)} if layout in ("bsr", "bsc") else {}
    mask = ml.convert(allowed.double(), layout=layout, **blocks)
    by_head = allowed.view({(): (1, 1), (2,): (2, 1), (6,): (2, 3)}[members] + (4, 6))
    expected = functional.scaled_dot_product_attention(
        *(x.view(2, -1, 3, 2).transpose(1, 2) for x in (q, k, v)),
        by_head & attn_keep & key_keep[:, None, None],
    )
    actual = ml.sparse_attention(q, k, v, mask, heads=3, key_keep=key_keep, attn_keep=attn_keep)
    assert_same_with_gradients(actual, expected.transpose(1, 2).flatten(2), [q, k, v])
