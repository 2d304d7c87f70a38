"""A program's forward and backward runs, and what the first saves on the server for the second.

Each backward run learns from the server which results would have been worth saving, and the next
forward run saves those. They are only ever a short cut: without them they are computed again.
"""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from .._arrays.dense import cast
from .._arrays.dtypes import dtype_of
from .._errors import NotFound, ResourceExhausted
from .._transport import wire
from .._transport.handle import Handle
from .._transport.request import Request
from . import call as calls
from .call import CallOptions
from .encoded_program import EncodedProgram

Send: TypeAlias = Callable[[Request, bool], Any]

# A refusal also empties the server's caches, so it must not be provoked at every step.
_RUNS_AFTER_REFUSAL = 64


class Run(NamedTuple):
    """A run whose arguments `wanted` require gradients."""

    encoded: EncodedProgram
    tensors: dict[str, Any]
    wanted: list[str]
    options: CallOptions
    kept: list[int]
    single: bool


class Saved(NamedTuple):
    """Steps' results on the server, which go when this does."""

    steps: list[int]
    handles: list[Handle]


def outputs_reached(encoded: EncodedProgram, wanted: Iterable[str]) -> int:
    """A bit for each output whose gradient flows to one of the arguments `wanted`."""
    bits = 0
    for name in wanted:
        bits |= encoded.reaches.get(name, 0)
    return bits


def reached_by(encoded: EncodedProgram, wanted: Iterable[str], grads: Sequence[Any]) -> set[str]:
    """Those of the arguments `wanted` to which an output's gradient that is not None flows."""
    given = sum(1 << i for i, grad in enumerate(grads) if grad is not None)
    return {name for name in wanted if encoded.reaches.get(name, 0) & given}


def run_forward(
    send: Send, encoded: EncodedProgram, request: Request, wanted: Collection[str]
) -> tuple[list[Any], Saved | None]:
    """`request` is for `encoded`, and keeps nothing."""
    steps = encoded.steps_to_save.get(frozenset(wanted))
    # Saving changes what is fused, and so perhaps the last bits.
    if not steps or request.options.get("reproducible"):
        return send(request, False), None
    if encoded.runs_without_saving > 0:
        encoded.runs_without_saving -= 1
        return send(request, False), None
    steps, count = list(steps), encoded.outputs
    options = {**request.options, "keep_results": range(count, count + len(steps))}
    saving = dataclasses.replace(
        request, program=encoded.saving(steps), options=options | {"expendable": True}
    )
    try:
        results = send(saving, False)
    except ResourceExhausted:
        encoded.runs_without_saving = _RUNS_AFTER_REFUSAL
        return send(request, False), None
    for handle in results[count:]:
        handle._lease.expendable = True
    return results[:count], Saved(steps, results[count:])


def run_backward(
    send: Send,
    encoded: EncodedProgram,
    arguments: Mapping[str, Any],
    wanted: Collection[str],
    grads: Sequence[Any],
    saved: Saved | None,
    options: CallOptions,
) -> dict[str, Any]:
    """The gradients of the arguments `wanted` that any reach, as PyTorch's tensors.

    `grads` has None for an output that nothing depends on.
    """
    reached = reached_by(encoded, wanted, grads)
    given = [grad is not None for grad in grads]
    operands = encoded.operands(arguments)
    operands += [
        ("inputs", wire.to_inline(calls.as_tensor("grad", g))) for g in grads if g is not None
    ]
    sent, deadline = calls.split_options(options)

    def run(steps: list[int], handles: list[Handle]) -> dict[str, Any]:
        prepared, sources = encoded.backward_pass(reached, given, steps)
        if not sources:
            return {}
        inputs = operands + [("inputs", x) for x in handles]
        results = send(Request("RunProgram", b"", inputs, sent, deadline, True, prepared), False)
        encoded.steps_to_save.add(frozenset(wanted), [])[:] = prepared.steps_worth_saving
        totals: dict[str, Any] = {}
        for source, result in zip(sources, results, strict=True):
            name = source.name
            gradient = cast(result.mT if source.transposed else result, dtype_of(arguments[name]))
            totals[name] = totals[name] + gradient if name in totals else gradient
        return totals

    if saved is not None:
        try:
            return run(*saved)
        except (NotFound, ResourceExhausted):
            # The server has taken their memory back, or this run needs it.
            encoded.runs_without_saving = _RUNS_AFTER_REFUSAL
            _release(saved.handles)
    return run([], [])


def _release(handles: list[Handle]) -> None:
    leases = [x._lease for x in handles if x._lease is not None and x._lease.place.replica.up]
    handles[0]._session.leases.release(leases)
