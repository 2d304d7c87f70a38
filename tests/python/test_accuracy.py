"""Results that depend on sizes or on what the server keeps, through a real server."""

import numpy as np
import pytest
import scipy.sparse as sp

import matlane


def test_a_row_of_ten_million_entries(ml):
    n = 10_000_000
    arrays = np.full(n, 0.1, np.float32), np.arange(n, dtype=np.int32), np.int32([0, n])
    y = ml.sparse_matmul(sp.csr_array(arrays), np.ones(n, np.float32))
    np.testing.assert_allclose(y, [n / 10], rtol=1e-4)


def test_resident_values_as_the_mask_of_several_patterns(ml):
    zeros, v = np.zeros((3, 1)), np.float64([[1], [2], [4]])
    values = ml.put(np.int8([1, 0]))
    for columns, attended in ([0, 1], 1), ([1, 2], 2), ([0, 2], 1):
        with ml.put(sp.csr_array(([1, 1], columns, [0, 2]), shape=(1, 3))) as pattern:
            mask = ml.with_values(pattern, values, keep=True)
            for _ in range(2):
                assert ml.sparse_attention(zeros[:1], zeros, v, mask).tolist() == [[attended]]


def test_resident_values_beside_several_dtypes(ml):
    a = ml.put(sp.csr_array([[2**24 + 1]]))
    for dtype in np.float32, np.float64, np.float32:
        assert ml.sparse_matmul(a, dtype([1])) == dtype(2**24 + 1)


def test_a_gemm_of_millions_of_groups_is_refused(serve):
    a = np.ones((19, 1, 19, 1, 19, 1, 1, 1), np.float32)
    with (
        matlane.connect(serve("--memory-limit", "1GiB").address) as ml,
        pytest.raises(matlane.ResourceExhausted, match="--memory-limit"),
    ):
        ml.gemm(a, a.reshape(1, 19, 1, 19, 1, 19, 1, 1))
