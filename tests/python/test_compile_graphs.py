"""torch.compile on graphs that write in place, share memory, or have nodes that Matlane lacks."""

import random as python_random

import pytest
import torch
from compiled import assert_same, compiled, last_placement, outcome
from torch.utils.checkpoint import checkpoint

import matlane
from matlane._torch_compile.splitting import Split

# Each takes two tensors of 4 x 4, and gives one.
LINES = [
    "{a} @ {b} / 3",
    "{b}.t() @ {a} / 3",
    "({a} * {b}).tanh()",
    "{a} + 1",
    "{a}.t()",
    "{a}.clone()",
    "{a}.contiguous()",
    "{a}.reshape(2, 8).reshape(4, 4)",
    "{a}.detach() * 1",
    "{a}[:1].expand(4, 4) + 0",
    "{a}.softmax(0)",
    # Matlane lacks these.
    "{a}.sort().values",
    "{a}.atan()",
    "{a}.unfold(0, 4, 1)[0]",
]
WRITES = [
    "{a}.add_({b} * 2)",
    "{a}.mul_(0.5)",
    "{a}[1:3] = {b}[:2] + 1",
    "{a}[:, -1] = 2.0",
    "{a}.t()[0].sub_(1)",
    "{a}[::2].zero_()",
    "{a}.masked_fill_({b} > 0, -1)",
    "{a}.atan_()",
]


def random_function(seed):
    random = python_random.Random(seed)
    names, lines = ["x", "y"], []
    for _ in range(12):
        a, b = random.choice(names[-4:]), random.choice(names)
        if random.random() < 0.3:
            lines.append(random.choice(WRITES).format(a=a, b=b))
            continue
        names.append(f"v{len(names)}")
        line = f"{names[-1]} = {random.choice(LINES).format(a=a, b=b)}"
        if random.random() < 0.1 and "()" not in line and "reshape" not in line:
            line = f"with torch.no_grad(): {line}"
        lines.append(line)
    source = "\n    ".join(["def f(x, y):", *lines, f"return {', '.join(names[2::2])},"])
    scope = {"torch": torch}
    exec(source, scope)
    return scope["f"], source


def check_random_graph(ml, seed):
    function, source = random_function(seed)
    torch.manual_seed(seed)
    x, y = torch.randn(2, 4, 4, dtype=torch.float64)
    try:
        outcome(function, (x, y), grad=True)
        grad = True
    except RuntimeError:
        # It overwrites what a gradient needs.
        grad = False
    fast = compiled(function, ml, strict=False, fullgraph=True, dynamic=False)
    try:
        assert_same(function, fast, x, y, grad=grad)
        with torch.no_grad():
            # The results share memory as PyTorch's do, with one another and with the arguments.
            pairs = [(f, x.clone(), y.clone()) for f in (function, fast)]
            expected, actual = ((*f(a, b), a, b) for f, a, b in pairs)
            for results in expected, actual:
                for i, result in enumerate(results):
                    result.add_(2**i)
        torch.testing.assert_close(actual, expected, check_stride=True)
    except AssertionError as error:
        raise AssertionError(f"{source}\n{error}") from None
    return last_placement().calls


@pytest.mark.parametrize("every_call", [False, True])
def test_random_graphs(ml, monkeypatch, every_call):
    if every_call:
        monkeypatch.setattr(Split, "nodes_of_slight_calls", lambda self: set())
    calls = [check_random_graph(ml, 2 * seed + every_call) for seed in range(12)]
    assert max(calls) > 1


