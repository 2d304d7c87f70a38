"""Every operator's gradient against finite differences, alone and inside programs."""

import asyncio

import grpc
import numpy as np
import pytest
import scipy.sparse
import torch
from torch.nn import functional

import matlane
from matlane._schema import FUNCTIONS, SERVICE, message
from matlane._signatures.table import SIGNATURES

pytestmark = pytest.mark.usefixtures("random")


def leaves(*shapes, dtype=torch.float64):
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def pattern(rows, cols, seed, layout="csr"):
    stored = np.random.default_rng(seed).random((rows, cols)) < 0.5
    stored[1] = False
    return scipy.sparse.csr_array(stored * 1.0).asformat(layout)


A, B, C = pattern(4, 5, 0), pattern(4, 5, 1, "csc"), pattern(5, 3, 2, "coo")
# Unsorted, with a parallel edge, a self-loop and a node that nothing points to.
EDGES = np.array([[3, 0, 1, 0, 2, 2], [1, 1, 0, 1, 2, 0]])
INDEX = np.array([2, 0, 2, 3, 0])


def on(ml, m, values):
    return ml.with_values(m, values)


def graph(score, **options):
    def attend(ml, q, k, v, bias, edge_k, edge_v, weight=None):
        terms = dict(bias=bias, edge_k=edge_k, edge_v=edge_v, weight=weight)
        return ml.graph_attention(q, k, v, EDGES, heads=2, score=score, **terms, **options)

    width = 2 if score == "gat" else 4
    shapes = [(4, width), (4, width), (4, 6), (6, 2), (6, width), (6, 6)]
    return "GraphAttention", attend, *shapes, *[(2, 2)] * (score == "gatv2")


def positive(ml, x):
    return ml.add(ml.square(x), 0.5)


