"""`torch.compile(model, backend="matlane")`."""

import functools
import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from torch._subclasses.fake_tensor import unset_fake_temporarily

from .. import _placement
from .._default_server import check_server, client_for
from .._errors import InvalidArgument, Unimplemented
from .._spelling import check_keywords
from . import dynamo
from .recording import CannotRecord, record
from .splitting import split

_log = logging.getLogger("matlane")


def matlane(
    module: Any,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """options: `server`, a client or an address; `strict`, to refuse arithmetic in PyTorch."""
    options = options or {}
    server, strict = options.get("server"), bool(options.get("strict"))
    try:
        check_keywords('the backend "matlane"', options, ["server", "strict"])
        check_server(server)
        if mode is not None:
            raise InvalidArgument(f'mode is {mode!r}, but the backend "matlane" has no modes')
    except (TypeError, InvalidArgument) as error:
        return functools.partial(_raise, type(error), str(error))
    dynamo.restart_with_symbolic_sizes(module)
    dynamo.fix_settings(module)
    dynamo.inline_checkpoints(module)
    try:
        recording = record(module)
    except CannotRecord as reason:
        placement = _placement.Placement(
            dynamo.source_of(module), 0, {}, {f"all, because {reason}": 1}
        )
    else:
        client = functools.partial(client_for, server)
        with unset_fake_temporarily():
            parts = split(module, recording, dynamo.weights_of(module), client, strict)
        steps = Counter(step.operator for body in parts.bodies for step in body.steps)
        placement = _placement.Placement(
            dynamo.source_of(module),
            len(parts.bodies),
            dict(steps.most_common()),
            dict(parts.in_pytorch),
        )
        module = parts.module
    _placement.recent.append(placement)
    _log.info("%s", placement)
    if strict and placement.in_pytorch:
        message = (
            f"strict is set, but these would stay in PyTorch: {'; '.join(placement.in_pytorch)}"
        )
        return functools.partial(_raise, Unimplemented, f"{placement.source}: {message}")
    forward: Callable[..., Any] = module.forward
    return forward


def _raise(kind: type[Exception], message: str, *arguments: object) -> NoReturn:
    """When the graph is called. While it is compiled, Dynamo would wrap or swallow the error."""
    raise kind(message)
