"""A program's steps travel once, and its runs give what a fresh program would."""

import asyncio
import contextlib
import copy
import dataclasses
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
import torch
from servers import NO_LANES, eventually
from tensors import assert_close, dense

import matlane
from matlane._calls import program, program_encoder
from matlane._schema import message
from matlane._transport import codec
from matlane._transport.over_grpc.channel import Channel


@pytest.fixture
def sent(monkeypatch):
    """Each RunProgramRequest that leaves this process."""
    requests, encode = [], codec.encode

    def spy(request, *offsets):
        encoded = encode(request, *offsets)
        if request.rpc == "RunProgram":
            requests.append(message("RunProgramRequest").FromString(encoded))
        return encoded

    monkeypatch.setattr(codec, "encode", spy)
    return requests


@pytest.fixture
def encodings(monkeypatch):
    """Has an entry for each time that a program's steps were worked through."""
    calls, encode = [], program_encoder.Encoder.encode
    monkeypatch.setattr(
        program_encoder.Encoder, "encode", lambda *given: calls.append(1) or encode(*given)
    )
    return calls


@pytest.fixture(params=["blocking", "asyncio"])
def affine(request):
    """Makes a function that runs x ↦ x·w + 1 as a program of either kind of client."""
    with asyncio.Runner() as runner:

        def make(ml, w):
            blocking = request.param == "blocking"
            p = ml.program() if blocking else matlane.aio.Client(ml).program()
            y = p.add(p.gemm(p.input("x"), w), 1)
            finish = (lambda result: result) if blocking else runner.run
            return lambda x, **options: finish(p.run(x=x, outputs=y, **options))

        yield make


def steps_in(requests):
    return [len(request.steps) for request in requests]


def test_later_runs_send_no_steps_whatever_their_sizes(ml, affine, sent, encodings):
    run = affine(ml, ml.put([[2.0]]))
    for shape in (1, 1), (1, 1), (7, 1), (300, 1), (0, 1):
        assert_close(run(np.ones(shape), priority=1), np.full(shape, 3.0))
    assert steps_in(sent) == [2, 0, 0, 0, 0] and len(encodings) == 1
    assert all(request.prepared_program and not request.outputs for request in sent[1:])


def test_two_clients_with_their_own_weights_have_one_name_for_a_program(address, affine, sent):
    for weight in 2.0, 5.0:
        with matlane.connect(address) as ml:
            run = affine(ml, ml.put([[weight]]))
            assert run([[1]]) == run([[1]]) == weight + 1
    assert sent[1].prepared_program == sent[3].prepared_program != b""


def test_the_steps_go_again_after_a_restart_even_without_retries(serve, affine, sent):
    server = serve()
    with matlane.connect(server.address, retry_for=0) as ml:
        run = affine(ml, [[2.0]])
        assert run([[1]]) == run([[1]]) == 3
        server.kill()
        server.start()

        def reconnected():
            with contextlib.suppress(matlane.Unavailable):
                return ml.info()

        eventually(reconnected)
        assert run([[2]]) == run([[2]]) == 5
    assert steps_in(sent) == [2, 0, 0, 2, 0]


def test_each_replica_gets_the_steps_once(serve, affine, sent):
    with matlane.connect(f"ipv4:{serve().address},{serve().address}", retry_for=0) as ml:
        eventually(lambda: all(replica.up for replica in ml._session.replicas.listed()))
        run = affine(ml, [[2.0]])
        assert [run([[i]]).item() for i in range(5)] == [1, 3, 5, 7, 9]
    assert steps_in(sent) == [2, 2, 0, 0, 0]


def test_a_reply_without_a_name_means_steps_every_time(ml, affine, sent, monkeypatch):
    decode = codec.decode
    monkeypatch.setattr(
        codec, "decode", lambda *given: dataclasses.replace(decode(*given), prepared_program=b"")
    )
    run = affine(ml, [[2.0]])
    assert run([[1]]) == run([[1]]) == run([[1]]) == 3
    assert steps_in(sent) == [2, 2, 2]


