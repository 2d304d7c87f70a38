"""Dropout's mask, against its definition in kernels/random.h."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch

import matlane


def keeps(seed, p, count):
    key = (seed + 0x9E3779B97F4A7C15) % 2**64
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        key = (key ^ key >> shift) * factor % 2**64

    def mix(x):
        for shift, factor in (16, 0x7FEB352D), (15, 0x846CA68B), (16, 1):
            x = (x ^ x >> shift) * np.uint32(factor)
        return x

    positions = np.arange(count, dtype=np.uint32)
    draws = mix(mix(positions ^ np.uint32(key % 2**32)) + np.uint32(key >> 32))
    return draws.astype(np.int64) >= int(p * 2**32)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_values(ml, random, dtype):
    for shape, p in [((), 0.5), ((0, 3), 0.5), ((7, 33), 0.1), ((2, 3, 50), 0.75)]:
        x, seed = torch.randn(shape).to(dtype), int(random.integers(-(2**63), 2**63))
        kept = torch.from_numpy(keeps(seed, p, x.numel())).reshape(shape)
        wide = x.to(torch.promote_types(dtype, torch.float32))
        expected = torch.where(kept, wide * (1 / (1 - p)), 0).to(dtype)
        torch.testing.assert_close(ml.dropout(x, p, seed=seed), expected, rtol=0, atol=0)


def test_the_ends_of_the_range(ml):
    x = np.float32([1, np.nan, np.inf, -2])
    np.testing.assert_array_equal(ml.dropout(x, 0), x, strict=True)
    np.testing.assert_array_equal(ml.dropout(x, 1, seed=1), np.zeros_like(x), strict=True)


def test_masks_look_independent(cpu):
    count, p = 1 << 20, 0.3
    first, second = (cpu.dropout(np.ones(count, np.float32), p, seed=s) > 0 for s in (0, 1))
    assert (first == keeps(0, p, count)).all()
    assert abs(first.mean() - (1 - p)) < 5 * np.sqrt(p * (1 - p) / count)
    for other in second, np.roll(first, 1), np.roll(first, 1024):
        assert abs(np.corrcoef(first, other)[0, 1]) < 5 / np.sqrt(count)


def test_a_sparse_tensor_keeps_its_pattern(ml, random):
    x = sp.random_array((9, 9), density=0.5, rng=random, format="csr")
    y = ml.dropout(x, 0.5, seed=np.int32([3]))
    assert y.plain_indices.tolist() == x.indices.tolist()
    assert y.values.tolist() == (2 * x.data * keeps(3, 0.5, x.nnz)).tolist()


def test_a_seed_may_be_an_input_resident_or_computed(ml):
    x = np.ones(100, np.float32)
    p = ml.program()
    given = p.dropout(x, seed=p.input("seed"))
    computed = p.dropout(x, seed=p.add(p.input("seed"), np.int64([1])))
    for seed in 5, 2**62 + 1, 6:
        for argument in seed, ml.put(seed):
            results = p.run(seed=argument, outputs=[given, computed])
            for offset, y in enumerate(results):
                assert (y == 2 * keeps(seed + offset, 0.5, 100)).all()


@pytest.mark.parametrize(
    ("message", "x", "p", "seed"),
    [
        ("p is 1.5, but must be from 0 to 1", [1.0], 1.5, 0),
        ("p is nan", [1.0], np.nan, 0),
        ("seed is missing", [1.0], 0.5, None),
        ("seed is float64", [1.0], 0.5, 1.0),
        (r"seed has shape \[2\]", [1.0], 0, [1, 2]),
        ("x is int32", np.int32([1]), 0.5, 0),
    ],
)
def test_refusals(cpu, message, x, p, seed):
    with pytest.raises(matlane.InvalidArgument, match=message):
        cpu.dropout(x, p, seed=seed)
