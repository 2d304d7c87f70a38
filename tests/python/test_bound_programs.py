"""Which gradients flow through a program, and the lean entry that the integrations use."""

import numpy as np
import pytest
import scipy.sparse
import torch

import matlane


def leaves(*shapes):
    torch.manual_seed(0)
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


def test_stop_gradient_gives_its_operand_and_passes_nothing_back(ml):
    (x,) = leaves(3)
    alone = ml.stop_gradient(x)
    assert torch.equal(alone, x) and not alone.requires_grad
    assert torch.equal(ml.get(ml.stop_gradient(x, keep=True)), x)
    np.testing.assert_array_equal(ml.stop_gradient(np.array([True])), [True], strict=True)
    p = ml.program()
    stopped = p.stop_gradient(p.input("x"))
    product, same = p.run(x=x, outputs=[p.multiply(stopped, p.input("x")), stopped])
    assert not same.requires_grad
    assert torch.equal(torch.autograd.grad(product.sum(), x)[0], x)


def test_gradients_flow_only_where_they_would_in_pytorch(ml):
    a, b, c = leaves(3, 3, 3)
    p = ml.program()
    x, y, z, frozen = map(p.input, "xyzw")
    outputs = [p.where(p.greater(z, 0), x, 0), p.exp(y), p.exp(frozen)]
    chosen, unused, constant = p.run(x=a, y=b, z=c, w=torch.ones(3), outputs=outputs)
    assert unused.requires_grad and not constant.requires_grad
    chosen.sum().backward()
    assert torch.equal(a.grad, (c > 0).float())
    assert b.grad is None and c.grad is None


def test_a_bound_program_takes_any_strides_and_ignores_autocast(ml):
    p = ml.program()
    y = p.gemm(p.input("a"), p.input("b"))
    example = torch.ones(2, 2).T
    with torch.autocast("cpu"):
        bound = p._bind([y], {"b": example, "unused": example, "a": example})
    a, b, grad = leaves((4, 3), 5, (5, 3))
    operands = a.T, b.expand(4, 5)
    with torch.autocast("cpu"):
        (actual,) = bound([operands[1], example, operands[0]])
    expected = operands[0] @ operands[1]
    torch.testing.assert_close(actual, expected)
    for seed in grad.T, grad[0, 0].expand(3, 5):
        torch.testing.assert_close(
            *(torch.autograd.grad(y, (a, b), seed, retain_graph=True) for y in (actual, expected))
        )


def test_resident_parameters_get_gradients_without_being_touched(ml):
    x, w, idle = leaves((2, 3), (4, 3), 1)
    handles = [ml.put(idle.detach()), ml.put(w.detach())]
    p = ml.program()
    y = p.gemm(p.input("x"), handles[1], trans_b=True)
    bound = p._bind([y, p.exp(p.input("x"))], {"x": x}, handles)
    # Taking a tensor's address would end its copy-on-write state.
    watched = [torch._lazy_clone(each.detach().clone()).requires_grad_() for each in (idle, w)]
    actual, constant = bound([x.detach()], watched)
    assert not constant.requires_grad
    actual.square().sum().backward(retain_graph=True)
    torch.testing.assert_close(watched[1].grad, torch.autograd.grad((x @ w.T).square().sum(), w)[0])
    assert watched[0].grad is None and all(map(torch._C._is_cow_tensor, watched))
    with torch.no_grad():
        watched[1].add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        actual.sum().backward()
    with pytest.raises(matlane.InvalidArgument, match="only one parameter"):
        p._bind([y], {"x": x}, handles * 2)


def test_a_bound_program_can_be_driven_without_autograd(ml):
    p = ml.program()
    y = p.sparse_matmul(p.input("a"), p.add(p.input("x"), p.input("shift")))
    matrices = [scipy.sparse.eye(2, format="csr", dtype="f") * scale for scale in (2, 3)]
    x, shift = torch.ones(2, 1), np.ones(1, "f")
    for place in ml.put, ml.convert:
        bound = p._bind([y], {"a": place(matrices[0]), "x": x, "shift": shift})
        arguments = [place(matrices[1]), x, shift]
        (result,), saved = bound.forward(arguments, ["x"])
        gradients = bound.backward(arguments, ["x"], [torch.ones(2, 1)], saved)
        assert result.tolist() == [[6], [6]] and gradients["x"].tolist() == [[3], [3]]
