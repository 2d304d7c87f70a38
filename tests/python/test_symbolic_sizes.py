"""Sizes that a program works out from its inputs' shapes, and the ranges made from them."""

import itertools
import operator
import re

import grpc
import numpy as np
import pytest
import torch
from probes import metric, watched

import matlane
from matlane._schema import message

ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
LEAST, GREATEST = -(2**63), 2**63 - 1


def carrier(n):
    return np.empty((n, 0))


def test_one_program_serves_every_batch_size_and_length(serve, random):
    server = watched(serve)
    with matlane.connect(server.address) as ml:
        p = ml.program()
        x = p.input("x")
        batch, length = p.size(x, 0), p.size(x, -2)
        heads = p.permute_dims(p.reshape(x, [batch, length, 2, 3]), [0, 2, 1, 3])
        outputs = [
            p.reshape(p.slice(heads, 2, length // 2, length - 1), [batch * 2, -1]),
            p.broadcast_to(p.arange(1, length + 1), [batch, length]),
            p.top_k(x, length.minimum(4))[0],
            p.segment_reduce(p.reshape(x, batch * length * 6), p.input("groups"), batch + 1),
        ]
        for b, n in [(1, 3), (4, 5), (5, 4), (4, 5)]:
            given = random.normal(size=(b, n, 6))
            groups = np.repeat(np.arange(b), n * 6)
            actual = p.run(x=given, groups=groups, outputs=outputs)
            expected = [
                given.reshape(b, n, 2, 3).swapaxes(1, 2)[:, :, n // 2 : n - 1].reshape(b * 2, -1),
                np.broadcast_to(np.arange(1, n + 1), (b, n)),
                -np.sort(-given)[..., : min(n, 4)],
                [*given.sum((1, 2)), 0],
            ]
            for ours, theirs in zip(actual, expected, strict=True):
                np.testing.assert_allclose(ours, theirs, strict=True)
    assert metric(server, 'matlane_team_program_runs_total{graph="cached",team="default"}') == 1


def test_arithmetic_is_pythons(ml):
    p = ml.program()
    a, b = p.size(p.input("a"), 0) - 7, p.size(p.input("b"), 0) - 3

    def formulas(a, b, least, greatest):
        pairs = [(a, b), (a, -3), (np.int64(5), b)]
        return [*(f(*pair) for f in ARITHMETIC for pair in pairs), -a, least(a, b), greatest(a, 2)]

    sizes = formulas(a, b, matlane.Size.minimum, matlane.Size.maximum)
    numbers = p.concat([p.arange(size, size + 1) for size in sizes])
    for i, j in itertools.product([-7, -6, 0, 4, 7], [-3, -1, 1, 2]):
        actual = p.run(a=carrier(i + 7), b=carrier(j + 3), outputs=numbers)
        assert actual.tolist() == formulas(i, j, min, max)


def test_programs_that_differ_only_in_a_size_are_not_confused(ml):
    for factor in 2, 3:
        p = ml.program()
        numbers = p.arange(0, p.size(p.input("n"), 0) * factor)
        assert len(p.run(n=carrier(2), outputs=numbers)) == 2 * factor


def test_a_size_is_that_of_the_argument_as_it_was_passed(ml):
    p = ml.program()
    x = p.input("x")
    y = p.reshape(p.gemm(x, np.eye(3)), [p.size(x, -1), p.size(x, 0)])
    transposed = np.arange(6.0).reshape(3, 2).T
    for given in transposed, transposed.copy(), ml.put(transposed):
        np.testing.assert_array_equal(p.run(x=given, outputs=y), transposed.reshape(3, 2))


def test_a_sparse_tensors_shape_may_be_symbolic(ml):
    p = ml.program()
    n = p.size(p.input("x"), 0)
    y = p.sparse_coo_tensor([[0], [1]], [5.0], [n, 2 * n])
    assert [p.run(x=np.zeros(n), outputs=y).shape for n in (1, 4)] == [(1, 2), (4, 8)]


def test_a_long_sum_of_sizes_is_no_problem(ml):
    p = ml.program()
    total = n = p.size(p.input("n"), 0)
    for _ in range(3000):
        total = (total + total) // 2 + n
    assert p.run(n=carrier(2), outputs=p.arange(total, total + 1)).tolist() == [6002]
    assert len(repr(total)) < 200


def test_gradients_flow_through_symbolic_shapes(ml):
    p = ml.program()
    x, like = p.input("x"), p.input("like")
    rows = p.reshape(p.slice(x, 1, 1, p.size(like, 0)), [p.size(x, 0), p.size(like, 0) - 1, 1])
    y = p.square(p.broadcast_to(rows, [-1, -1, p.size(x, 0)]))
    for batch, stop in (2, 3), (3, 4):
        given, unread = torch.randn(batch, 5).requires_grad_(), torch.ones(stop).requires_grad_()
        p.run(x=given, like=unread, outputs=y).sum().backward()
        (expected,) = torch.autograd.grad(given[:, 1:stop].square().sum() * batch, given)
        torch.testing.assert_close(given.grad, expected)
        assert unread.grad is None


@pytest.mark.parametrize(
    ("formula", "error"),
    [
        (lambda n: 5 // (n - 2), "a size divides 5 by 0"),
        (lambda n: 5 % (n - 2) + 1, "a size divides 5 by 0"),
        (lambda n: n * GREATEST, "a size overflows"),
        (lambda n: n + GREATEST, "a size overflows"),
        (lambda n: LEAST - n, "a size overflows"),
        (lambda n: LEAST // (1 - n), "a size overflows"),
    ],
)
def test_a_size_that_has_no_value_names_its_step(ml, formula, error):
    p = ml.program()
    y = p.arange(0, formula(p.size(p.input("n"), 0)), name="places")
    with pytest.raises(matlane.InvalidArgument, match=rf'step 0 \(Arange "places"\): {error}'):
        p.run(n=carrier(2), outputs=y)


def test_misused_sizes_are_refused(ml):
    p, other = ml.program(), ml.program()
    x = p.input("x")
    n, foreign = p.size(x, 0), other.size(other.input("x"), 0)
    for misuse, error in [
        (lambda: p.size(p.exp(x), 0), "takes one of the program's inputs"),
        (lambda: p.reshape(x, [foreign]), "shape has a size of another program"),
        (lambda: n + foreign, "of different programs"),
        (lambda: n + 2**63, "must fit int64"),
        (lambda: p.add(x, n), "it is a Size: arange"),
        (lambda: ml.arange(0, n), "stop is not valid"),
        (lambda: p.run(outputs=p.arange(0, n)), "the input 'x' is missing"),
        (lambda: p.run(x=[1], outputs=p.arange(0, p.size(x, 1))), "axis 1 of .* has rank 1"),
        (lambda: p.run(x=[1.0], outputs=p.elu(x, n)), '"alpha", which is not one of its int64'),
    ]:
        with pytest.raises(matlane.InvalidArgument, match=error):
            misuse()
    for misuse in lambda: n * 0.5, lambda: bool(n), lambda: range(n):
        with pytest.raises(TypeError):
            misuse()


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"sizes": [{}]}, "sizes[0] has no kind"),
        ({"sizes": [{"kind": "KIND_DIMENSION", "a": 1}]}, "refers to input 1"),
        ({"sizes": [{"kind": "KIND_ADD"}]}, "refers to sizes 0 and 0, but 0 come before it"),
        ({"sizes": [{"kind": "KIND_CONSTANT"}] * 65_537}, "the limit on each is 65536"),
        ({"size_uses": [{"step": 1}]}, "gives size 0 to step 1"),
        ({"size_uses": [{"size": -1}]}, "gives size -1 to step 0"),
        ({"size_uses": [{"field": "x"}]}, '"x", which is not one of its int64 fields'),
        ({"size_uses": [{"field": "shape", "entry": 1}]}, "entry 1 of shape, which has 1"),
    ],
)
def test_the_server_checks_every_reference(address, fields, error):
    request = message("RunProgramRequest")(
        inputs=[{"dense": {"dtype": "DTYPE_FLOAT32", "numbers": [1]}}],
        steps=[{"reshape": {"x": {"input": 0}, "shape": [1]}}],
        outputs=[{"step_result": {}}],
        **{"sizes": [{"kind": "KIND_CONSTANT", "a": 1}]} | fields,
    )
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        send = channel.unary_unary("/matlane.v1.TensorService/RunProgram")
        with pytest.raises(grpc.RpcError, match=re.escape(error)):
            send(request.SerializeToString(), timeout=60)


def test_arange_is_pythons_range(ml):
    small = itertools.product([-4, 0, 5], [-5, 0, 5, 6], [-3, -1, 1, 2, 99])
    extreme = [(LEAST, GREATEST, GREATEST), (GREATEST, LEAST, LEAST), (GREATEST - 2, GREATEST, 1)]
    for ends in [*small, *extreme]:
        np.testing.assert_array_equal(
            ml.arange(*ends), np.array(range(*ends), np.int64), strict=True
        )
    with pytest.raises(matlane.InvalidArgument, match="step is 0"):
        ml.arange(0, 1, 0)
    p = ml.program()
    for huge in (0, 2**40), (LEAST, GREATEST):
        with pytest.raises(matlane.ResourceExhausted):
            ml.arange(*huge)
        with pytest.raises(matlane.ResourceExhausted):
            p.run(outputs=p.sum(p.arange(*huge)))
