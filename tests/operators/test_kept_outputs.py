"""A run that leaves some of its outputs on the server, and returns the others."""

import asyncio

import numpy as np
import pytest

import matlane

X = np.float32([[1, -2], [3, 4]])


def test_only_the_named_outputs_stay(ml):
    p = ml.program()
    state = p.add(p.input("x"), p.input("state"))
    total = p.sum(state)
    held = np.zeros_like(X)
    for step in 1, 2, 3:
        result, held = p.run(x=X, state=held, outputs=[total, state], keep=[state])
        assert isinstance(held, matlane.Handle) and result == step * X.sum()
    np.testing.assert_array_equal(ml.get(held), 3 * X)


@pytest.mark.parametrize("kept", [0, 1])
def test_a_kept_output_may_be_a_view_of_a_returned_one(ml, kept):
    p = ml.program()
    y = p.relu(p.input("x"))
    outputs = [y, p.reshape(y, [4])]
    results = p.run(x=X, outputs=outputs, keep=outputs[kept])
    assert results[1 - kept].ravel().tolist() == [1, 0, 3, 4]
    assert ml.negative(results[kept]).ravel().tolist() == [-1, 0, -3, -4]


def test_a_returned_output_may_be_too_large_for_a_reply(address):
    async def main():
        async with matlane.aio.connect(address) as ml:
            p = ml.program()
            small = p.relu(p.input("x"))
            large = p.broadcast_to(small, [3 << 20, 2, 2])
            return await p.run(x=X, outputs=[large, small], keep=[small])

    large, small = asyncio.run(main())
    assert isinstance(small, matlane.Handle) and large[-1].tolist() == [[1, 0], [3, 4]]


def test_keep_must_name_outputs(cpu):
    p = cpu.program()
    y = p.relu(p.input("x"))
    with pytest.raises(matlane.InvalidArgument, match="not among the outputs"):
        p.run(x=X, outputs=p.relu(y), keep=[y])
    assert isinstance(p.run(x=X, outputs=y, keep=[]), np.ndarray)
