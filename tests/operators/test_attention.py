"""Dense attention and its gradient, against PyTorch in float64."""

import math

import numpy as np
import pytest
import torch
from servers import Server

import matlane

# Beside the rounding of the result itself.
TOLERANCES = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 1e-5, torch.bfloat16: 1e-5}
NAMES = "y", "dq", "dk", "dv", "dbias"


def visible(queries, keys, causal=False, window=None, lengths=None):
    distance = torch.arange(keys) - (torch.arange(queries)[:, None] + keys - queries)
    seen = distance.abs() < (window or math.inf)
    if causal:
        seen &= distance <= 0
    if lengths is not None:
        sequence = torch.repeat_interleave(torch.as_tensor(lengths).long())
        seen &= sequence[:, None] == sequence
    return seen


def expected(q, k, v, grad, heads=None, kv_heads=None, scale=None, bias=None, **band):
    """The result, and the gradients."""
    leaves = [x.detach().double().requires_grad_() for x in (q, k, v, bias) if x is not None]
    counts = heads or 1, kv_heads or heads or 1, kv_heads or heads or 1
    split = [
        x.unflatten(-1, (count, x.shape[-1] // count)).transpose(-2, -3)
        for x, count in zip(leaves, counts, strict=False)
    ]
    mask = torch.zeros(q.shape[-2], k.shape[-2], dtype=torch.float64)
    if bias is not None:
        added = leaves[3] if bias.is_floating_point() else torch.where(bias, 0, -math.inf)
        mask = mask + added
        mask = mask if heads else mask.unsqueeze(-3)
    mask = mask.masked_fill(~visible(*mask.shape[-2:], **band), -math.inf)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        y = torch.nn.functional.scaled_dot_product_attention(
            *split, mask, scale=scale, enable_gqa=True
        )
    y = y.transpose(-2, -3).flatten(-2)
    return y.detach(), *torch.autograd.grad(y, leaves, grad.double(), materialize_grads=True)


def both(ml, q, k, v, grad, **options):
    return ml.attention(q, k, v, **options), *ml.attention_grad(q, k, v, grad, **options)


def check(ml, q, k, v, grad, **options):
    wanted = expected(q, k, v, grad, **options)
    for name, actual, exact in zip(NAMES, both(ml, q, k, v, grad, **options), wanted, strict=False):
        assert actual.dtype == q.dtype
        torch.testing.assert_close(
            actual.double(),
            exact,
            rtol=max(torch.finfo(q.dtype).eps / 2, TOLERANCES[q.dtype]),
            atol=TOLERANCES[q.dtype],
            msg=lambda text, name=name: f"{name} of {q.shape}, {v.shape}, {options}: {text}",
        )


def operands(batch, queries, keys, heads=1, kv_heads=1, depth=3, width=2, dtype=torch.float32):
    """q, k, v and a gradient."""
    shapes = (queries, heads * depth), (keys, kv_heads * depth), (keys, kv_heads * width)
    return [torch.randn(*batch, *shape).to(dtype) for shape in (*shapes, (queries, heads * width))]


def random_case(random, dtype, most_tokens, most_depth):
    def upto(most):
        return int(random.integers(1, most + 1))

    def sometimes():
        return random.random() < 0.4

    batch = [upto(2) for _ in range(upto(3) - 1)]
    queries, keys = upto(random.choice([4, most_tokens])), upto(most_tokens)
    options = {"causal": sometimes()}
    kv_heads = heads = 1
    if not sometimes():
        kv_heads = upto(2)
        heads = kv_heads * upto(2)
        options |= {"heads": heads, "kv_heads": kv_heads}
    if sometimes():
        options["window"] = upto(keys)
    if sometimes():
        options["scale"] = random.uniform(-0.5, 0.5)
    if sometimes():
        queries = keys
        options["lengths"] = np.diff([0, *np.sort(random.integers(0, keys + 1, upto(5))), keys])
    if not sometimes():
        scores = [*batch, *[heads] * ("heads" in options), queries, keys]
        shape = [1 if sometimes() else size for size in scores[upto(len(scores)) - 1 :]]
        keep = torch.rand(shape) < 0.7
        added = torch.randn(shape).masked_fill(~keep, -math.inf)
        options["bias"] = keep if sometimes() else added.to(dtype if sometimes() else torch.float32)
    depths = upto(most_depth), upto(most_depth)
    return operands(batch, queries, keys, heads, kv_heads, *depths, dtype), options


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_random_cases(ml, random, dtype):
    for _ in range(6):
        tensors, options = random_case(random, dtype, 12, 5)
        check(ml, *tensors, **options)


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_random_cases_of_many_tiles_on_the_cpu(cpu, random, dtype):
    for _ in range(30):
        tensors, options = random_case(random, dtype, 300, 70)
        check(cpu, *tensors, **options)


@pytest.mark.parametrize("bias_shape", [(2, 1, 3, 4), (3, 1, 1), (2, 1, 1, 4)])
def test_a_bias_that_skips_a_batch_dimension(ml, random, bias_shape):
    check(ml, *operands([2, 3], 3, 4), bias=torch.randn(bias_shape))


@pytest.mark.parametrize("bias_shape", [(2, 1, 2, 130, 70), (3, 1, 130, 70)])
def test_a_large_bias_that_skips_a_batch_dimension_on_the_cpu(cpu, random, bias_shape):
    check(cpu, *operands([2, 3], 130, 70, 2, 2), heads=2, bias=torch.randn(bias_shape))


def test_the_highest_rank_on_the_cpu(cpu, random):
    bias = torch.randn(2, 1, 2, 1, 2, 2, 1, 2)
    check(cpu, *operands([2] * 6, 2, 2, 2, 2), heads=2, bias=bias)


@pytest.mark.parametrize("queries", [1, 7])
@pytest.mark.parametrize("junk", [math.nan, math.inf])
@pytest.mark.parametrize("bias", [lambda keep: keep, lambda keep: keep.float().log()])
def test_an_excluded_key_takes_no_part(ml, random, queries, junk, bias):
    q, k, v, grad = operands([], queries, 9)
    keep = torch.arange(9) % 3 != 1
    clean = both(ml, q, k, v, grad, bias=bias(keep))
    k[~keep], v[~keep] = junk, junk
    for actual, wanted in zip(both(ml, q, k, v, grad, bias=bias(keep)), clean, strict=True):
        assert torch.equal(actual, wanted)
    assert not clean[2][~keep].any()
    assert not clean[3][~keep].any()


def test_nan_reaches_only_the_queries_that_see_it(ml, random):
    q, k, v, _ = operands([], 12, 12)
    v[5] = math.nan
    y = ml.attention(q, k, v, causal=True, window=3)
    assert y.isnan().all(dim=1).tolist() == [5 <= i < 8 for i in range(12)]
    assert y[:5].isfinite().all()
    assert y[8:].isfinite().all()


def test_a_query_with_no_key_gives_zeros_whatever_it_holds(ml, random):
    q, k, v, grad = operands([], 8, 5)
    wanted = expected(q, k, v, grad, causal=True)
    q[:3], grad[:3] = math.nan, math.inf
    results = both(ml, q, k, v, grad, causal=True)
    for actual, exact in zip(results, wanted, strict=True):
        torch.testing.assert_close(actual, exact.float())
    assert not results[0][:3].any()
    assert not results[1][:3].any()


def test_a_huge_finite_bias_leaves_the_weights_equal(ml, random):
    q, k, v, grad = operands([], 6, 4)
    y, _, _, dv, _ = both(ml, q, k, v, grad, bias=torch.full((4,), torch.finfo(torch.float32).min))
    torch.testing.assert_close(y, v.mean(dim=0).expand(6, -1))
    torch.testing.assert_close(dv, (grad.sum(dim=0) / 4).expand(4, -1))


@pytest.mark.parametrize(
    "sizes", [([0], 3, 4), ([2], 0, 4), ([2], 3, 0), ([], 3, 4, 2, 1, 3, 0)], ids=str
)
def test_empty_shapes_give_zeros(ml, random, sizes):
    q, k, v, grad = operands(*sizes)
    bias = torch.ones(k.shape[-2])
    heads = {"heads": 2, "kv_heads": 1} if len(sizes) > 3 else {}
    results = both(ml, q, k, v, grad, bias=bias, **heads)
    for actual, like in zip(results, (grad, q, k, v, bias), strict=True):
        assert torch.equal(actual, torch.zeros_like(like))


def test_a_depth_of_zero_averages_the_values(ml, random):
    check(ml, *operands([], 5, 4, depth=0), scale=1, causal=True)


def test_a_gradient_agrees_with_finite_differences(ml, random):
    q, k, v, grad = operands([], 5, 6, 2, 1, dtype=torch.float64)
    point = [q, k, v, torch.randn(5, 6, dtype=torch.float64)]
    options = {"heads": 2, "kv_heads": 1, "causal": True}
    gradients = ml.attention_grad(q, k, v, grad, bias=point[3], **options)
    for i, gradient in enumerate(gradients):
        step = torch.randn_like(gradient) * 1e-6
        ends = [[x + sign * step if j == i else x for j, x in enumerate(point)] for sign in (1, -1)]
        ahead, behind = (ml.attention(*end[:3], bias=end[3], **options) for end in ends)
        slope = ((ahead - behind) * grad).sum() / 2
        torch.testing.assert_close(slope, (gradient * step).sum(), rtol=1e-6, atol=1e-14)


def test_integer_operands_take_the_float_dtype(ml, random):
    q, _, _, _ = operands([], 3, 4)
    k, v = torch.randint(-2, 3, (2, 4, 3))
    assert torch.equal(ml.attention(q, k, v), ml.attention(q, k.float(), v.float()))


def test_resident_operands_and_lengths(ml, random):
    q, k, v, _ = operands([], 9, 9)
    lengths, bias = torch.tensor([4, 0, 5], dtype=torch.int32), torch.rand(9, 9) < 0.8
    wanted = ml.attention(q, k, v, lengths=lengths, bias=bias)
    *factors, lengths, bias = map(ml.put, (q, k, v, lengths, bias))
    for _ in range(2):
        np.testing.assert_array_equal(ml.attention(*factors, lengths=lengths, bias=bias), wanted)
    with pytest.raises(matlane.InvalidArgument, match="lengths add up to 9, but q has 8 tokens"):
        ml.attention(q[1:], k[1:], v[1:], lengths=lengths)


def test_a_program_reads_slices_of_one_projection(ml, random):
    x, grad = torch.randn(2, 7, 14), torch.randn(2, 7, 6)
    p = ml.program()
    doubled = p.multiply(p.input("x"), 2)
    q, k, v = (p.slice(doubled, -1, start, stop) for start, stop in ((0, 8), (8, 12), (11, 14)))
    options = {"heads": 2, "kv_heads": 1, "causal": True}
    lengths = p.slice(p.input("lengths"), step=-1)
    outputs = both(p, q, k, v, grad, lengths=lengths, **options)
    for given in [3, 4], [6, 1]:
        results = p.run(x=x, lengths=np.array(given), outputs=outputs)
        parts = 2 * x[..., :8], 2 * x[..., 8:12], 2 * x[..., 11:]
        wanted = expected(*parts, grad, lengths=given[::-1], **options)
        for actual, exact in zip(results, wanted, strict=True):
            torch.testing.assert_close(actual, exact.float())


@pytest.fixture
def limited():
    server = Server("--memory-limit", "200MiB")
    with matlane.connect(server.address, timeout=60, use_environment=False) as client:
        yield client
    server.kill()


def test_no_array_of_scores_is_held_unless_a_bias_wants_its_gradient(limited):
    """The scores would take 256 MiB."""
    q, k, v, grad = operands([], 8192, 8192)
    options = {"window": 20, "bias": torch.zeros(8192)}
    p = limited.program()
    dq, dk, dv, dbias = p.attention_grad(q, k, v, grad, **options)
    gradients = p.run(outputs=[dq, dk, dv])
    with pytest.raises(matlane.ResourceExhausted):
        p.run(outputs=dbias)
    options["bias"] = torch.ones(8192, dtype=torch.bool)
    *same, zeros = limited.attention_grad(q, k, v, grad, **options)
    assert all(map(torch.equal, gradients, same))
    assert torch.equal(zeros, torch.zeros(8192))


def test_work_skips_what_a_window_or_lengths_exclude_on_the_cpu(cpu):
    """Over all pairs, either would take many minutes."""
    x = torch.ones(1 << 19, 1)
    for options in {"window": 2}, {"lengths": np.full(1 << 16, 8)}:
        y, _, _, dv = both(cpu, x, x, x, x, **options)
        torch.testing.assert_close(y, x)
        torch.testing.assert_close(dv[2:-2], x[2:-2])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"q": torch.ones(6)}, "q has shape"),
        ({"q": torch.eye(6).to_sparse()}, "q .*dense"),
        ({"k": torch.ones(5, 4)}, r"k has shape \[5, 4\], but must be \[5, 6\]"),
        ({"k": torch.ones(5, 6).double()}, "k is float64"),
        ({"v": torch.ones(4, 4)}, "v has shape .* may differ only in their last dimension"),
        ({"heads": 4}, "heads is 4, but must be positive and divide q's last dimension"),
        ({"heads": 0}, "heads is 0"),
        ({"heads": 3}, "v has shape .* must divide into 3 heads"),
        (
            {"heads": 3, "kv_heads": 2},
            r"kv_heads is 2, but must be positive and divide heads \(3\)",
        ),
        ({"window": 0}, "window is 0, but must be positive"),
        ({"scale": 1e60}, "scale is 1e.60, which float32 cannot hold"),
        ({"lengths": [2, 2]}, "lengths add up to 4, but q has 5 tokens"),
        ({"lengths": [2**62] * 4 + [5]}, "lengths add up to"),
        ({"lengths": [6, -1]}, r"lengths\[1\] is -1"),
        ({"lengths": [[5]]}, "lengths has shape .* one dimension"),
        ({"lengths": torch.tensor([5.0])}, "lengths is float32, but must hold integers"),
        ({"q": torch.ones(3, 6), "lengths": [3]}, "q has 3 and k has 5"),
        ({"bias": torch.ones(2, 5, 5)}, "bias has shape"),
        ({"bias": torch.ones(5, dtype=torch.int64)}, "bias is int64, but must be a float"),
    ],
)
def test_refusals(cpu, changes, message):
    given = {"q": torch.ones(5, 6), "k": torch.ones(5, 6), "v": torch.ones(5, 4)} | changes
    with pytest.raises(matlane.InvalidArgument, match=message):
        cpu.attention(**given)
    with pytest.raises(matlane.InvalidArgument, match=message):
        cpu.attention_grad(**given, grad=torch.ones(given["q"].shape[0], 4))


def test_a_gradient_of_the_wrong_shape_is_refused(cpu):
    q, k, v, _ = operands([], 3, 4)
    with pytest.raises(matlane.InvalidArgument, match="grad has shape"):
        cpu.attention_grad(q, k, v, q)