def test_what_matlane_lacks_stays_in_pytorch_and_is_named(ml):
    def f(x, w):
        return (x @ w).relu().sort().values @ w + x.atan()

    x, w = torch.randn(2, 5, 5)
    assert_same(f, compiled(f, ml, strict=False), x, w)
    placement = last_placement()
    assert placement.calls == 2
    assert placement.on_server == {"gemm": 2, "relu": 1, "add": 1}
    assert placement.in_pytorch == {"aten.sort.default": 1, "aten.atan.default": 1}
    assert "in PyTorch: 1 × aten.atan.default" in str(placement)
    assert __file__ in placement.source

    with pytest.raises(matlane.Unimplemented, match=r"aten\.sort\.default; aten\.atan"):
        compiled(f, ml)(x, w)


def test_maps_between_pytorchs_operators_are_not_worth_a_call(ml):
    def f(x, w):
        return x.atan().relu().atan() @ w

    assert_same(f, compiled(f, ml, strict=False), *torch.randn(2, 5, 5))
    assert last_placement().on_server == {"gemm": 1}
    assert "relu, which is too little work for a call" in last_placement().in_pytorch


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return -3 * grad


def with_own_gradient(x, w):
    return Reversed.apply(x @ w) @ w


def with_checkpoint(x, w):
    return checkpoint(torch.mm, x @ w, w, use_reentrant=False) @ w


def with_vmap(x, w):
    return torch.vmap(lambda row: row @ w * 2)(x @ w) @ w


def with_complex_numbers(x, w):
    return torch.view_as_real(torch.view_as_complex((x @ w).view(4, 2, 2)) * 1j).flatten(1) @ w


def with_sizes_from_data(x, w):
    y = x @ w
    return y[y > 0].sum() * (y @ w)


def with_data(x, w):
    y = x @ w
    return y.data @ w + y


def with_shapes_in_place(x, w):
    y = x @ w
    row = y[0]
    y.t_().unsqueeze_(0)
    return y @ w, y.atan(), row


def with_out(x, w):
    y = torch.empty(4, 4)
    with torch.no_grad():
        torch.add(x @ w, 1, out=y)
    return y @ w


def with_inference_mode(x, w):
    with torch.inference_mode():
        y = x @ w
    return y + x @ w


@pytest.mark.parametrize(
    "f",
    [
        with_own_gradient,
        with_checkpoint,
        with_vmap,
        with_complex_numbers,
        with_sizes_from_data,
        with_data,
        with_shapes_in_place,
        with_out,
        with_inference_mode,
    ],
)
def test_pytorchs_features_keep_their_meaning(ml, random, f):
    fast = compiled(f, ml, strict=False, fullgraph=True)
    assert_same(f, fast, *torch.randn(2, 4, 4), rtol=1e-5, atol=1e-5)
    assert last_placement().on_server["gemm"] >= 1


def test_arguments_that_overlap_only_in_a_later_call(ml):
    def f(x, y):
        before = y @ y
        x.add_(1)
        return before + y.t() @ y

    fast = compiled(f, ml, strict=False, dynamic=False)
    fast(torch.ones(3, 3), torch.ones(3, 3))
    memory = torch.ones(3, 3)
    assert fast(memory, memory.view(3, 3)).tolist() == [[15] * 3] * 3


def test_batch_norm_updates_its_statistics(ml, random):
    model, twin = (
        torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3)) for _ in "ab"
    )
    twin.load_state_dict(model.state_dict())
    fast = compiled(model, ml, strict=False)
    for training in True, False, True, False:
        model.train(training), twin.train(training)
        x = torch.randn(8, 3)
        torch.testing.assert_close(fast(x), twin(x))
    torch.testing.assert_close(model.state_dict(), twin.state_dict())


def test_autocast(ml, random):
    def f(x, w):
        with torch.autocast("cpu", enabled=False):
            exact = x @ w
        y = torch.nn.functional.linear(x, w).relu()
        return y, exact, torch.inner(x, w), torch.einsum("ij,jk->ik", y, w)

    fast = compiled(f, ml)
    with torch.autocast("cpu"):
        x, w = torch.randint(-4, 4, (2, 4, 4)).float()
        assert [y.dtype for y in fast(x, w)[:2]] == [torch.bfloat16, torch.float32]
        assert_same(f, fast, x, w, grad=False)


