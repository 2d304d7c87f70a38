"""A large pattern is copied and checked by several threads, which miss nothing between them."""

import numpy as np
import pytest

import matlane

ROWS, ROW_LENGTH, COLUMNS = 600, 1000, 2000
# The first and last entries, and those on both sides of where pieces meet.
PLACES = [1, 2**15 - 1, 2**15, 2**18, 2**19 + 1, ROWS * ROW_LENGTH - 1]


@pytest.fixture(scope="module")
def ml():
    with matlane.serve(device="cpu", threads=3) as client:
        yield client


@pytest.fixture
def matrix(random):
    return matlane.SparseTensor(
        "csr",
        (ROWS, COLUMNS),
        random.choice(np.float32([-2, -1, 1, 2]), ROWS * ROW_LENGTH),
        compressed_indices=np.arange(ROWS + 1, dtype=np.int32) * ROW_LENGTH,
        plain_indices=np.tile(np.arange(ROW_LENGTH, dtype=np.int32), ROWS),
    )


@pytest.mark.parametrize("place", PLACES)
def test_an_index_out_of_range_is_named(ml, matrix, place):
    matrix.plain_indices[place] = COLUMNS
    with pytest.raises(matlane.InvalidArgument, match=rf"plain_indices\[{place}\] is {COLUMNS}"):
        ml.sparse_matmul(matrix, np.ones((COLUMNS, 1), np.float32))


@pytest.mark.parametrize("place", PLACES)
def test_one_duplicate_is_summed(ml, matrix, place):
    matrix.plain_indices[place] = matrix.plain_indices[place - 1]
    result = ml.convert(matrix, "csr")
    assert result.nnz == matrix.nnz - 1
    assert np.array_equal(result.to_dense(), matrix.to_dense())


@pytest.mark.parametrize("place", PLACES)
def test_one_zero_excludes_its_pair(ml, matrix, place):
    matrix.values[place] = 0
    q, k = np.zeros((ROWS, 1), np.float32), np.zeros((COLUMNS, 1), np.float32)
    v = np.zeros((COLUMNS, 1), np.float32)
    v[matrix.plain_indices[place]] = 1
    y = ml.sparse_attention(q, k, v, matrix)
    assert np.flatnonzero(y == 0).tolist() == [place // ROW_LENGTH]