SMOOTH = "negative abs square exp expm1 sin cos tanh erf sigmoid silu elu relu gelu"
ON_POSITIVES = "sqrt rsqrt reciprocal log log1p"
BINARY = "add subtract multiply divide maximum minimum"
REDUCTIONS = ("sum", "mean", "max", "min")
# fmt: off
# The operator under test, a function of `ml` and of leaves, and the leaves' shapes.
CASES = {
    **{f: ("Elementwise", lambda ml, x, f=f: getattr(ml, f)(x), (3, 4)) for f in SMOOTH.split()},
    **{f: ("Elementwise", lambda ml, x, f=f: getattr(ml, f)(positive(ml, x)), (3, 4))
       for f in ON_POSITIVES.split()},
    **{f: ("Elementwise", lambda ml, a, b, f=f: getattr(ml, f)(a, b), (3, 1, 2), (4, 1))
       for f in BINARY.split()},
    "pow": ("Elementwise", lambda ml, a, b: ml.pow(positive(ml, a), b), (3, 4), (4,)),
    "cube": ("Elementwise", lambda ml, a: ml.pow(a, 3), (3, 4)),
    "gelu tanh": ("Elementwise", lambda ml, x: ml.gelu(x, approximate="tanh"), (3, 4)),
    "slopes": ("Elementwise", lambda ml, x: ml.elu(ml.relu(x, 0.3), 2.0), (3, 4)),
    "clip": ("Elementwise", lambda ml, x, a, b: ml.clip(x, a, b), (5, 4), (4,), (5, 1)),
    "clip above": ("Elementwise", lambda ml, x: ml.clip(x, max=0.2), (5, 4)),
    "where": ("Elementwise", lambda ml, a, b: ml.where(ml.less(a, b), a, b), (3, 4), (4,)),
    "scalars": ("Elementwise", lambda ml, a, b: ml.multiply(a, ml.exp(b)), (), ()),
    "sparse map": ("Elementwise", lambda ml, v, s: ml.tanh(ml.multiply(on(ml, A, v), s)), (A.nnz,), ()),
    **{f"sparse {f}": ("Elementwise", lambda ml, a, b, f=f: getattr(ml, f)(on(ml, A, a), on(ml, B, b)),
                       (A.nnz,), (B.nnz,)) for f in ("add", "subtract", "multiply")},
    "scaled rows": ("Elementwise", lambda ml, v, d: ml.multiply(d, on(ml, B, v)), (B.nnz,), (4, 1)),
    "divided columns": ("Elementwise", lambda ml, v, d: ml.divide(on(ml, A, v), positive(ml, d)), (A.nnz,), (5,)),
    "sparse by dense": ("Elementwise", lambda ml, v, d: ml.multiply(on(ml, A, v), d), (A.nnz,), (4, 5)),
    "sparse plus dense": ("Elementwise", lambda ml, v, d: ml.add(on(ml, A, v), d), (A.nnz,), (4, 5)),
    "dropout": ("Dropout", lambda ml, x: ml.dropout(x, 0.4, seed=7), (3, 4)),
    **{f"gemm {f}": ("Gemm", lambda ml, a, b, bias, f=f: ml.gemm(a, b, bias=bias, activation=f, trans_b=True),
                     (2, 3, 4), (5, 4), (5,)) for f in ("silu", "gelu_tanh")},
    "matrix by vector": ("Gemm", lambda ml, a, b: ml.gemm(a, b), (2, 3, 4), (4,)),
    "vector by matrix": ("Gemm", lambda ml, a, b: ml.gemm(a, b), (4,), (2, 4, 3)),
    "dot": ("Gemm", lambda ml, a, b: ml.gemm(a, b), (4,), (4,)),
    "packed": ("StridedBatchMatmul",
               lambda ml, a, b: ml.strided_batch_matmul(a, b, **matlane.packed("bmm1", [2, 1], 2, 2)), (3, 4), (3, 4)),
    "permute": ("PermuteDims", lambda ml, x: ml.permute_dims(x, [2, 0, -2]), (2, 3, 4)),
    "sparse transpose": ("PermuteDims", lambda ml, v: ml.permute_dims(on(ml, A, v), [1, 0]), (A.nnz,)),
    "slice": ("Slice", lambda ml, x: ml.slice(x, 1, 1, -1), (2, 5, 2)),
    "slice backwards": ("Slice", lambda ml, x: ml.slice(x, -1, 9, None, -2), (2, 5)),
    "sparse slice": ("Slice", lambda ml, v: ml.slice(on(ml, B, v), 1, 1, None, 2), (B.nnz,)),
    "concat": ("Concat", lambda ml, a, b: ml.concat([a, b, a], -1), (2, 3), (2, 1)),
    "broadcast": ("BroadcastTo", lambda ml, x: ml.broadcast_to(x, [2, 3, 4]), (3, 1)),
    "reshape": ("Reshape", lambda ml, x: ml.reshape(x, [-1, 2]), (3, 4)),
    "take": ("Take", lambda ml, x: ml.take(x, INDEX), (5, 3)),
    "take inside": ("Take", lambda ml, x: ml.take(x, np.int32([[-1, 0], [2, 2]]), 1), (2, 3, 2)),
    **{f"{f} {axis}": (f.title(), lambda ml, x, f=f, axis=axis: getattr(ml, f)(x, axis), (2, 3, 4))
       for f in REDUCTIONS for axis in (None, 1, (0, -1))},
    "sparse sum": ("Sum", lambda ml, v: ml.sum(on(ml, A, v), 0), (A.nnz,)),
    "top_k": ("TopK", lambda ml, x: ml.top_k(x, 2, 1)[0], (2, 4, 3)),
    "layer_norm": ("LayerNorm", lambda ml, x, w, b: ml.layer_norm(x, w, b), (2, 3, 4), (4,), (4,)),
    "rms_norm": ("RmsNorm", lambda ml, x, w: ml.rms_norm(x, w, epsilon=0.1), (3, 4), (4,)),
    "softmax": ("SparseSoftmax", lambda ml, x: ml.softmax(x, 0), (3, 4)),
    "log_softmax": ("LogSoftmax", lambda ml, x: ml.log_softmax(x, 0), (3, 4)),
    **{f"aggregate {f}": ("SparseMatmul", lambda ml, v, b, f=f: ml.sparse_matmul(on(ml, A, v), b, reduce=f),
                          (A.nnz,), (5, 3)) for f in REDUCTIONS},
    **{f"segment {f}": ("SegmentReduce", lambda ml, x, f=f: ml.segment_reduce(x, INDEX, 4, f), (5, 3))
       for f in REDUCTIONS},
    **{f"sparse by sparse {k}": ("SparseMatmul", lambda ml, a, b, k=k: ml.sparse_matmul(on(ml, A, a), ml.with_values(C.tocsr(), b), top_k=k),
                                 (A.nnz,), (C.nnz,)) for k in (None, 2)},
    "dense by sparse": ("SparseMatmul", lambda ml, a, v: ml.sparse_matmul(a, on(ml, A, v)), (3, 4), (A.nnz,)),
    "sampled": ("MaskedMatmul", lambda ml, x, y, v: ml.masked_matmul(x, y, on(ml, A, v), beta=2), (4, 2), (2, 5), (A.nnz,)),
    "eliminate_zeros": ("EliminateZeros", lambda ml, v: ml.eliminate_zeros(ml.relu(on(ml, A, v))), (A.nnz,)),
    "convert": ("Convert", lambda ml, v: ml.convert(ml.convert(on(ml, B, v), "coo"), "dense"), (B.nnz,)),
    "values": ("Values", lambda ml, v: ml.values(on(ml, A, v)), (A.nnz,)),
    "with_values": ("WithValues", lambda ml, v: on(ml, A, v), (A.nnz,)),
    "coo": ("SparseCooTensor", lambda ml, v: ml.sparse_coo_tensor(EDGES, v), (6,)),
    "csr": ("SparseCompressedTensor", lambda ml, v: ml.sparse_compressed_tensor([0, 3, 5], INDEX, v, layout="csr"), (5,)),
    "sparse attention": ("SparseAttention", lambda ml, q, k, v: ml.sparse_attention(q, k, v, A, heads=2), (2, 4, 4), (2, 5, 4), (2, 5, 6)),
    "attention": ("Attention", lambda ml, q, k, v, bias: ml.attention(q, k, v, heads=4, kv_heads=2, causal=True, bias=bias),
                  (2, 3, 8), (2, 5, 4), (2, 5, 6), (4, 1, 5)),
    "packed attention": ("Attention", lambda ml, q, k, v: ml.attention(q, k, v, lengths=[2, 0, 4], window=2), (6, 3), (6, 3), (6, 2)),
    **{score: graph(score) for score in ("dot", "gat", "gatv2")},
    "graph dropout": graph("dot", dropout=0.3, seed=5),
}
# fmt: on


