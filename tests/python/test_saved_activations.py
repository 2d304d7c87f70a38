"""What a forward run leaves on the server for its backward run."""

import contextlib
import re

import grpc
import pytest
import torch
from servers import eventually
from torch.utils.checkpoint import checkpoint

import matlane
from matlane._schema import message
from matlane._transport.replica import Replica
from matlane._transport.session import Session

WIDTH = 256
# Enough for saving to pay.
ROWS = 1024
ACTIVATION_BYTES = 4 * ROWS * WIDTH


@pytest.fixture
def requests(monkeypatch):
    """For each request, how many results it keeps and how many saved ones it uses."""
    seen, run = [], Session.run

    def spy(session, request):
        handles = [x for _, x in request.operands if isinstance(x, matlane.Handle)]
        seen.append((len(request.options.get("keep_results", ())), len(handles)))
        return run(session, request)

    monkeypatch.setattr(Session, "run", spy)
    return seen


class Network:
    """Three frozen layers. Only the two activations' operands are read by the backward pass."""

    def __init__(self, ml, **options):
        torch.manual_seed(0)
        self._weights = [torch.randn(WIDTH, WIDTH) / WIDTH**0.5 for _ in range(3)]
        self._options = options
        p = self._program = ml.program()
        first, second, third = (ml.put(w, restore=True) for w in self._weights)
        hidden = p.tanh(p.gemm(p.gelu(p.gemm(p.input("x"), first)), second))
        self._y = p.gemm(hidden, third)

    def __call__(self, x):
        return self._program.run(x=x, outputs=self._y, **self._options)

    def check(self, x, y, **options):
        first, second, third = self._weights
        expected = torch.tanh(torch.nn.functional.gelu(x @ first) @ second) @ third
        grad = torch.randn_like(y)
        torch.testing.assert_close(y, expected)
        torch.testing.assert_close(
            torch.autograd.grad(y, x, grad, **options), torch.autograd.grad(expected, x, grad)
        )

    def step(self, rows=ROWS):
        x = leaf(rows)
        self.check(x, self(x))


def leaf(rows=ROWS):
    return torch.randn(rows, WIDTH, requires_grad=True)


@pytest.fixture
def own(serve):
    """Starts a server, and gives it with a client."""
    with contextlib.ExitStack() as stack:

        def start(*flags):
            server = serve(*flags)
            return server, stack.enter_context(matlane.connect(server.address))

        yield start


def test_only_what_backward_reads_is_saved_and_only_while_that_pays(ml, requests):
    network = Network(ml)
    for rows in ROWS, ROWS, 2 * ROWS, 4, 4:
        network.step(rows)
    recomputed, saved = [(0, 0), (0, 0)], [(2, 0), (0, 2)]
    assert requests == recomputed + saved * 3 + recomputed


def test_a_reproducible_run_saves_nothing(ml, requests):
    network = Network(ml, reproducible=True)
    network.step()
    network.step()
    assert set(requests) == {(0, 0)}


def test_saved_results_go_with_the_graph(own):
    _, ml = own()
    network = Network(ml)
    for _ in range(3):
        network.step()

    def holds(activations):
        # The weights and their packed copies take less than two activations.
        eventually(lambda: ml.info().resident_bytes // (2 * ACTIVATION_BYTES) == activations // 2)

    x = leaf()
    y = network(x)
    holds(2)
    network.check(x, y, retain_graph=True)
    holds(2)
    network.check(x, y)
    holds(0)
    y = network(x)
    holds(2)
    del y
    holds(0)


def test_backward_computes_again_what_a_restart_has_lost(own, requests):
    server, ml = own()
    network = Network(ml)
    network.step()
    x = leaf()
    y = network(x)
    server.kill()
    server.start()
    network.check(x, y)
    assert requests[-3:] == [(2, 0), (0, 2), (0, 0)]


def test_saved_results_give_way_to_anything_else(own, requests):
    _, ml = own("--memory-limit", "64MiB")
    network = Network(ml)
    network.step()
    leaves = [leaf() for _ in range(8)]
    results = [network(x) for x in leaves]
    assert requests[-8:] == [(2, 0)] * 8
    ml.put(torch.zeros(10 << 20)).release()
    for x, y in zip(leaves, results, strict=True):
        network.check(x, y)
    assert (0, 0) in requests[10:]


def test_an_output_that_is_too_large_to_send_does_not_give_way(own, requests, monkeypatch):
    _, ml = own("--memory-limit", "64MiB", "--max-message-size", "512KiB", "--max-lanes", "0")
    network, download = Network(ml), Replica.download
    network.step()

    def crowded(*arguments):
        # It takes all that can be spared.
        with contextlib.suppress(matlane.ResourceExhausted):
            ml.put(torch.zeros(47 << 18)).release()
        return download(*arguments)

    x = leaf()
    with monkeypatch.context() as patches:
        patches.setattr(Replica, "download", crowded)
        y = network(x)
    assert requests[-1] == (2, 0)
    network.check(x, y)


def test_a_run_with_no_room_to_save_goes_on_without(own, requests):
    _, ml = own("--memory-limit", "64MiB")
    network = Network(ml)
    network.step()
    room = ml.info().resident_limit_bytes - (2 << 20)
    with ml.put(torch.zeros(room // 4)):
        network.step()
        network.step()
    assert requests[2:] == [(2, 0)] + [(0, 0)] * 4


def test_checkpointing_and_hooks_on_saved_tensors_work(ml):
    network = Network(ml)
    x = leaf()
    before = checkpoint(network, x, use_reentrant=False)
    network.step()
    network.check(x, before)
    network.check(x, checkpoint(network, x, use_reentrant=False))
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
        y = network(x)
    network.check(x, y)


def backward_of_exp_of_square(address, saved_steps, saved):
    def number(value, shape=()):
        return {"dense": {"dtype": "DTYPE_FLOAT64", "numbers": [value], "shape": shape}}

    request = message("RunProgramRequest")(
        inputs=[number(3), number(1), number(*saved)],
        steps=[
            {"elementwise": {"function": "FUNCTION_SQUARE", "a": {"input": 0}}},
            {"elementwise": {"function": "FUNCTION_EXP", "a": {"step_result": {}}}},
            {"top_k": {"x": number(0, [1]), "k": 1}},
        ],
        outputs=[{"step_result": {"step": 1}}],
        backward={"output_gradients": [1], "with_respect_to": [0], "saved_steps": saved_steps},
        options={"numbers": True},
    )
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        send = channel.unary_unary("/matlane.v1.TensorService/RunProgram")
        reply = message("OperatorReply").FromString(send(request.SerializeToString(), timeout=60))
    return reply.results[0].dense.numbers[0]


def test_the_server_takes_a_saved_result_in_place_of_its_step(address):
    assert backward_of_exp_of_square(address, [0], [0]) == 6


@pytest.mark.parametrize(
    ("steps", "saved", "error"),
    [
        ([0], [0, [1]], "saved result is dense float64 [1], but must be dense float64 []"),
        ([2], [0], "does not have just one dense result"),
        ([3], [0], "has 3, but there are 3 steps"),
        ([0, 0], [0], "has 0 twice"),
        ([0, 1, 2, 3], [0], "has 4 entries, but there are 3 inputs"),
    ],
)
def test_the_server_checks_saved_results(address, steps, saved, error):
    with pytest.raises(grpc.RpcError, match=re.escape(error)):
        backward_of_exp_of_square(address, steps, saved)
