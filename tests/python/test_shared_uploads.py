"""put(share=True): equal tensors of one team are stored once."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
import scipy.sparse
from probes import metric, watched
from servers import PTX_SERVER, eventually

import matlane
from matlane._transport.over_grpc import transfers

MIB = 1 << 20
TOKENS = {"red": "r" * 32, "blue": "b" * 32}


def weights(random, mebibytes=1):
    return random.standard_normal((512, 512 * mebibytes), np.float32)


def stored(ml):
    """In whole MiB."""
    return ml.info().resident_bytes // MIB


def token_flags(folder, **settings):
    path = folder / "tokens.json"
    teams = [{"name": team, "tokens": [token], **settings} for team, token in TOKENS.items()]
    path.write_text(json.dumps({"teams": teams}))
    return "--token-file", path


def test_a_tensor_lives_while_any_handle_does(serve, random):
    address, w = serve().address, weights(random)
    with matlane.connect(address) as second:
        with matlane.connect(address) as first:
            handles = [ml.put(w, share=True) for ml in (first, second)]
            assert handles[0].token != handles[1].token
            assert stored(second) == 1
        third = second.put(w, share=True)
        handles[1].release()
        assert stored(second) == 1
        np.testing.assert_array_equal(second.get(third), w)
        third.release()
        assert second.info().resident_bytes == 0
        np.testing.assert_array_equal(second.get(second.put(w, share=True)), w)


def test_only_equal_tensors_that_ask_are_shared(serve, random):
    w = weights(random)
    changed = w.copy()
    changed[-1, -1] += 1
    with matlane.connect(serve().address) as ml:
        handles = [ml.put(w), ml.put(w, share=True), ml.put(w)]
        for x in changed, w.reshape(256, -1), w.view(np.int32):
            handles.append(ml.put(x, share=True))
            np.testing.assert_array_equal(ml.get(handles[-1]), x, strict=True)
        assert stored(ml) == len(handles)


def test_sparse_tensors_are_told_apart_by_layout(serve, random):
    csr = scipy.sparse.random_array((600, 600), density=0.4, format="csr", rng=random)
    with matlane.connect(serve().address) as ml:
        handles = [ml.put(csr, share=True)]
        once = stored(ml)
        handles.append(ml.put(csr, share=True))
        assert stored(ml) == once > 0
        # It has the same arrays.
        handles.append(ml.put(csr.T, share=True))
        for handle, x in zip(handles, (csr, csr, csr.T), strict=True):
            np.testing.assert_allclose(ml.sparse_matmul(handle, np.eye(600)), x.toarray())


def test_each_team_pays_for_its_own(serve, random, tmp_path):
    server, w = watched(serve, *token_flags(tmp_path)), weights(random)
    with ExitStack() as stack:
        for token in 2 * list(TOKENS.values()):
            ml = stack.enter_context(matlane.connect(server.address, token=token))
            stack.enter_context(ml.put(w, share=True))
        assert stored(ml) == 2
        for team in TOKENS:
            assert metric(server, f'matlane_team_memory_in_use_bytes{{team="{team}"}}') // MIB == 1


@pytest.mark.parametrize("in_parts", [False, True])
def test_eight_at_once_within_a_quota_for_three(serve, random, tmp_path, monkeypatch, in_parts):
    monkeypatch.setattr(transfers.Uploader, "_is_near", lambda *_: not in_parts)
    server = serve(*token_flags(tmp_path, memory_quota="64MiB"))
    w = weights(random, 16)
    with ExitStack() as stack, ThreadPoolExecutor(8) as pool:
        clients = [
            stack.enter_context(matlane.connect(server.address, token=TOKENS["red"], retry_for=60))
            for _ in range(8)
        ]
        handles = list(pool.map(lambda ml: ml.put(w, share=True), clients))
        assert stored(clients[0]) == 16
        for ml, handle in zip(clients, handles, strict=True):
            np.testing.assert_array_equal(ml.get(handle), w)


def test_a_full_store_still_shares_what_it_has(serve, random):
    w = weights(random, 8)
    with matlane.connect(serve("--memory-limit", "64MiB").address, retry_for=0) as ml:
        handles = [ml.put(w, share=True), ml.put(weights(random, 36)), ml.put(w, share=True)]
        for other in w + 1, w.T:
            with pytest.raises(matlane.ResourceExhausted, match="resident tensors may take"):
                handles.append(ml.put(other, share=True))
        assert stored(ml) == 44


def test_restored_tensors_are_shared_again(serve, random):
    server, w = serve(), weights(random)

    async def main():
        async with await matlane.aio.connect(server.address, retry_for=60) as ml:
            handles = [await ml.put(w, share=True, restore=True) for _ in range(2)]
            server.kill()
            server.start()
            for handle in handles:
                np.testing.assert_array_equal(await ml.get(handle), w)
            assert (await ml.info()).resident_bytes // MIB == 1

    asyncio.run(main())


@pytest.mark.skipif(not PTX_SERVER.exists(), reason="built without the CUDA toolkit")
def test_on_a_gpu(serve, random):
    w = weights(random)
    with matlane.connect(serve("--cuda-streams", "1", device="cuda").address) as ml:
        before = ml.info().device_memory_in_use_bytes
        first, second = ml.put(w, share=True), ml.put(w, share=True)
        assert (ml.info().device_memory_in_use_bytes - before) // MIB == 1
        assert stored(ml) == 0
        first.release()
        np.testing.assert_array_equal(ml.get(second), w)


def test_runs_of_several_clients_form_one_product(serve, random):
    server, w = watched(serve), weights(random, 4)
    x = random.standard_normal((4, 512), np.float32)

    def worker(stack):
        ml = stack.enter_context(matlane.connect(server.address))
        p = ml.program()
        y = p.relu(p.gemm(p.input("x"), ml.put(w, share=True)))

        def run():
            np.testing.assert_allclose(p.run(x=x, outputs=y), np.maximum(x @ w, 0), atol=1e-3)
            return matlane.last_stats().batch_size

        return run

    with ExitStack() as stack, ThreadPoolExecutor(8) as pool:
        runs = [worker(stack) for _ in range(8)]
        # Each client has one run at a time.
        eventually(lambda: max(pool.map(lambda run: max(run() for _ in range(5)), runs)) > 2)
        assert metric(server, "matlane_packed_weight_bytes") // MIB == 4