def elements(result):
    return result.values if isinstance(result, matlane.SparseTensor) else result


def as_program(ml, function, count):
    p = ml.program()
    names = [f"x{i}" for i in range(count)]
    y = function(p, *map(p.input, names))
    return lambda *xs: p.run(**dict(zip(names, xs, strict=True)), outputs=y)


def assert_finite_differences(function, inputs):
    """Along one random direction for each input, by central differences."""
    y = elements(function(*inputs))
    seed = torch.randn_like(y)
    for i, gradient in enumerate(torch.autograd.grad(y, inputs, seed)):
        step = 1e-6 * torch.randn_like(gradient)
        with torch.no_grad():
            up, down = (
                elements(function(*inputs[:i], inputs[i] + way * step, *inputs[i + 1 :]))
                for way in (1, -1)
            )
        expected = ((up - down) * seed).sum().item() / 2
        assert gradient.any()
        assert (gradient * step).sum().item() == pytest.approx(expected, rel=1e-6, abs=1e-14), i


@pytest.mark.parametrize("case", CASES)
def test_a_program(ml, case):
    _, function, *shapes = CASES[case]
    assert_finite_differences(as_program(ml, function, len(shapes)), leaves(*shapes))


@pytest.mark.parametrize("case", CASES)
def test_single_calls(cpu, case):
    _, function, *shapes = CASES[case]
    assert_finite_differences(lambda *xs: function(cpu, *xs), leaves(*shapes))


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float16, 3e-2)])
def test_narrower_types_follow_float64(cpu, case, dtype, tolerance):
    _, function, *shapes = CASES[case]
    run = as_program(cpu, function, len(shapes))
    narrow = leaves(*shapes, dtype=dtype)
    wide = [x.detach().double().requires_grad_() for x in narrow]
    y, exact = elements(run(*narrow)), elements(run(*wide))
    seed = torch.randn_like(y)
    expected = torch.autograd.grad(exact, wide, seed.double())
    for actual, theirs in zip(torch.autograd.grad(y, narrow, seed), expected, strict=True):
        assert actual.dtype == dtype
        assert (actual - theirs).abs().max() <= tolerance * theirs.abs().max()