def test_a_server_that_is_rolled_back_gets_the_steps(serve, sent, monkeypatch):
    ml = matlane.connect(serve(*NO_LANES).address)
    p = ml.program()
    y = p.relu([2.0])
    assert p.run(outputs=y) == 2
    call = Channel.call

    def without_the_name(channel, rpc, request, deadline):
        if rpc == "RunProgram" and sent[-1].prepared_program:
            raise matlane.InvalidArgument("the program has no outputs")
        return call(channel, rpc, request, deadline)

    monkeypatch.setattr(Channel, "call", without_the_name)
    assert p.run(outputs=y) == 2
    assert steps_in(sent) == [1, 0, 1]


def test_bad_input_is_refused_once_and_keeps_the_name(ml, affine, sent):
    run = affine(ml, ml.put([[2.0]]))
    assert run([[1]]) == 3
    with pytest.raises(matlane.InvalidArgument, match="step 0"):
        run([[1, 2]])
    assert run([[1]]) == 3 and steps_in(sent) == [2, 0, 0]


def test_a_restored_handle_is_sent_by_its_new_token(serve, affine, sent):
    server = serve()
    with matlane.connect(server.address) as ml:
        w = ml.put([[2.0]], restore=True)
        run, old = affine(ml, w), w.token
        assert run([[1]]) == run([[1]]) == 3
        server.kill()
        server.start()
        assert run([[1]]) == run([[1]]) == 3
        assert sent[-1].inputs[0].resident.handle == w.token != old and not sent[-1].steps


@pytest.mark.parametrize("by", ["its owner", "its borrower", "the owner of a borrowed one"])
def test_a_released_handle_is_lost(ml, address, affine, by):
    with matlane.connect(address) as other:
        theirs = other.put([[2.0]])
        w = ml.put([[2.0]]) if by == "its owner" else ml.borrow(theirs.token)
        run = affine(ml, w)
        assert run([[1]]) == run([[1]]) == 3
        (theirs if by == "the owner of a borrowed one" else w).release()
        with pytest.raises(matlane.LostHandle):
            run([[1]])


def test_handles_of_another_client_and_on_another_replica(serve, affine):
    first, second = serve().address, serve().address
    with (
        matlane.connect(first) as one,
        matlane.connect(second) as two,
        matlane.connect(f"ipv4:{first},{second}") as ml,
    ):
        w, x = one.put([[2.0]]), two.put([[3.0]])
        for weights, given in (w, x), (ml.borrow(w.token), ml.borrow(x.token)):
            run = affine(ml, weights)
            assert run(given) == run(given) == 7 and run([[1]]) == 3


def test_each_kind_of_argument_gives_what_single_calls_give(ml, encodings):
    def layers(on, x):
        return on.multiply(on.gemm(on.convert(x, "dense"), [[1, 2], [3, 4]]), on.gemm(x, x))

    square = np.array([[1.0, 2], [0, 3]])
    kinds = [square, square.T, square.astype("float32"), square.astype("float16")]
    kinds += [square.tolist(), torch.tensor(square), torch.tensor(square).bfloat16().T]
    kinds += [ml.put(square), ml.put(torch.tensor(square).float())]
    p = ml.program()
    y = layers(p, p.input("x"))
    for x in kinds * 2:
        actual, expected = p.run(x=x, outputs=y), layers(ml, x)
        assert (type(actual), actual.dtype) == (type(expected), expected.dtype)
        assert actual.tolist() == expected.tolist()
    assert len(encodings) == len(kinds)


def test_an_arguments_values_are_looked_at_in_each_run(ml):
    p, v = ml.program(), np.float16([[1], [3]])
    y = p.sparse_attention(p.input("q"), 0 * v, v, p.input("mask"))

    def run(q, values):
        mask = scipy.sparse.csr_array((values, [0, 1], [0, 2]))
        return p.run(q=q, mask=mask, outputs=y).item()

    assert [run([[1.0]], values) for values in ([1.0, 1], [0.0, 1], [5.0, 5])] == [2, 3, 2]
    with pytest.raises(matlane.InvalidArgument, match=r"step 0.*q\[0, 0\].*float16 cannot hold"):
        run([[1e9]], [1.0, 1])
    with pytest.raises(matlane.InvalidArgument, match="step 0.*q is not an array"):
        run([[1.0], []], [1.0, 1])


def test_an_array_under_two_names_travels_once(ml, sent):
    p, one, two = ml.program(), np.ones(1), np.full(1, 2.0)
    y = p.add(p.input("a"), p.input("b"))
    assert [p.run(a=one, b=b, outputs=y).item() for b in (one, two, one)] == [2, 3, 2]
    assert [len(request.inputs) for request in sent] == [1, 2, 1]


