"""`put` of a state_dict, or of any other mapping."""

import asyncio

import numpy as np
import pytest
import scipy.sparse
import torch
from probes import metric, watched

import matlane


def tied_model():
    model = torch.nn.Sequential(
        torch.nn.Embedding(3, 3), torch.nn.BatchNorm1d(3), torch.nn.Linear(3, 3)
    )
    model[2].weight = model[0].weight
    return model


def test_a_state_dict_gives_its_handles_and_tied_weights_share_one(ml):
    state = tied_model().state_dict()
    state |= {"turned": state["0.weight"].T, "row": state["0.weight"][0]}
    state["other row"] = state["0.weight"][1]
    handles = ml.put(state)
    assert list(handles) == list(state)
    torch.testing.assert_close({key: ml.get(h) for key, h in handles.items()}, dict(state))
    assert handles["0.weight"] is handles["2.weight"]
    assert len(set(handles.values())) == len(state) - 1


def test_a_float_dtype_leaves_integers_alone(ml):
    handles = ml.put(tied_model().state_dict(), dtype=torch.float16)
    assert handles["2.bias"].dtype == "float16"
    assert handles["1.num_batches_tracked"].dtype == "int64"


def test_a_mapping_that_makes_its_arrays_on_demand(ml, tmp_path):
    np.savez(tmp_path / "w.npz", **{f"w{i}": np.full(4, i) for i in range(8)})
    with np.load(tmp_path / "w.npz") as file:
        assert [ml.get(h)[0] for h in ml.put(file).values()] == list(range(8))
    assert ml.put({}) == {}
    assert ml.put(scipy.sparse.dok_array(np.eye(2))).layout == "csr", "it is a dict too"


def test_asyncio_reads_a_mapping_when_it_is_passed(address):
    async def main():
        async with matlane.aio.connect(address) as ml:
            x = np.ones(2)
            pending = ml.put({"a": x, 1: x[:]})
            x[:] = 0
            handles = await pending
            assert handles["a"] is handles[1] and (await ml.get(handles[1])).tolist() == [1, 1]
            with pytest.raises(matlane.InvalidArgument, match="at the key 'b'"):
                await ml.put({"b": None})

    asyncio.run(main())


def test_a_failure_names_its_key_and_leaves_nothing(serve):
    server = watched(serve, "--memory-limit", "4MiB")
    unsorted = matlane.SparseTensor("coo", (1, 1), [1.0], indices=[[5], [0]])
    with matlane.connect(server.address) as ml:
        for bad, error, message in [
            (np.ones(1 << 20), matlane.ResourceExhausted, "memory-limit"),
            (unsorted, matlane.InvalidArgument, "is 5"),
            ({"nested": [1]}, matlane.InvalidArgument, "x is a dict, but must be a tensor"),
            (torch.ones(1, requires_grad=True), matlane.Unimplemented, "requires a gradient"),
        ]:
            with pytest.raises(error, match=f"at the key 'bad': .*{message}") as held:
                ml.put({"first": [1.0], "second": [2.0], "bad": bad})
            assert held.traceback and metric(server, "matlane_resident_tensors") == 0