def test_the_cases_cover_every_gradient():
    assert {rpc for rpc, *_ in CASES.values()} == {
        rpc for rpc, signature in SIGNATURES.items() if signature.differentiable
    }
    assert set(FUNCTIONS.numbers) - set(SIGNATURES["Elementwise"].predicates) <= set(CASES)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda ml, x: ml.abs(x), torch.abs),
        (lambda ml, x: ml.relu(x), torch.relu),
        (lambda ml, x: ml.sqrt(ml.abs(x)), lambda x: x.abs().sqrt()),
        (lambda ml, x: ml.pow(x, 0), lambda x: x ** torch.tensor(0.0)),
        (lambda ml, x: ml.pow(0, ml.abs(x)), lambda x: torch.tensor(0.0) ** x.abs()),
        (lambda ml, x: ml.maximum(x, 1), lambda x: x.maximum(torch.tensor(1))),
        (lambda ml, x: ml.clip(x, 0, 1), lambda x: x.clip(0, 1)),
        (lambda ml, x: ml.max(x, 1), lambda x: x.amax(1)),
        (lambda ml, x: ml.min(x), torch.amin),
        (
            lambda ml, x: ml.segment_reduce(x, [0, 0], 1, "max"),
            lambda x: x.amax(0, keepdim=True),
        ),
    ],
)
def test_kinks_and_ties_are_pytorchs(ml, ours, theirs):
    x = torch.tensor([[0.0, 1, 1, -2], [0, 1, -2, 3]], requires_grad=True)
    (actual,), (expected,) = (torch.autograd.grad(y.sum(), x) for y in (ours(ml, x), theirs(x)))
    if expected.isnan().any():
        actual, expected = actual[x != 0], expected[x != 0]
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("shapes", [[(0, 3), (3, 2)], [(2, 0), (0, 2)], [(2, 3), (3, 0)]])
def test_empty_tensors_give_zeros(ml, shapes):
    inputs = leaves(*shapes)
    run = as_program(ml, lambda p, a, b: p.sum(p.tanh(p.gemm(a, b))), 2)
    for x, gradient in zip(inputs, torch.autograd.grad(run(*inputs), inputs), strict=True):
        assert gradient.shape == x.shape and not gradient.any()


def test_several_outputs_with_shared_unused_and_transposed_inputs(ml):
    inputs = x, w, unused = leaves((3, 4), (5, 4), 2)
    p = ml.program()
    h = p.gemm(p.input("x"), p.input("w"))
    values, indices = p.top_k(p.add(h, p.gemm(p.input("again"), p.input("w"))), 2)
    ignored = p.exp(p.input("unused"))
    outputs = [h, values, indices, ignored]
    h, values, indices, _ = p.run(x=x, again=x, w=w.T, unused=unused, outputs=outputs)
    assert not indices.requires_grad
    actual = torch.autograd.grad(h.square().sum() + values.sum(), inputs)
    loss = (x @ w.T).square().sum() + (2 * x @ w.T).topk(2).values.sum()
    torch.testing.assert_close(actual[:2], torch.autograd.grad(loss, [x, w]))
    assert not actual[2].any()


def lora(p, x, frozen, down, up):
    hidden = p.add(p.gemm(x, frozen), p.gemm(p.gemm(x, down), up))
    return p.mean(p.square(p.layer_norm(p.gelu(hidden), np.arange(64.0))))


def test_parameters_train_on_resident_weights_that_never_travel(cpu, monkeypatch):
    x, frozen = torch.randn(3, 2048).double(), torch.randn(2048, 64).double() / 45
    parameters = down, up = leaves((2048, 1), (1, 64))
    copies = [w.detach().clone().requires_grad_() for w in parameters]
    p = cpu.program()
    loss = lora(p, p.input("x"), cpu.put(frozen), down, up)

    sent = []
    (replica,) = cpu._session.replicas.listed()
    run = replica.transport.run
    monkeypatch.setattr(replica.transport, "run", lambda m, d: sent.append(m) or run(m, d))
    monkeypatch.setattr(replica.transport, "download", None)
    optimizer = torch.optim.SGD(parameters + copies, lr=1e-5)
    for _ in range(3):
        hidden = functional.gelu(x @ frozen + x @ copies[0] @ copies[1])
        expected = functional.layer_norm(hidden, [64], torch.arange(64.0).double()).square().mean()
        actual = p.run(x=x, outputs=loss)
        torch.testing.assert_close(actual, expected)
        optimizer.zero_grad()
        (actual + expected).backward()
        optimizer.step()
    torch.testing.assert_close(parameters, copies)
    assert [message.rpc for message in sent] == ["RunProgram"] * 6
    assert max(message.size for message in sent) < frozen.nbytes / 10


