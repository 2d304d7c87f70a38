"""Finds which sizes of a program's inputs and outputs are fixed, by running it on a few shapes."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Container, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._arrays import dense as arrays
from .._errors import InvalidArgument, ResourceExhausted
from .._transport.wire import Inline
from .inputs import Input
from .specs import Dimension, TensorSpec

Run: TypeAlias = Callable[[dict[str, Any]], dict[str, TensorSpec]]
"""From the inputs, as tensors or Inlines, to the outputs' exact specs."""

# An input's name, and one of its axes.
_Axis: TypeAlias = tuple[str, int]
_Sizes: TypeAlias = dict[_Axis, int]

_USUAL_SIZE = 2
# A smaller size is tried at this many times itself, since rounding may hide a lesser change.
_SMALL_SIZE = 16


class Signature(NamedTuple):
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]


def find_signature(
    inputs: Mapping[str, Input], run: Run, weight_sizes: Container[int]
) -> Signature | None:
    """None if no inputs can be made up for it. It must run on its examples, or on its specs."""
    if not all(map(_can_be_tried, inputs.values())):
        return None
    trials = _Trials(inputs, run)
    try:
        trials.attempt({})
    except ResourceExhausted:
        return None
    except InvalidArgument as error:
        made_up = [x for x in inputs.values() if x.example is None]
        if not made_up:
            raise InvalidArgument(f"the program does not run on its examples: {error}") from None
        # It has run on other elements.
        if any(x.seen is not None for x in made_up):
            return None
        raise InvalidArgument(
            f"the program does not run on zeros that fit its specs: {error}. If it needs other "
            "elements or sizes, give examples, or give output_specs for every output"
        ) from None
    for axes in trials.groups():
        trials.vary(axes)
    return trials.signature(weight_sizes)


def _can_be_tried(x: Input) -> bool:
    return x.example is not None or (x.spec.layout == "dense" and x.spec.shape is not None)


def _is_array(x: object) -> bool:
    return isinstance(x, np.ndarray) or arrays.is_torch(x)


class _Trials:
    def __init__(self, inputs: Mapping[str, Input], run: Run) -> None:
        self._inputs = inputs
        self._run = run
        self._free = {
            (name, axis): entry
            for name, x in inputs.items()
            for axis, entry in enumerate(x.spec.shape or ())
            if isinstance(entry, Dimension)
        }
        # The free axes' sizes in the first trial.
        self._first = {axis: self._first_size(axis) for axis in self._free}
        # The trials that ran.
        self._passed: list[tuple[_Sizes, dict[str, TensorSpec]]] = []
        # Those axes whose change the program refused.
        self._refused: set[_Axis] = set()

    def _first_size(self, axis: _Axis) -> int:
        if (seen := self._inputs[axis[0]].seen) is not None:
            return seen[axis[1]]
        return self._within_bounds(axis, _USUAL_SIZE)

    def _within_bounds(self, axis: _Axis, size: int) -> int:
        own = self._free[axis]
        for bounds in [x for x in self._free.values() if x.name == own.name] if own.name else [own]:
            size = max(size if bounds.max is None else min(size, bounds.max), bounds.min)
        return size

    def attempt(self, changes: _Sizes) -> None:
        sizes = self._first | changes
        outputs = self._run({name: self._tensor(name, sizes) for name in self._inputs})
        self._passed.append((sizes, outputs))

    def _tensor(self, name: str, sizes: _Sizes) -> Any:
        """The example, cut or repeated to these sizes, or else zeros."""
        spec, seen, example, _ = self._inputs[name]
        shape: Any = tuple(sizes.get((name, i), size) for i, size in enumerate(spec.shape or ()))
        if example is not None and shape == seen:
            return example
        if _is_array(example) and 0 not in example.shape:
            places = [np.arange(new) % old for new, old in zip(shape, example.shape, strict=True)]
            data = arrays.to_raw(example).data[np.ix_(*places)]
        else:
            data = np.zeros(shape, arrays.storage_dtype(spec.dtype))
        return Inline("dense", {"dense": arrays.Raw(spec.dtype, data)})

    def groups(self) -> list[list[_Axis]]:
        """The axes to change together: each alone, and then those that may have to agree."""
        axes = [axis for axis in self._free if self._inputs[axis[0]].spec.layout == "dense"]
        tied, equal, leading = defaultdict(list), defaultdict(list), []
        for axis in axes:
            tied[self._free[axis].name or axis].append(axis)
            equal[self._first[axis], axis[1]].append(axis)
            equal[self._first[axis], -1].append(axis)
            if axis[1] == 0:
                leading.append(axis)
        together = [group for group in (*equal.values(), leading) if len(group) > 1]
        return [*tied.values(), *together]

    def vary(self, axes: list[_Axis]) -> None:
        """Tries them larger, and then smaller, unless all are known to be able to change."""
        is_small = all(self._first[axis] < _SMALL_SIZE for axis in axes)
        for halves in (2 * _SMALL_SIZE, 4, 1) if is_small else (4, 1):
            changes = {
                axis: self._within_bounds(axis, self._first[axis] * halves // 2 or 1)
                for axis in axes
            }
            if all(
                self._varied(axis) or size == self._first[axis] for axis, size in changes.items()
            ):
                continue
            with contextlib.suppress(ResourceExhausted):
                try:
                    self.attempt(changes)
                except InvalidArgument:
                    self._refused.update(axes)

    def _history(self, axis: _Axis) -> tuple[int, ...]:
        return tuple(sizes[axis] for sizes, _ in self._passed)

    def _varied(self, axis: _Axis) -> bool:
        return len(set(self._history(axis))) > 1

    def _is_width(self, axis: _Axis) -> bool:
        spec = self._inputs[axis[0]].spec
        return "float" in spec.dtype and 0 < axis[1] == len(spec.shape or ()) - 1

    def signature(self, weight_sizes: Container[int]) -> Signature:
        # A refusal may also come from a rule between two inputs that no trial kept. Only a width
        # of features that a weight has too is taken to be that weight's doing.
        fixed = {
            axis: size
            for axis, size in self._first.items()
            if self._inputs[axis[0]].seen is not None
            and axis in self._refused
            and not self._varied(axis)
            and (len(self._inputs) == 1 or (size in weight_sizes and self._is_width(axis)))
        }
        inputs = {
            name: TensorSpec(
                spec.dtype,
                [fixed.get((name, i), entry) for i, entry in enumerate(spec.shape or ())],
                spec.layout,
            )
            for name, (spec, *_) in self._inputs.items()
        }
        all_tried = all(axis in fixed or self._varied(axis) for axis in self._free)
        return Signature(
            inputs, {name: self._output(name, all_tried) for name in self._passed[0][1]}
        )

    def _output(self, name: str, all_tried: bool) -> TensorSpec:
        """A size is fixed if it stayed the same while every free size of the inputs changed."""
        specs = [outputs[name] for _, outputs in self._passed]
        names = {self._history(axis): entry.name for axis, entry in self._free.items()}
        shape: list[Any] = []
        for history in zip(*(spec.shape or () for spec in specs), strict=True):
            if len(set(history)) > 1:
                shape.append(names.get(history))
            else:
                shape.append(history[0] if all_tried else None)
        return TensorSpec(specs[0].dtype, shape, specs[0].layout)
