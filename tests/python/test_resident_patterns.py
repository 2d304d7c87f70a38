"""Results on a resident operand's pattern get its indices once, and each has a copy of its own."""

import asyncio
import copy
import dataclasses
import pickle
import weakref

import numpy as np
import pytest
import scipy.sparse

import matlane
from matlane._transport import wire


@pytest.fixture
def matrix(random):
    return scipy.sparse.random_array((300, 200), density=0.3, format="csr", rng=random)


@pytest.fixture
def received(monkeypatch):
    """The names of the arrays that each sparse result arrives with."""
    names, decode = [], wire.decode

    def spy(operand, *arguments, **keywords):
        fields = operand.sparse.ListFields()
        names.append({field.name for field, _ in fields if field.message_type})
        return decode(operand, *arguments, **keywords)

    monkeypatch.setattr(wire, "decode", spy)
    return names


def same(result, expected):
    return np.array_equal(result.to_scipy().toarray(), expected.toarray())


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr"])
def test_only_the_first_result_carries_indices(ml, matrix, received, layout):
    handle = ml.put(matrix.asformat(layout))
    for _ in range(3):
        assert same(ml.negative(handle), -matrix)
    assert len(received[0]) > 1
    assert received[1:] == [{"values"}] * 2


def test_a_first_result_that_must_be_downloaded_is_the_only_one(random, received):
    # The values fit in a message, but not with their indices.
    matrix = scipy.sparse.random_array((1000, 1000), density=0.1, format="csr", rng=random)
    with matlane.serve(device="cpu", max_lanes=0, max_message_size="1MiB") as ml:
        handle = ml.put(matrix)
        first = ml.negative(handle)
        assert same(first, -matrix)
        first.plain_indices[:] = 0
        assert same(ml.negative(handle), -matrix)
    assert len(received[0]) > 1
    assert received[1:] == [{"values"}]


def test_a_result_with_other_indices_carries_them(ml, matrix):
    handle = ml.put(matrix)
    ml.negative(handle)
    assert same(ml.convert(handle, "csc"), matrix)
    assert same(ml.add(handle, ml.put(matrix[::-1])), matrix + matrix[::-1])


def test_each_of_two_handles_keeps_its_own(ml, matrix):
    other = matrix[::-1]
    a, b = ml.put(matrix), ml.put(other)
    for _ in range(2):
        assert same(ml.negative(a), -matrix)
        assert same(ml.negative(b), -other)
        assert same(ml.multiply(2.0, b), 2 * other)


def test_writing_one_results_indices_changes_no_other(ml, matrix):
    handle = ml.put(matrix)
    first, second = ml.negative(handle), ml.negative(handle)
    first.plain_indices[:] = 0
    first.compressed_indices[:] = 0
    assert not first.plain_indices.any()
    assert same(second, -matrix)
    second.plain_indices[:] = 0
    assert same(ml.negative(handle), -matrix)


@pytest.mark.parametrize(
    "duplicate",
    [copy.copy, copy.deepcopy, dataclasses.replace, lambda x: pickle.loads(pickle.dumps(x))],
)
def test_a_result_outlives_its_client_and_can_be_copied(address, matrix, duplicate):
    with matlane.connect(address) as ml:
        handle = ml.put(matrix)
        result = [ml.negative(handle) for _ in range(2)][-1]
    assert result.indices is None
    assert same(duplicate(result), -matrix)
    assert same(result, -matrix)


def test_a_copy_shares_its_indices_as_any_other_does(ml, matrix):
    result = ml.negative(ml.put(matrix))
    assert copy.copy(result).plain_indices is result.plain_indices


@pytest.mark.parametrize("layout", ["csr", "coo", "bsr"])
def test_describing_a_result_copies_no_indices(ml, matrix, layout):
    matrix = matrix.tobsr((1, 1)).asformat(layout)
    result = ml.negative(ml.put(matrix))
    assert f"nnz={matrix.nnz})" in repr(result)
    assert not vars(result).keys() & {"indices", "compressed_indices", "plain_indices"}


def test_a_handle_lets_go_of_its_indices_even_during_a_call(ml, matrix, monkeypatch):
    handle = ml.put(matrix)
    ml.negative(handle)
    indices, decode = weakref.ref(handle._pattern["plain_indices"]), wire.decode

    def release_first(*arguments, **keywords):
        handle.release()
        return decode(*arguments, **keywords)

    monkeypatch.setattr(wire, "decode", release_first)
    assert same(ml.negative(handle), -matrix)
    assert indices() is None


def test_with_asyncio(address, received):
    matrix = scipy.sparse.csr_array(np.eye(3))

    async def main():
        async with await matlane.aio.connect(address) as ml:
            handle = await ml.put(matrix)
            return [await ml.negative(handle) for _ in range(2)]

    assert all(same(result, -matrix) for result in asyncio.run(main()))
    assert received[-1] == {"values"}
