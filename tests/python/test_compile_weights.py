"""A compiled model's weights become resident, are never used stale, and go with the model."""

import copy
import gc

import numpy as np
import pytest
import safetensors.torch
import torch
import torch._inductor.config
from compiled import compiled
from servers import eventually
from torch.utils.checkpoint import checkpoint

import matlane
from matlane._torch_resident import watch

WIDTH = 256
BYTES = 4 * WIDTH * WIDTH


@pytest.fixture
def uploads(monkeypatch):
    shapes, put = [], matlane.Client.put

    def counted(self, x, **options):
        shapes.append(tuple(x.shape))
        return put(self, x, **options)

    monkeypatch.setattr(matlane.Client, "put", counted)
    return shapes


def linear():
    return torch.nn.Linear(WIDTH, WIDTH, bias=False)


def assert_current(fast, model, runs=1):
    x = torch.randn(3, WIDTH)
    for _ in range(runs):
        with torch.no_grad():
            torch.testing.assert_close(fast(x), model(x), rtol=1e-4, atol=1e-4)


def plain(path):
    return torch.randn(WIDTH, WIDTH)


def mapped(path):
    safetensors.torch.save_file({"w": plain(path)}, path)
    return safetensors.torch.load_file(path)["w"].detach()


def loaded(path):
    torch.save(plain(path), path)
    return torch.load(path)


def shared(path):
    return plain(path).share_memory_()


def transposed(path):
    return plain(path).t()


def through_optimizer(model):
    model.weight.grad = torch.ones_like(model.weight)
    torch.optim.SGD(model.parameters(), lr=1, foreach=True).step()


def by_assignment(model):
    model.weight.data = torch.empty_like(model.weight).normal_()


def by_new_parameter(model):
    model.weight = torch.nn.Parameter(torch.empty_like(model.weight).normal_())


CHANGES = [
    lambda model: model.weight.data.add_(1),
    lambda model: model.weight.data[-1, -1].fill_(50),
    lambda model: model.weight.detach().numpy().__imul__(2),
    lambda model: model.state_dict()["weight"].mul_(0.1),
    lambda model: model.load_state_dict(linear().state_dict()),
    through_optimizer,
    by_assignment,
    by_new_parameter,
]


@pytest.mark.parametrize("origin", [plain, mapped, loaded, shared, transposed])
def test_a_changed_weight_is_never_used_stale(ml, random, tmp_path, uploads, origin):
    model = linear()
    fast = compiled(model, ml)
    for number, change in enumerate(CHANGES):
        model.weight = torch.nn.Parameter(origin(tmp_path / str(number)))
        assert_current(fast, model, runs=4)
        before = len(uploads)
        change(model)
        assert_current(fast, model, runs=6)
        assert len(uploads) == before + 1, f"after change {number} it is uploaded again, once"


@pytest.mark.parametrize("origin", [plain, mapped, loaded])
def test_ordinary_weights_are_watched_at_no_cost(tmp_path, origin):
    """It fails if PyTorch changes the private functions that this takes."""
    weight = origin(tmp_path / "w")
    seen = watch.Watch(weight)
    alias = weight.data if origin is plain else None
    assert seen.is_free and seen.snapshot.numpy().any() and (weight @ weight).any()
    assert seen.holds(weight)
    (weight if alias is None else alias)[0, 0] = 7
    assert not seen.holds(weight) and weight[0, 0] == 7


@pytest.mark.parametrize("without", ["_lazy_clone", None])
def test_memory_that_numpy_can_write(ml, random, monkeypatch, without):
    if without:
        monkeypatch.delattr(torch, without)
    array = np.ones((WIDTH, WIDTH), np.float32)
    owner, borrower = linear(), linear()
    borrower.weight.data = torch.from_numpy(array)
    for model, view in (owner, owner.weight.detach().numpy()), (borrower, array):
        fast = compiled(model, ml)
        assert_current(fast, model, runs=2)
        view[-1] = 5
        assert model.weight[-1, 0] == 5
        assert_current(fast, model)


