"""Tensors that require a gradient and are given to a program's steps."""

import gc
import weakref

import pytest
import torch

import matlane


def scaling(ml, factor):
    p = ml.program()
    y = p.multiply(p.input("x"), factor)
    return lambda x: p.run(x=x, outputs=y)


@pytest.mark.parametrize("built_with_gradients", [False, True])
def test_a_parameter_is_read_at_each_run(cpu, built_with_gradients):
    w = torch.nn.Parameter(torch.ones(2))
    with torch.set_grad_enabled(built_with_gradients):
        run = scaling(cpu, w)
    w.data = w.data + 1
    y = run(torch.tensor([3.0, 4]))
    y.sum().backward()
    assert (y.tolist(), w.grad.tolist()) == ([6, 8], [3, 4])


def test_a_view_follows_its_parameter_or_is_refused(cpu):
    w = torch.nn.Parameter(torch.tensor([[1.0, 2]]))
    run = scaling(cpu, w.T)
    for expected in [[3], [6]], [[-6], [-3]]:
        y = run(torch.tensor(3.0))
        assert y.tolist() == expected
        w.grad = None
        y.sum().backward()
        torch.optim.SGD([w], lr=1).step()
    w.data = w.data.clone()
    with pytest.raises(matlane.InvalidArgument, match="has since been replaced"):
        run(torch.tensor(3.0))


def test_a_tensor_computed_from_a_parameter_cannot_be_trained(cpu):
    w = torch.nn.Parameter(torch.ones(1))
    run = scaling(cpu, torch.cat([w, 2 * w]))
    with pytest.raises(matlane.Unimplemented, match="pass it as an input"):
        run(torch.ones(2))
    with torch.no_grad():
        assert run(torch.ones(2)).tolist() == [1, 2]


def test_backward_lets_go_of_the_inputs(cpu):
    x = 2 * torch.ones(2, requires_grad=True)
    loss, alive = scaling(cpu, 3)(x).sum(), weakref.ref(x)
    del x
    loss.backward()
    assert alive() is None


def test_a_dropped_program_lets_go_of_its_handles_at_once(cpu):
    handle = cpu.put(torch.ones(2))
    run, alive = scaling(cpu, handle), weakref.ref(handle)
    run(torch.ones(2))
    gc.disable()
    try:
        del run, handle
        assert alive() is None
    finally:
        gc.enable()
