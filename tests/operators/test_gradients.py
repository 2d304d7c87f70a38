"""Every operator's gradient against finite differences, alone and inside programs."""

import asyncio

import grpc
import numpy as np
import pytest
import torch
from gradient_cases import CASES
from tensors import leaves
from torch.nn import functional

import matlane
from matlane._schema import FUNCTIONS, SERVICE, message
from matlane._signatures.table import SIGNATURES

pytestmark = pytest.mark.usefixtures("random")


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
    actual = torch.autograd.grad(h.square().sum() + values.sum(), inputs, allow_unused=True)
    loss = (x @ w.T).square().sum() + (2 * x @ w.T).topk(2).values.sum()
    torch.testing.assert_close(actual[:2], torch.autograd.grad(loss, [x, w]))
    assert actual[2] is None, "as in PyTorch, so that an optimizer leaves it alone"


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
    run = replica.run_on_lane
    monkeypatch.setattr(replica, "run_on_lane", lambda m, d: sent.append(m) or run(m, d))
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
