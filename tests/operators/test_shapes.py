"""permute_dims, slice, concat, broadcast_to and take, of dense tensors."""

import asyncio
import itertools

import numpy as np
import pytest
import torch
from dense_samples import DTYPES, assert_identical, random_shape, sample
from servers import Server, eventually

import matlane
import matlane.aio


def test_permute_dims(ml, random):
    for dtype, rank in itertools.product(DTYPES, (0, 2, 3, 5)):
        x = sample(random, random_shape(random, rank), dtype)
        axes = [int(axis - rank * random.integers(2)) for axis in random.permutation(rank)]
        assert_identical(ml.permute_dims(x, axes), x.permute(axes))


def test_slice_means_what_python_means(ml, random):
    bounds = [None, 0, 1, 2, 5, -1, -2, -6, 99, -99, 2**63 - 1, -(2**63)]
    steps = [1, 1, 2, 3, -1, -1, -2, -4, 2**63 - 1, -(2**63)]
    for dtype in DTYPES * 20:
        x = sample(random, random_shape(random, 3, longest=7), dtype)
        axis = int(random.integers(-3, 3))
        cut = [choices[random.integers(len(choices))] for choices in (bounds, bounds, steps)]
        kept = torch.tensor(list(range(x.shape[axis])[slice(*cut)]), dtype=torch.int64)
        assert_identical(ml.slice(x, axis, *cut), x.index_select(axis, kept))


def test_concat(ml, random):
    for dtype, axis in itertools.product(DTYPES, (0, 1, -1)):
        shape = random_shape(random, 3)
        parts = []
        for _ in range(random.integers(1, 5)):
            shape[axis] = int(random.integers(4))
            parts.append(sample(random, shape, dtype))
        assert_identical(ml.concat(parts, axis), torch.cat(parts, axis))


def test_concat_promotes(ml, random):
    for first, second in itertools.permutations(DTYPES, 2):
        parts = [torch.tensor([1, 0, 100]).to(first), torch.tensor([-3, 1]).to(second)]
        if first.is_floating_point and second.is_floating_point:
            with pytest.raises(matlane.InvalidArgument, match=r"tensors\[1\] is .* tensors\[0\]"):
                ml.concat(parts)
            continue
        joined = torch.cat(parts)
        assert_identical(ml.concat(parts), joined.int() if joined.dtype == torch.int16 else joined)
    with pytest.raises(matlane.InvalidArgument, match=r"tensors\[1\]\[1\] is 70000, which float16"):
        ml.concat([np.float16([1]), np.int32([1, 70_000])])


def test_concat_takes_4096_tensors_and_no_more(cpu):
    parts = list(np.arange(4097 * 2, dtype=np.int32).reshape(-1, 2, 1))
    np.testing.assert_array_equal(cpu.concat(parts[1:], 1), np.concatenate(parts[1:], 1))
    with pytest.raises(matlane.ResourceExhausted, match="the limit is 4096"):
        cpu.concat(parts)


def test_a_cache_grows_on_the_server(ml, random):
    p = ml.program()
    grown = p.concat([p.input("cache"), p.multiply(p.input("new"), 2)], 1)
    tokens = sample(random, (2, 5, 8), torch.float32)
    cache = ml.put(tokens[:, :0])
    for i in range(5):
        cache = p.run(cache=cache, new=tokens[:, i : i + 1], outputs=grown, keep=True)
    assert_identical(ml.get(cache), 2 * tokens)


def test_broadcast_to(ml, random):
    for dtype in DTYPES * 3:
        shape = random_shape(random, 4)
        own = [length if random.integers(2) else 1 for length in shape[random.integers(5) :]]
        x = sample(random, own, dtype)
        assert_identical(ml.broadcast_to(x, shape), x.expand(shape))
    x = sample(random, (3, 1), torch.int8)
    assert_identical(ml.broadcast_to(x, [2, -1, 4]), x.expand(2, -1, 4))