@pytest.mark.parametrize("dynamic", [None, True])
def test_new_sizes_need_no_compilation(ml, random, dynamic):
    def f(x, w):
        batch, length, width = x.shape
        heads = (x @ w).view(batch, length, 2, -1).transpose(1, 2).reshape(2 * batch, length, -1)
        return heads[:, : length // 2 + 1] / length + torch.arange(width // 2)

    fast, w = compiled(f, ml, dynamic=dynamic), torch.nn.Parameter(torch.randn(6, 6))
    fast(torch.randn(3, 9, 6), w)
    with torch.compiler.set_stance("fail_on_recompile"):
        for batch, length in (2, 4), (7, 30), (5, 5):
            x = torch.randn(batch, length, 6)
            torch.testing.assert_close(fast(x, w), f(x, w))


def test_numbers_that_change_between_calls(ml, random):
    def f(x, count, temperature):
        return (x @ x)[:count] / temperature + count, count * 2

    fast, x = compiled(f, ml), torch.randn(5, 5)
    for count in 2, 3:
        assert_same(f, fast, x, count, count / 7)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same(f, fast, x, 4, 0.9)


def test_dropout_follows_pytorchs_seed_and_its_gradient_the_same_mask(ml):
    def f(x):
        return torch.nn.functional.dropout(x, 0.25), torch.nn.functional.dropout(x, 0.25)

    fast, x = compiled(f, ml), torch.ones(4000, requires_grad=True)
    torch.manual_seed(3)
    (first, second), (later, _) = fast(x), fast(x)
    torch.manual_seed(3)
    assert fast(x)[0].equal(first) and not first.equal(second) and not first.equal(later)
    assert (first == 0).float().mean() == pytest.approx(0.25, abs=0.03)
    assert torch.autograd.grad(first.sum(), x)[0].equal(first)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"options": {"stict": True}}, TypeError, "did you mean 'strict'"),
        ({"options": {"address": "x"}}, TypeError, "did you mean 'server'"),
        ({"options": {"server": 50051}}, matlane.InvalidArgument, "server must be an address"),
        ({"mode": "max-autotune"}, matlane.InvalidArgument, "has no modes"),
    ],
)
def test_bad_options(settings, error, message):
    torch.compiler.reset()
    with pytest.raises(error, match=message):
        torch.compile(lambda x: x + 1, backend="matlane", **settings)(torch.ones(2))


def test_the_server_may_be_an_address_or_come_from_the_environment(address, monkeypatch):
    assert compiled(lambda x: x + 1, address)(torch.ones(2)).tolist() == [2, 2]
    monkeypatch.setenv("MATLANE_SERVER", address)
    assert compiled(lambda x: x + 2, None)(torch.ones(2)).tolist() == [3, 3]
    assert matlane._default_server.client_for(None)._session.address == address


def test_checkpoints_are_part_of_the_call_and_keep_their_dropout(ml, random):
    def inner(x, w):
        return torch.nn.functional.dropout(x @ w)

    def outer(x, w):
        return checkpoint(inner, Reversed.apply(x), w, use_reentrant=True), x

    def f(x, w):
        return checkpoint(outer, x, w, use_reentrant=False)[0]

    x, w = torch.ones(40, 4, requires_grad=True), torch.eye(4)
    y = compiled(f, ml, strict=False, fullgraph=True)(x, w)
    assert torch.autograd.grad(y.sum(), x)[0].equal(-3 * y)
    assert last_placement().on_server["gemm"] == 1


def test_a_compiled_step_may_call_backward(ml, random):
    x, w = torch.randn(4, 4), torch.randn(4, 4, requires_grad=True)
    compiled(lambda x: (x @ w).sum().backward(), ml)(x)
    torch.testing.assert_close(w.grad, x.t() @ torch.ones(4, 4))
