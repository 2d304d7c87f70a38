"""Lists, numbers and tiny arrays mean what they do in NumPy and PyTorch, or are refused."""

import numpy as np
import pytest
import scipy.sparse
import torch

import matlane

X = np.float32([[1, 0], [0, 2]])


@pytest.mark.parametrize("mask", [[1, 0], np.int64([1, 0])])
def test_an_integer_mask_is_never_added_to_scores(cpu, mask):
    with pytest.raises(matlane.InvalidArgument, match="bias"):
        cpu.attention(X, X, X, bias=mask)
    for bias in mask, np.array(mask, bool):
        with pytest.raises(matlane.InvalidArgument, match="bias is .* must hold floats"):
            cpu.graph_attention(X, X, X, [[0, 1], [1, 1]], bias=bias)


def test_an_array_of_one_element_adds_to_absent_entries(cpu):
    column = scipy.sparse.csr_array([[1.0], [0]])
    assert cpu.add(column, np.array([10.0])).tolist() == [[11], [10]]
    assert cpu.add(column, 10).to_dense().tolist() == [[11], [0]]


def test_concat_under_autocast_takes_the_wider_dtype(cpu):
    x = torch.tensor(X)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(cpu.concat([cpu.gemm(x, x), x]), torch.cat([x @ x, x]))


def test_whole_numbers_past_int64(cpu):
    ones = np.ones(64, np.float32)
    assert (cpu.dropout(ones, seed=2**64 - 5) == cpu.dropout(ones, seed=-5)).all()
    assert cpu.multiply(ones, 10**20)[0] == np.float32(1e20)


def test_an_empty_list_has_no_say_in_the_dtype(cpu):
    assert cpu.concat([np.array([2**53 + 1]), []]).tolist() == [2**53 + 1]


def test_a_mask_of_two_numbers_adds_to_float32(cpu):
    result = cpu.add(X, cpu.where(X > 0, 0.0, -np.inf))
    assert (result.dtype, result.tolist()) == (np.float32, [[1, -np.inf], [-np.inf, 2]])


def test_no_axis_does_not_mean_the_first(cpu):
    for call in lambda: cpu.take(X, [0], None), lambda: cpu.concat([X, X], None):
        with pytest.raises(matlane.InvalidArgument, match="axis is None"):
            call()