def test_chains_of_shape_operators_feed_products_and_maps(ml, random):
    for _ in range(40):
        x = torch.from_numpy(random.integers(-4, 5, random.integers(1, 7, 3))).float()
        p = ml.program()
        node, expected = p.input("x"), x
        for choice in random.integers(5, size=3):
            axis = int(random.integers(3))
            length = expected.shape[axis]
            if choice == 0:
                axes = random.permutation(3).tolist()
                node, expected = p.permute_dims(node, axes), expected.permute(axes)
            elif choice == 1:
                start, step = int(random.integers(length)), int(random.choice([1, 1, 2, -1]))
                kept = torch.tensor(list(range(length)[start::step]))
                node, expected = (
                    p.slice(node, axis, start, None, step),
                    expected.index_select(axis, kept),
                )
            elif choice == 2:
                shape = list(expected.shape)
                node = p.broadcast_to(p.slice(node, axis, -1), shape)
                expected = expected.narrow(axis, length - 1, 1).expand(shape)
            elif choice == 3:
                node = p.concat([p.relu(node), node], axis)
                expected = torch.cat([expected.relu(), expected], axis)
            else:
                node, expected = p.add(node, 1), expected + 1
        product = p.gemm(node, p.permute_dims(node, [0, 2, 1]))
        results = p.run(x=x, outputs=[product, p.multiply(node, node)])
        assert_identical(results[0], expected @ expected.mT)
        assert_identical(results[1], expected * expected)


@pytest.fixture
def alone(ml):
    """A client of a new server with each backend, which holds no other test's tensors."""
    server = Server(device=ml.info().backend)
    with matlane.connect(server.address, timeout=60, use_environment=False) as client:
        yield client
    server.kill()


def bytes_held(ml):
    info = ml.info()
    return info.resident_bytes + info.device_memory_in_use_bytes


def test_a_kept_result_outlives_its_source_and_a_part_holds_only_itself(alone, random):
    x = sample(random, (64, 1024), torch.float32)
    with alone.put(x) as source:
        same = alone.slice(source, keep=True)
        part = alone.slice(source, 0, 3, 4, keep=True)
    with same:
        assert_identical(alone.get(same), x)
    eventually(lambda: bytes_held(alone) < x.nbytes / 4)
    with part, alone.broadcast_to(x, [1, 64, 1024], keep=True) as sent:
        assert_identical(alone.get(part), x[3:4])
        assert_identical(alone.get(sent), x[None])
        assert bytes_held(alone) >= x.nbytes


def test_take(ml, random):
    widths = itertools.cycle([np.int64, np.int32, np.int8, np.uint8])
    for dtype, index_rank, axis in itertools.product(DTYPES, (0, 1, 2), (0, -1, 1)):
        shape = random_shape(random, 3)
        shape[axis] = rows = int(random.integers(1, 9))
        x, width = sample(random, shape, dtype), next(widths)
        lowest = 0 if width == np.uint8 else -rows
        indices = random.integers(lowest, rows, random_shape(random, index_rank)).astype(width)
        places = np.take(np.arange(x.numel()).reshape(shape), indices, axis)
        assert_identical(ml.take(x, indices, axis), x.flatten()[torch.tensor(places)])
    assert ml.take(np.zeros((0, 3)), []).shape == (0, 3)


@pytest.mark.parametrize("bad", [5, -6, 2**63 - 1, -(2**63)])
def test_take_refuses_an_index_out_of_range_even_if_nothing_is_taken(ml, bad):
    indices = np.int64([[0, -5], [bad, 7]])
    message = f"indices has {bad} at position 2, which is out of range for an axis of length 5"
    for shape in (2, 5, 3), (0, 5, 3), (2, 5, 0):
        for given in indices, ml.put(indices):
            with pytest.raises(matlane.InvalidArgument, match=message):
                ml.take(np.zeros(shape), given, 1)
    with pytest.raises(matlane.InvalidArgument, match="axis of length 0"):
        ml.take(np.zeros((0, 3)), [0])


def test_a_computed_index_is_checked_in_every_run_of_a_cached_graph(ml, random):
    table = sample(random, (3, 4), torch.float32)
    p = ml.program()
    taken = p.take(ml.put(table), p.argmax(p.input("scores"), 1), name="lookup")
    # Nothing reads what was taken.
    unread = p.sum(p.slice(taken, 0, 0, 0))
    for best in 2, 4, 1, 3, 0:
        scores = torch.eye(5)[[0, best]]
        for output, expected in (taken, table[[0, best % 3]]), (unread, torch.tensor(0.0)):
            if best < 3:
                assert_identical(p.run(scores=scores, outputs=output), expected)
                continue
            with pytest.raises(matlane.InvalidArgument, match=f"lookup.*has {best} at position 1"):
                p.run(scores=scores, outputs=output)


