"""Seeded dense tensors of every dtype."""

import torch

FLOATS = [torch.float64, torch.float32, torch.float16, torch.bfloat16]
DTYPES = [*FLOATS, torch.int8, torch.uint8, torch.int32, torch.int64, torch.bool]


def random_shape(random, rank, longest=5):
    """One length in twelve is 0."""
    return [int(random.integers(1, longest + 1) * (random.random() > 1 / 12)) for _ in range(rank)]


def sample(random, shape, dtype):
    """Floats are normal, and integers span their dtype."""
    if dtype.is_floating_point:
        return torch.tensor(random.standard_normal(shape)).to(dtype)
    bits = torch.tensor(random.integers(-(2**63), 2**63, shape))
    return bits > 0 if dtype == torch.bool else bits.to(dtype)


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