@pytest.mark.parametrize("exported", [lambda w: w, torch.Tensor.detach, lambda w: w[-2:]])
def test_memory_that_was_lent_by_dlpack(ml, random, exported):
    model = linear().requires_grad_(False)
    view, fast = torch.from_dlpack(exported(model.weight)), compiled(model, ml)
    assert_current(fast, model, runs=2)
    view[-1] = 5
    assert model.weight[-1, 0] == 5
    assert_current(fast, model)


def test_training_stops_uploading_and_matches_pytorch(ml, random, uploads):
    model = torch.nn.Sequential(linear().requires_grad_(False), torch.nn.GELU(), linear())
    twin = copy.deepcopy(model)
    losses = []
    for each, run in (model, compiled(model, ml)), (twin, twin):
        optimizer = torch.optim.Adam(each.parameters())
        losses.append([])
        for step in range(6):
            optimizer.zero_grad()
            loss = run(torch.full((3, WIDTH), step + 1.0)).square().mean()
            loss.backward()
            optimizer.step()
            losses[-1].append(loss.item())
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    assert len(uploads) == 2 and model[0].weight.grad is None


def test_parameters_that_share_memory_each_get_their_gradient(ml, random):
    model = torch.nn.Sequential(linear(), linear())
    model[1].weight.data = model[0].weight.data
    x = torch.randn(3, WIDTH)
    torch.testing.assert_close(
        *(
            torch.autograd.grad(f(x).sum(), list(model.parameters()))
            for f in (compiled(model, ml), model)
        )
    )


def test_one_graph_serves_many_layers(ml, random, uploads):
    layers = [linear() for _ in range(4)]
    run = compiled(lambda layer, x: layer(x), ml)
    for layer in layers * 3:
        assert_current(lambda x, layer=layer: run(layer, x), layer)
    assert len(uploads) == len(layers)


def test_equal_weights_are_kept_once_and_go_with_their_models(serve, random):
    address = serve().address
    with matlane.connect(address) as first, matlane.connect(address) as second:
        model = linear()
        models = {first: model, second: copy.deepcopy(model)}
        for client, model in models.items():
            options = {"server": client}
            assert_current(torch.compile(model, backend="matlane", options=options), model)
        assert BYTES <= first.info().resident_bytes < 2 * BYTES
        del model, models
        gc.collect()
        eventually(lambda: first.info().resident_bytes == 0, seconds=10)


def test_a_model_outlasts_a_restart_of_its_server(serve, random):
    server, model = serve(), linear()
    with matlane.connect(server.address) as ml:
        fast = compiled(model, ml)
        assert_current(fast, model, runs=2)
        server.kill()
        server.start()
        assert_current(fast, model)


def test_weights_are_resident_under_inductors_freezing_too(ml, random, uploads):
    model = linear()
    with torch._inductor.config.patch(freezing=True):
        fast = compiled(model, ml)
        assert_current(fast, model)
        assert uploads == [(WIDTH, WIDTH)]
        model.weight.data.add_(1)
        assert_current(fast, model)


def test_a_checkpoint_around_the_model_while_its_weights_settle(ml, random, uploads):
    """PyTorch matches the tensors that two runs save by their order."""
    model = torch.nn.Sequential(linear(), linear(), linear().requires_grad_(False))
    fast, x = compiled(model, ml), torch.randn(3, WIDTH)
    trained = [model[0].weight, model[1].weight]
    for changed in *model, None:
        for _ in range(3):
            ys = [checkpoint(fast, x, use_reentrant=False) for _ in range(2)]
            actual = torch.autograd.grad(sum(ys).sum(), trained)
            torch.testing.assert_close(actual, torch.autograd.grad(2 * model(x).sum(), trained))
        if changed:
            changed.weight.data.mul_(0.5)
    assert len(uploads) == 2


def test_a_weight_that_another_thread_writes_during_the_uploads(ml, random, monkeypatch):
    model, put = torch.nn.Sequential(linear(), linear()), matlane.Client.put

    def put_and_write(self, x, **options):
        handle = put(self, x, **options)
        monkeypatch.undo()
        model[0].weight.data.add_(1)
        return handle

    monkeypatch.setattr(matlane.Client, "put", put_and_write)
    fast = compiled(model, ml)
    with torch.no_grad():
        fast(torch.randn(3, WIDTH))
    assert_current(fast, model)
