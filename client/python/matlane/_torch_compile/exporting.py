"""`matlane.export`: a whole graph from torch.export, as a saved program."""

import functools
import inspect
import os
from collections.abc import Mapping
from typing import Any

import torch
from torch.export.graph_signature import InputKind
from torch.utils._pytree import tree_flatten_with_path, tree_map, tree_unflatten

from .._arrays.dense import dtype_name
from .._errors import InvalidArgument, Unimplemented
from .._saved import offline
from .._saved.specs import Dimension, TensorSpec
from .export_tracing import fixed_symbols, trace
from .lowering import HostCall, Input, Unsupported, Value
from .program_writer import steps_behind, write_program
from .recording import CannotRecord, Kind, Recorded, Traced, key_of, name_of, record
from .translation import Translation

# PyTorch gives a free size this lower bound, and lets it be smaller all the same.
_ASSUMED_LEAST_SIZE = 2


def export(model: Any, examples: Any, path: str | os.PathLike[str], dynamic_shapes: Any) -> None:
    keywords = dict(examples) if isinstance(examples, Mapping) else {}
    arguments = tuple(examples) if isinstance(examples, tuple | list) else (examples,)
    if isinstance(examples, Mapping):
        arguments = ()
    with torch.no_grad():
        exported = trace(model, arguments, keywords, dynamic_shapes)
        _Export(exported, _input_names(model, arguments, keywords)).save(path)


def _name(path: Any) -> str:
    """Of a tensor inside lists, dicts and named tuples."""
    return "_".join(str(key_of(key)) for key in path)


def _input_names(model: Any, arguments: Any, keywords: Any) -> list[str]:
    parameters = inspect.signature(model.forward).parameters.values()
    names = [x.name for x in parameters if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]
    named = {names[i] if i < len(names) else f"input_{i}": x for i, x in enumerate(arguments)}
    return [_name(path) for path, _ in tree_flatten_with_path(named | keywords)[0]]


class _Export:
    def __init__(self, exported: Any, input_names: list[str]) -> None:
        self._exported = exported
        try:
            self._recording = record(exported.graph_module)
        except CannotRecord as reason:
            raise Unimplemented(f"the model cannot be exported, because {reason}") from None
        self._inputs: dict[str, Traced] = {}
        self._weights: dict[Traced, Any] = {}
        stored, names = exported.state_dict | exported.constants, iter(input_names)
        for spec, recorded in zip(
            exported.graph_signature.input_specs, self._recording, strict=False
        ):
            name = next(names) if spec.kind is InputKind.USER_INPUT else None
            if isinstance(x := recorded.result, Traced):
                if name is None:
                    self._weights[x] = stored[spec.target].detach()
                elif x.flaw:
                    raise InvalidArgument(f"the input {name!r} {x.flaw}")
                else:
                    self._inputs[name] = x
        # The first input and axis that each symbol is the size of.
        self._axes = {
            size.node.expr: (name, axis)
            for name, x in reversed(self._inputs.items())
            for axis, size in reversed(list(enumerate(x.shape)))
            if isinstance(size, torch.SymInt)
        }

        self._fixed = fixed_symbols([size for x in self._inputs.values() for size in x.shape])

    def save(self, path: str | os.PathLike[str]) -> None:
        outputs = self._outputs()
        program = offline.program()
        nodes = {x: program.input(name) for name, x in self._inputs.items()}

        @functools.cache
        def host_results(call: HostCall) -> Any:
            return call.function(None, *tree_map(real, call.arguments))

        def real(x: Any) -> Any:
            if isinstance(x, torch.SymInt):
                return int(x)
            if not isinstance(x, Value):
                return x
            if isinstance(x.source, HostCall):
                return host_results(x.source)[x.result]
            assert isinstance(x.source, Input)
            return (nodes if x.source.tensor in nodes else self._weights)[x.source.tensor]

        def size_of(symbol: Any) -> Any:
            if symbol not in self._axes:
                raise Unimplemented("the model needs a free number that is no size of an input")
            name, axis = self._axes[symbol]
            return program.size(nodes[self._inputs[name]], axis)

        steps, given = steps_behind(outputs.values(), lambda value: False)
        results = write_program(
            program, steps, outputs.values(), {x: real(x) for x in given}, size_of
        )
        program.save(
            path,
            inputs={name: self._spec(x) for name, x in self._inputs.items()},
            outputs=dict(zip(outputs, results, strict=True)),
            output_specs={name: self._spec(x) for name, x in outputs.items()},
        )

    def _outputs(self) -> dict[str, Value]:
        weights = {
            r.node
            for r in self._recording
            if isinstance(r.result, Traced) and r.result in self._weights
        }
        translation = Translation(self._recording, weights, runs_beside_pytorch=False)
        obstacles: dict[str, None] = {}
        for recorded in self._recording:
            if recorded.kind in (Kind.RECORDED, Kind.OPAQUE) and _has_effect(recorded):
                try:
                    translation.on_server(recorded)
                except Unsupported as reason:
                    obstacles[str(reason) or name_of(recorded.node)] = None
        if obstacles:
            raise Unimplemented(
                f"Matlane cannot run these operators of the model: {'; '.join(obstacles)}"
            )
        last = self._recording[-1]
        results = torch.fx.map_arg(last.node.args[0], last.arguments.__getitem__)
        tree = tree_unflatten(list(results), self._exported.call_spec.out_spec)
        named = (
            tree
            if isinstance(tree, Mapping)
            else getattr(tree, "_asdict", lambda: {"output": tree})()
        )
        return {
            _name(path): translation.read(x)
            for path, x in tree_flatten_with_path(dict(named))[0]
            if isinstance(x, Traced)
        }

    def _spec(self, x: Traced | Value) -> TensorSpec:
        return TensorSpec(dtype_name(x.dtype), tuple(map(self._dimension, x.shape)))

    def _dimension(self, size: Any) -> int | Dimension | None:
        if not isinstance(size, torch.SymInt) or size.node.expr.free_symbols <= self._fixed:
            return int(size)
        if (symbol := size.node.expr) not in self._axes:
            return None
        bounds = size.node.shape_env.bound_sympy(symbol)
        return Dimension(
            "{}.{}".format(*self._axes[symbol]),
            min=int(bounds.lower) if bounds.lower > _ASSUMED_LEAST_SIZE else 0,
            max=int(bounds.upper) if bounds.upper.is_Integer and bounds.upper < 2**62 else None,
        )


def _has_effect(recorded: Recorded) -> bool:
    """Unlike an assertion."""
    return recorded.result is not None or bool(recorded.written)