def test_a_new_seed_gives_the_backward_pass_the_same_new_mask(ml):
    (x,) = leaves(200)
    p = ml.program()
    y = p.dropout(p.input("x"), 0.5, seed=p.input("seed"))
    masks = []
    for seed in 1, 2:
        result = p.run(x=x, seed=seed, outputs=y)
        (gradient,) = torch.autograd.grad(result.sum(), x)
        assert torch.equal(gradient * x, result)
        masks.append(gradient)
    assert not torch.equal(*masks)


def test_under_autocast_gradients_have_the_parameters_dtype(cpu):
    inputs = x, w = leaves((3, 4), (4, 5), dtype=torch.float32)
    run = as_program(cpu, lambda p, a, b: p.gemm(a, b), 2)
    with torch.autocast("cpu", torch.bfloat16):
        actual, expected = run(x, w), x @ w
    assert actual.dtype == torch.bfloat16
    seed = torch.randn_like(actual)
    mine, theirs = (torch.autograd.grad(y, inputs, seed) for y in (actual, expected))
    torch.testing.assert_close(mine, theirs, rtol=2**-7, atol=0)


def test_asyncio(address):
    async def main(x):
        async with matlane.aio.connect(address) as ml:
            values, _ = await ml.top_k(x, 1)
            total = await as_program(ml, lambda p, a: p.sum(p.square(a)), 1)(x)
            (values + total).backward()

    x = torch.tensor([1.0, 3.0], requires_grad=True)
    asyncio.run(main(x))
    assert x.grad.tolist() == [2, 7]


def test_a_gradient_operator_inside_a_program_is_refused_by_name(cpu):
    (x,) = leaves((2, 2))
    y = as_program(cpu, lambda p, a: p.softmax_grad(a, a), 1)(x)
    with pytest.raises(matlane.Unimplemented, match=r"step 0 \(SparseSoftmaxGrad\).* no gradient"):
        y.sum().backward()


def run_raw(address, grad, **backward):
    """The backward pass of square(x) for x = [1, 2], as a generated client would ask for it."""
    floats, integers = (
        {"dtype": t, "shape": [2], "numbers": [1, 2]} for t in ("DTYPE_FLOAT32", "DTYPE_INT32")
    )
    request = message("RunProgramRequest")(
        options={"numbers": True},
        inputs=[{"dense": x} for x in (floats, integers, {**floats, **grad})],
        steps=[{"elementwise": {"function": "FUNCTION_SQUARE", "a": {"input": 0}}}],
        outputs=[{"step_result": {}}],
        backward={"output_gradients": [2], "with_respect_to": [0], **backward},
    )
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        reply = channel.unary_unary(f"/{SERVICE.full_name}/RunProgram")(request.SerializeToString())
    return [list(x.dense.numbers) for x in message("OperatorReply").FromString(reply).results]


def test_a_generated_client_gets_gradients(address):
    assert run_raw(address, {"numbers": [10, 100]}) == [[20, 400]]
    assert run_raw(address, {}, output_gradients=[-1]) == [[0, 0]]


@pytest.mark.parametrize(
    ("grad", "backward", "error"),
    [
        ({"shape": [2, 1]}, {}, r"gradient of outputs\[0\].* must be dense with shape \[2\]"),
        ({}, {"output_gradients": []}, "has 0 entries, but there are 1 outputs"),
        ({}, {"output_gradients": [3]}, "output_gradients has 3, but there are 3 inputs"),
        ({}, {"with_respect_to": [-1]}, "with_respect_to has -1"),
        ({}, {"with_respect_to": []}, "with_respect_to is empty"),
        ({}, {"with_respect_to": [1]}, r"gradient of inputs\[1\].* int32"),
    ],
)
def test_a_wrong_backward_request_is_named(address, grad, backward, error):
    with pytest.raises(grpc.RpcError, match=error) as caught:
        run_raw(address, grad, **backward)
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
