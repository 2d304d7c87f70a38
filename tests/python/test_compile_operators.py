"""Each lowering and decomposition gives PyTorch's results and gradients, on the server alone."""

import math

import pytest
import torch
from compiled import assert_same, compiled, last_placement
from torch.nn import functional as F  # noqa: N812

import matlane

sdpa = F.scaled_dot_product_attention


def maps(x, w, ids):
    kinks = x.round() if not x.requires_grad else x * (ids[:, :1, None] > 1)
    return (
        [
            f(x)
            for f in (torch.neg, torch.abs, torch.exp, torch.expm1, torch.sin, torch.erf, F.silu)
        ],
        [f(x.abs() + 1) for f in (torch.sqrt, torch.rsqrt, torch.log, torch.log1p)],
        [
            f(kinks)
            for f in (F.relu, F.leaky_relu, F.relu6, F.hardtanh, F.elu, F.selu, F.logsigmoid)
        ],
        [F.softplus(400 * x), F.mish(x), F.glu(x), F.gelu(x), F.gelu(x, approximate="tanh")],
        [
            2 - x,
            2 / x,
            2**x,
            x**3,
            x.add(w[0], alpha=3),
            x.addcmul(x, w[1], value=2),
            x / ids.sum(),
        ],
        [x.clamp(-0.5, 0.5), x.clamp(max=w[0]), x.maximum(w[0]), torch.where(x > 0, x, 0.5)],
        [x.masked_fill(~(x < 0) & (x != 1), -math.inf), (x > 0) ^ (x > 1), x.isnan() | x.isinf()],
    )


def shapes(x, w, ids):
    return (
        [y * 2 for y in (x.flatten(1), x.permute(2, 0, 1), x[1, ::2, -3:], x[:, None], w.t())],
        [y + 1 for y in (*x.split([2, 4], -1), *x.chunk(2, -1), *w[:2].unbind(), x[:, 1:1])],
        [torch.cat([x, torch.tensor([]), x[:, :1].half()], 1), torch.stack([x, x], 2)],
        [x.flip(0, 2), x.roll(2, 2), x.repeat(2, 1, 2), x.repeat_interleave(2, 1), x.tril(1)],
        [
            F.pad(x, (1, -2, 0, 3), value=7),
            x.new_full((2,), 3),
            torch.ones_like(ids),
            x[:1].expand_as(x) + 0,
        ],
        [
            torch.arange(2, x.shape[1] + 9, 3),
            torch.arange(0, 1, 0.3),
            torch.tensor([[1.5, 2]]) * w[0, :2],
        ],
    )


def reductions(x, w, ids):
    zero_row = x * (ids[:, :1, None] > 1)
    return (
        [x.sum(), x.sum((0, 2), keepdim=True), x.mean(1), x.amax(1), x.min(), (x > 0).sum(1)],
        [x.argmax(), x.argmin(1), *zero_row.max(2), *zero_row.min(1, keepdim=True), *x.topk(2)],
        [x.var(1), zero_row.std(2, correction=0), zero_row.norm(dim=2), F.normalize(x, p=1)],
        [x.softmax(1), x.log_softmax(-1), x.logsumexp(0), (x > 1).any(1), (x > -1).all()],
        [
            F.cross_entropy(x[:, 0], ids[:, 0], w[0].detach().abs(), ignore_index=1),
            F.mse_loss(x, x * x),
        ],
        [F.binary_cross_entropy_with_logits(30 * x, (x > 1).to(x.dtype)), ids.cumsum(1)],
    )


def indexing(x, w, ids):
    rows = torch.arange(x.shape[0])
    by_slice = ids[:, :1, None].expand_as(x)
    return (
        [F.embedding(ids, w, padding_idx=1), w.index_select(1, ids[0]), w[-1 - ids], w[ids, ids]],
        [x.gather(2, ids[:, :, None]), x[rows, :, ids[:, 0]], x[:, 0][rows[:, None], ids]],
        [
            w.index_add(1, ids[:, 0], x[:, 0].t(), alpha=2),
            x.new_zeros(6, *x.shape[1:]).scatter_add(0, by_slice, x),
        ],
    )


def layers(x, w, ids):
    image, statistics = x.unsqueeze(1).expand(-1, 2, -1, -1), w.detach().abs()
    return (
        [
            F.linear(x, w, w[0]),
            x @ w[0],
            w[0] @ w[1],
            x.mT @ x,
            torch.addmm(w, w, w, beta=2, alpha=3),
        ],
        [
            torch.einsum("bij,jk->bki", x, w),
            F.conv2d(image, w[:4].reshape(2, 2, 2, 3), w[0, :2], (2, 3)),
        ],
        [F.layer_norm(x, (6,), w[0], w[1]), F.layer_norm(w, (6, 6)), F.rms_norm(x, (6,), w[0])],
        [
            F.group_norm(x.mT, 2, w[0], w[1]),
            F.batch_norm(x.mT, statistics[0], statistics[1], w[2], w[3]),
        ],
        torch.lstm_cell(x[:, 0], (x[:, 1, :1], x[:, 2, :1]), w[:4], w[2:, :1], w[0, :4], w[1, :4]),
        torch.gru_cell(x[:, 0], x[:, 1, :2], w, w[:, :2]),
        F.interpolate(image.detach(), (4, 9), mode="bilinear"),
    )


