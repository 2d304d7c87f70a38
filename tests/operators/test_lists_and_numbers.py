"""A list or a number gets one dtype beside a tensor that is sent, resident or a step's result."""

import numpy as np
import pytest
import scipy.sparse as sp

f16, f32, f64, i8, i32, i64 = np.float16, np.float32, np.float64, np.int8, np.int32, np.int64
CUBE = np.ones((2, 2, 2), f32)

# A computation on x, that x, and the result's dtype.
CASES = {
    "int_number": (lambda on, x: on.add(x, 1), i8([1, 2]), i8),
    "int_list": (lambda on, x: on.subtract([3, 4], x), i32([1, 2]), i32),
    "float_number": (lambda on, x: on.multiply(x, 0.5), i32([1, 2]), f64),
    "float_list": (lambda on, x: on.multiply(x, [0.1, 3]), f16([1, 2]), f16),
    "ints_beside_half": (lambda on, x: on.multiply(x, [1, 70000]), f16([1, 0.5]), f16),
    "number_beside_bools": (lambda on, x: on.add(x, 1), np.array([True]), i64),
    "bool_number": (lambda on, x: on.add(x, True), np.array([False]), bool),
    "list_beside_a_scalar": (lambda on, x: on.add(x, [0.1]), np.array(1, f32), f32),
    "sparse_integers": (lambda on, x: on.values(on.multiply(x, 2)), sp.csr_array(i8([[100]])), f64),
    "quotient": (lambda on, x: on.divide(x, [1000]), i8([5]), f32),
    "function_of_integers": (lambda on, x: on.sqrt(x), i64([2]), f32),
    "comparison": (lambda on, x: on.equal(x, [0.1]), f32([0.1]), bool),
    "two_integer_types": (lambda on, x: on.add(x, np.uint8([200])), i8([100]), i32),
    "int_bounds": (lambda on, x: on.clip(x, 0, [5]), i32([7]), i32),
    "float_bound": (lambda on, x: on.clip(x, 0.5), i32([0]), f64),
    "yielding_bound": (lambda on, x: on.clip(x, f64([0.1])), f16([0]), f16),
    "choice_of_numbers": (lambda on, x: on.where(x, 1, 0), f16([0, 1]), i64),
    "choice_by_list": (lambda on, x: on.where([0.5, 0], x, 0), i32([3, 4]), i32),
    "numbers_alone": (lambda on, _: on.add([1], 2), f32([0]), f64),
    "sum_of_bools": (lambda on, x: on.sum(on.greater(x, 0)), CUBE, i64),
    "indices": (lambda on, x: on.top_k(x, 1)[1], CUBE, i64),
    "argmax": (lambda on, x: on.add(on.argmax(x), i8([1])), CUBE, i8),
    "whole_sum": (lambda on, x: on.multiply(on.sum(x), f16([1])), CUBE, f16),
    "last_axes": (lambda on, x: on.add(on.max(on.mean(x, (0, 1)), 0), f16([1])), CUBE, f16),
    "kept_axes": (lambda on, x: on.add(np.array(1, f16), on.min(x, keepdims=True)), CUBE, f32),
    "dot_product": (lambda on, x: on.add(on.gemm(x, [1, 2]), f16([1])), f32([1, 1]), f16),
    "one_element": (lambda on, x: on.add(on.take(x, 1), f16([1])), f32([1, 2]), f16),
    "no_indices": (lambda on, x: on.take(x, []), f16([1]), f16),
    "joined_list": (lambda on, x: on.concat([[0.1], x]), f32([1]), f32),
    "joined_integers": (lambda on, x: on.concat([x, [1]]), i8([1]), i8),
    "joined_kinds": (lambda on, x: on.concat([i64([1]), x]), f16([1]), f16),
    "seed": (lambda on, x: on.dropout(x, seed=2**60 + 1), f16([1] * 9), f16),
    "groups": (lambda on, x: on.segment_reduce(x, [1, 1], 2), CUBE, f32),
    "bool_bias": (lambda on, x: on.attention(x, x, x, bias=[True, False]), f32([[1], [5]]), f32),
    "lengths": (lambda on, x: on.attention(x, x, x, lengths=[1, 1]), f16([[1], [5]]), f16),
}


@pytest.mark.parametrize("label", CASES)
def test_every_way_gives_one_answer(cpu, label):
    compute, x, dtype = CASES[label]
    direct = compute(cpu, x)
    assert direct.dtype == dtype
    np.testing.assert_array_equal(compute(cpu, cpu.put(x)), direct, strict=True)
    p = cpu.program()
    for operand in p.input("x"), p.convert(p.input("x")):
        y = compute(p, operand)
        np.testing.assert_array_equal(p.run(x=x, outputs=y), direct, strict=True)
        # The list's dtype follows from what the client takes the step's to be.
        later = p.run(x=x, outputs=p.multiply(y, [3]))
        np.testing.assert_array_equal(later, cpu.multiply(direct, [3]), strict=True)


def test_a_list_of_bools_masks_attention(cpu):
    x = f32([[1], [5]])
    assert cpu.attention(x, x, x, bias=[True, False]).tolist() == [[1], [1]]


def test_an_input_may_change_between_whole_and_not(cpu):
    p = cpu.program()
    y = p.add(i32([1]), p.input("n"))
    for n, expected in (1, i32([2])), (0.5, f64([1.5])), ([2], i32([3])), (2, i32([3])):
        np.testing.assert_array_equal(p.run(n=n, outputs=y), expected, strict=True)