def test_an_index_is_checked_before_a_cut_and_after_it(ml):
    p = ml.program()
    scale = p.take(np.float32([2, 3]), p.input("before"))
    y = p.take(p.gemm(np.float32([[1]]), np.float32([[5, 7]]), scale=scale), p.input("after"), 1)
    assert p.run(before=np.int64(1), after=np.int64([1]), outputs=y).tolist() == [[21]]
    for before, after, step in (2, 0, 0), (0, 2, 2):
        with pytest.raises(matlane.InvalidArgument, match=f"step {step}.*indices has 2"):
            p.run(before=np.int64(before), after=np.int64([after]), outputs=y)


def test_an_index_out_of_range_fails_only_its_own_call_of_a_batch(backend_server):
    table = np.arange(12.0).reshape(6, 2)

    async def take(ml, resident, index):
        return await ml.take(resident, [index]), matlane.last_stats().batch_size

    async def take_all():
        async with matlane.aio.connect(backend_server.address, use_environment=False) as ml:
            resident = await ml.put(table)
            calls = (take(ml, resident, i % 8) for i in range(64))
            return await asyncio.gather(*calls, return_exceptions=True)

    def batched():
        outcomes = asyncio.run(take_all())
        for i, outcome in enumerate(outcomes):
            if i % 8 < 6:
                np.testing.assert_array_equal(outcome[0], table[[i % 8]])
            else:
                assert isinstance(outcome, matlane.InvalidArgument)
                assert f"has {i % 8} at" in str(outcome)
        # Any seven calls in a row include a bad one.
        return any(isinstance(outcome, tuple) and outcome[1] >= 7 for outcome in outcomes)

    eventually(batched)


def test_a_failed_call_keeps_nothing(alone):
    with pytest.raises(matlane.InvalidArgument, match="out of range"):
        alone.take(np.zeros((2, 4096)), [0, 2], keep=True)
    assert bytes_held(alone) == 0


X = np.zeros((2, 3))
REFUSALS = {
    "axes has length 1, but x has rank 2": lambda ml: ml.permute_dims(X, [0]),
    "axes names axis 1 of x twice": lambda ml: ml.permute_dims(X, [1, -1]),
    "axes has 2, but x has rank 2": lambda ml: ml.permute_dims(X, [0, 2]),
    "step is 0": lambda ml: ml.slice(X, step=0),
    "axis is -3, but x has rank 2": lambda ml: ml.slice(X, -3),
    "at least one tensor": lambda ml: ml.concat([]),
    r"tensors\[1\] has shape \[3, 2\], but .* only in axis 0": lambda ml: ml.concat([X, X.T]),
    r"tensors\[1\] has shape \[3\], but": lambda ml: ml.concat([X, X[0]], 1),
    r"tensors\[1\] is coo, but must be dense": lambda ml: ml.concat([X, torch.eye(3).to_sparse()]),
    "axis overflow": lambda ml: ml.concat([np.zeros((2**62, 0), bool)] * 2),
    r"x has shape \[2, 3\], which does not broadcast to \[3\]": lambda ml: ml.broadcast_to(X, [3]),
    "shape has -1 in axis 0": lambda ml: ml.broadcast_to(X, [-1, 2, 3]),
    "shape has rank 9": lambda ml: ml.broadcast_to(X, [1] * 7 + [2, 3]),
    "indices is float64": lambda ml: ml.take(X, np.zeros(1)),
    "indices is bool": lambda ml: ml.take(X, np.ones(2, bool)),
    "would have rank 9": lambda ml: ml.take(X, np.zeros([1] * 8, int)),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(cpu, message):
    with pytest.raises(matlane.InvalidArgument, match=message):
        REFUSALS[message](cpu)


def test_hostile_sizes_cost_nothing(cpu):
    with pytest.raises(matlane.ResourceExhausted):
        cpu.broadcast_to(X, [2**40, 2**40, 2, 3], keep=True)
    empty = np.zeros((2**40, 2**10, 0), bool)
    assert cpu.slice(empty, step=-1).shape == empty.shape
    assert cpu.take(empty, [5], 1).shape == (2**40, 1, 0)
    assert cpu.permute_dims(empty, [1, 0, 2]).shape == (2**10, 2**40, 0)