def attentions(x, w, ids):
    q = (x @ w).unflatten(2, (2, 3)).transpose(1, 2)
    k = q.sin().contiguous()
    # Some queries have no key.
    mask = ((ids > 1) & (ids[:, :1] > 1))[:, None, None]
    return (
        [sdpa(q, q, q), sdpa(q, k, k, mask), sdpa(x, x, x, x[..., 0].unsqueeze(1), scale=2.0)],
        [sdpa(q, k, k, is_causal=True), sdpa(q[:, :, :2], k, k, is_causal=True)],
        [sdpa(q, k[:, :1], k[:, :1], enable_gqa=True), sdpa(q, k[:1], k[:1], mask)],
    )


def operands(batch, length, dtype=torch.float64):
    ids = torch.arange(batch * length).reshape(length, batch).t() % 6
    return torch.randn(batch, length, 6, dtype=dtype), torch.randn(6, 6, dtype=dtype), ids


@pytest.mark.parametrize("f", [maps, shapes, reductions, indexing, layers, attentions])
def test_results_and_gradients(ml, random, f):
    fast = compiled(f, ml, fullgraph=True, dynamic=False)
    assert_same(f, fast, *operands(3, 5), rtol=1e-7, atol=1e-9)
    assert last_placement().calls == 1


def test_casts_and_integers(ml):
    def f(x, n):
        integers = torch.int64, torch.int32, torch.int8, torch.uint8, torch.bool
        return (
            [g(x) for g in (torch.round, torch.floor, torch.ceil, torch.trunc, torch.sign)],
            [x.long(), x.bool(), x.bfloat16() * 0.1, x.half() == 0.1, x + 1e-50, x.double()],
            x.abs().log2(),
            [n.to(dtype) for dtype in integers],
            [n.byte() + 300, n.int() * n.int(), n / 2, n + 0.5, n.relu(), n.cumsum(0), n.argmin()],
        )

    x = torch.tensor([-2.5, -1.5, -0.6, -0.0, 0.1, 0.5, 1.5, 2.7, 8388609, -3e15])
    n = torch.tensor([0, -1, 127, 128, -129, 256, 2**31, -(2**40) - 3, 2**63 - 1, -(2**63)])
    assert_same(f, compiled(f, ml, dynamic=False), x, n, grad=False, rtol=0, atol=0)


@pytest.mark.parametrize(
    "look_up",
    [
        lambda w, i: F.embedding(i, w),
        lambda w, i: w.index_select(0, i[0]),
        lambda w, i: w.gather(1, i),
        lambda w, i: w[i * 0, i * 5],
    ],
)
def test_an_index_that_pytorch_refuses_is_refused(ml, look_up):
    fast = compiled(look_up, ml, dynamic=False)
    for index in -1, 4:
        arguments = torch.ones(4, 4), torch.tensor([[0, index], [0, 0]])
        with pytest.raises((IndexError, RuntimeError)):
            look_up(*arguments)
        with pytest.raises(matlane.InvalidArgument, match="out of range"):
            fast(*arguments)


def spelt_out_attention(x, w, ids):
    scores = x @ (x @ w).mT / 2 + x[..., :1].mT
    return scores.masked_fill((ids == 1)[:, None], -math.inf).softmax(-1) @ x


def gelu_with_cube(x, cube):
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + cube * x**3)))


@pytest.mark.parametrize(
    ("f", "steps"),
    [
        (lambda x, w, _: w[0] * (x * (x.pow(2).mean(-1, True) + 1e-6).rsqrt()), "rms_norm"),
        (lambda x, *_: gelu_with_cube(x, 0.044715), "gelu"),
        (lambda x, *_: x * 0.5 * (1 + torch.erf(x / math.sqrt(2))), "gelu"),
        (lambda x, *_: x * x.sigmoid(), "silu"),
        (spelt_out_attention, "attention"),
        # These are nearly the same.
        (lambda x, *_: x * (x.pow(2).mean(1, True) + 1e-6).rsqrt(), "rsqrt"),
        (lambda x, *_: gelu_with_cube(x, 0.05), "tanh"),
        (lambda x, *_: ((x @ x.mT + x[..., :1].mT) * 2).softmax(-1) @ x, "softmax"),
        (lambda x, *_: (x @ x.mT).softmax(-2) @ x, "softmax"),
    ],
)
def test_spelt_out_layers_reach_the_fused_operators(ml, random, f, steps):
    assert_same(f, compiled(f, ml, dynamic=False), *operands(3, 5), rtol=1e-7, atol=1e-9)
    assert last_placement().on_server.keys() & {
        *["rms_norm", "gelu", "silu", "attention", "rsqrt", "tanh", "softmax"]
    } == {steps}


def test_attention_with_dropout_keeps_its_mean(ml, random):
    q = torch.randn(1, 1, 4, 8).expand(4000, 1, 4, 8)
    dropped = compiled(lambda q: sdpa(q, q, q, dropout_p=0.25), ml, dynamic=False)(q)
    assert not dropped[0].equal(dropped[1])
    torch.testing.assert_close(dropped.mean(0), sdpa(q, q, q)[0], rtol=0, atol=0.08)
