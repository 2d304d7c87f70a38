"""Operands are read when they are passed, and mean the same tensor from then on."""

import asyncio
import pickle

import numpy as np
import pytest
import scipy.sparse
import torch
from servers import eventually
from tensors import dense

import matlane


def of_array(make, part=lambda x: x):
    x = make(np.ones((1, 1)))
    return x, part(x)


# Each gives a 1 x 1 operand, and what to write to in order to change it.
BUFFERS = {
    "list": lambda: of_array(np.ndarray.tolist, lambda x: x[0]),
    "numpy": lambda: of_array(np.asarray),
    "torch": lambda: of_array(torch.from_numpy),
    "scipy": lambda: of_array(scipy.sparse.csr_array, lambda x: x.data),
    "torch sparse": lambda: of_array(lambda x: torch.tensor(x).to_sparse(), torch.Tensor.values),
    "tiles": lambda: of_array(matlane.compress, lambda x: x.tiles[0, 0]),
}


def one_two_three(kind, call):
    x, part = BUFFERS[kind]()
    results = []
    for i in 1.0, 2.0, 3.0:
        part[0] = i
        results.append(call(x))
    part[0] = 9.0
    return results


@pytest.mark.parametrize("kind", BUFFERS)
def test_a_program_copies_a_steps_operands(ml, kind):
    p = ml.program()
    outputs = one_two_three(kind, lambda x: p.convert(x, "dense"))
    assert [y.item() for y in p.run(outputs=outputs)] == [1, 2, 3]


@pytest.mark.parametrize("kind", BUFFERS)
@pytest.mark.parametrize("route", ["stream", "executor", "put", "program"])
def test_asyncio_copies_before_it_returns(address, kind, route):
    async def main():
        async with matlane.aio.connect(address) as ml:
            p = ml.program()
            y = p.convert(p.input("x"), "dense")
            trace = f"00-{'1' * 32}-{'1' * 16}-01"
            call = {
                "stream": ml.convert,
                "executor": lambda x: ml.convert(x, traceparent=trace),
                "put": ml.put,
                "program": lambda x: p.run(x=x, outputs=y),
            }[route]
            tasks = one_two_three(kind, lambda x: asyncio.create_task(call(x)))
            return [(await ml.convert(await task, "dense")).item() for task in tasks]

    assert asyncio.run(main()) == [1, 2, 3]


def test_asyncio_copies_for_gradients_too(address):
    w = torch.ones(1, 1, dtype=torch.float64, requires_grad=True)

    async def main():
        async with matlane.aio.connect(address) as ml:
            ys = await asyncio.gather(*one_two_three("torch", lambda x: ml.gemm(x, w)))
            assert [y.item() for y in ys] == [1, 2, 3]
            sum(ys).backward()

    asyncio.run(main())
    assert w.grad == 6


def test_sparse_indices_are_copied_too(ml):
    a = scipy.sparse.csr_array([[1.0, 0]])
    b = torch.tensor([10.0, 20], dtype=torch.float64, requires_grad=True)
    p = ml.program()
    node, y = p.sparse_matmul(a, [10, 20]), ml.sparse_matmul(a, b)
    a.indices[0], a.data[0] = 1, 5
    y.backward()
    assert p.run(outputs=node) == 10 and b.grad.tolist() == [1, 0]


def test_an_unchanged_operand_travels_once():
    p, w = (
        matlane.Program(lambda request, _: request, None, lambda: 1 << 24, None),
        np.ones((100, 100)),
    )
    y = p.gemm(p.gemm(w, w), w)
    assert len(p.run(outputs=y).operands) == 1
    w[0, 0] = 2
    assert len(p.run(outputs=p.gemm(y, w)).operands) == 2


def test_a_preloaded_tensor_keeps_its_version_until_backward(serve, tmp_path):
    (folder := tmp_path / "weights").mkdir()
    np.save(folder / "w.npy", np.eye(2))
    with matlane.connect(serve("--preload", folder).address) as ml:
        w, x = ml.preloaded("w"), torch.ones(1, 2, dtype=torch.float64, requires_grad=True)
        y = ml.gemm(x, w)
        np.save(tmp_path / "new.npy", 5 * np.eye(2))
        (tmp_path / "new.npy").replace(folder / "w.npy")
        eventually(lambda: ml.preloaded("w").version != w.version)
        y.sum().backward()
        assert x.grad.tolist() == [[1, 1]]
        assert ml.get(pickle.loads(pickle.dumps(w)))[0, 0] == 1
        assert ml.get(ml.preloaded("w"))[0, 0] == 5


def test_a_handle_finds_the_replica_that_has_its_version(serve, tmp_path):
    addresses = []
    for value in "12":
        (tmp_path / value).mkdir()
        np.save(tmp_path / value / "w.npy", np.float64(value))
        addresses.append(serve("--preload", tmp_path / value).address)
    with matlane.connect(f"ipv4:{','.join(addresses)}") as ml:
        w = ml.preloaded("w")
        eventually(lambda: ml.preloaded("w").version != w.version)
        assert len({dense(use(w)).item() for use in [ml.relu] * 4 + [ml.get] * 4}) == 1