def test_each_run_follows_autocast_and_grad_mode(ml):
    # 1 + 2**-10 is 1 in bfloat16, so the difference is 0 only if the operands are cast.
    x, p = torch.tensor([[1.0, -1]]), ml.program()
    y = p.gemm(p.input("x"), ml.put(np.float32([[1 + 2**-10], [1]])))
    learnt = p.multiply(y, torch.ones((), requires_grad=True))
    for _ in range(2):
        for dtype, value in (torch.bfloat16, 0), (torch.float16, 2**-10), (torch.float32, 2**-10):
            with torch.autocast("cpu", dtype) if dtype != torch.float32 else torch.enable_grad():
                result = p.run(x=x, outputs=y)
            assert (result.dtype, result.item()) == (dtype, value)
        for given, output in (x, learnt), (x.clone().requires_grad_(), y):
            with torch.no_grad():
                assert p.run(x=given, outputs=output) == 2**-10
            assert p.run(x=given, outputs=output).requires_grad


def test_steps_added_later_leave_earlier_outputs_prepared(ml, sent):
    p = ml.program()
    y = p.add(p.input("x"), 1)
    assert p.run(x=[1], outputs=y) == 2
    z = p.multiply(y, p.input("factor"))
    assert p.run(x=[1], factor=5, outputs=z) == 10
    assert p.run(x=[2], outputs=y) == 3
    assert p.run(x=[2], factor=5, outputs=[z, y]) == [15, 3]
    assert steps_in(sent) == [1, 2, 0, 2]


def test_small_constants_are_in_the_steps_and_large_ones_are_inputs(ml, sent, random):
    small, large = random.standard_normal((100, 8)), random.standard_normal((100, 100))
    p = ml.program()
    y = p.gemm(p.gemm(p.input("x"), large), small, bias=list(range(8)))
    for x in random.standard_normal((2, 3, 100)):
        assert_close(p.run(x=x, outputs=y), x @ large @ small + np.arange(8))
    assert [list(x.dense.shape) for x in sent[1].inputs] == [[3, 100], [100, 100]]


def test_constants_that_outgrow_a_message_together_are_uploaded(serve, random):
    with matlane.connect(serve("--max-message-size", "64KiB", *NO_LANES).address) as ml:
        p, addends = ml.program(), random.standard_normal((40, 1000))
        y = p.input("x")
        for addend in addends:
            y = p.add(y, addend)
        for x in 0, 1:
            assert_close(p.run(x=x, outputs=y), x + addends.sum(axis=0))


def test_the_cache_is_bounded_and_holds_no_argument(ml):
    p = ml.program()
    outputs = [p.add(p.input("x"), i) for i in range(3 * program._CACHE_ENTRIES)]
    x = ml.put([1.0])
    assert [p.run(x=x, outputs=y).item() for y in outputs] == list(range(1, len(outputs) + 1))
    assert len(p._encodings._entries) == len(p._needs._entries) == program._CACHE_ENTRIES
    argument = weakref.ref(x)
    del x
    gc.collect()
    assert argument() is None


def test_a_program_that_has_run_can_be_copied(ml):
    p = ml.program()
    y = p.add(p.input("x"), ml.put([2.0]))
    assert p.run(x=[1], outputs=y) == 3
    p, y = copy.deepcopy((p, y))
    assert p.run(x=[2], outputs=y) == 4


def test_threads_share_a_program(ml):
    p, w = ml.program(), ml.put([2.0])
    outputs = [p.add(p.multiply(p.input("x"), w), i) for i in range(program._CACHE_ENTRIES + 5)]

    def run(i):
        number = i % len(outputs)
        return dense(p.run(x=[i], outputs=outputs[number])).item() - number

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(run, range(300))) == list(range(0, 600, 2))


def test_the_longest_program(ml, sent, encodings):
    p, steps = ml.program(), ml.info().max_program_steps
    assert steps == 16384
    y = p.input("x")
    for i in range(steps):
        y = p.add(y, i)
    for x in 0.0, 1.0:
        assert p.run(x=np.array([x]), outputs=y) == x + sum(range(steps))
    assert steps_in(sent) == [steps, 0] and sent[1].ByteSize() < 200 and len(encodings) == 1
