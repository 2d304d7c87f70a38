"""Runs an FX graph on fake tensors, and notes which ATen operators each of its nodes comes to.

Autograd is off meanwhile, so operators such as `linear` and `layer_norm` arrive whole. Autocast is
on, so its casts arrive as operators.
"""

import contextlib
import dataclasses
import enum
import re
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import torch
from torch._decomp import core_aten_decompositions
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensor, unset_fake_temporarily
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from .._arrays.dense import MAX_RANK, dtype_name
from .._schema import DTYPES
from . import ops as ops
from .lowering import DECOMPOSITIONS, LOWERINGS, SAME_VALUES, SYMBOLIC

aten = torch.ops.aten

_ONLY_READ_METADATA = "sym_", "is_", "_assert_tensor_metadata"
_PLAIN_MODULES = re.compile(
    r"_operator|builtins|einops.*|torch(|\.(nn\.)?functional|\._tensor|\._C\._\w+|\._ops\..*)"
)
# Their schemas do not say that they update the running statistics.
_UPDATE_STATISTICS = aten.batch_norm.default, aten.native_batch_norm.default
# Of torch.func and forward-mode gradients, under which nothing can be sent to a server.
_ENTER_TRANSFORM = "_increment_nesting", "_enter_dual_level"
_LEAVE_TRANSFORM = "_decrement_nesting", "_exit_dual_level"
_AUTOCAST = torch._C.DispatchKey.AutocastCPU


class CannotRecord(Exception):
    """The whole graph must stay in PyTorch."""


@dataclasses.dataclass(eq=False, repr=False)
class Traced:
    """What is known of a tensor. Those with the same `storage` may share memory."""

    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    dtype: Any
    storage: Hashable
    requires_grad: bool = False
    # Why the server cannot hold it, if so.
    flaw: str | None = None


class Operation(NamedTuple):
    operator: Any
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    result: Any
    grad_enabled: bool


class Kind(enum.Enum):
    # A placeholder, or one of the graph's own tensors.
    INPUT = enum.auto()
    # Sizes and other numbers that follow from the inputs' shapes.
    NUMBERS = enum.auto()
    # Its operations are all that it does.
    RECORDED = enum.auto()
    # It was not run. It may write to its arguments, and return views of them.
    OPAQUE = enum.auto()
    # It has an effect but no tensors, such as turning gradients off.
    EFFECT = enum.auto()
    OUTPUT = enum.auto()


@dataclasses.dataclass(eq=False, repr=False)
class Recorded:
    node: Any
    kind: Kind
    # The results of the nodes that it reads, as they were then.
    arguments: dict[Any, Any]
    result: Any = None
    operations: list[Operation] = dataclasses.field(default_factory=list)
    written: list[Traced] = dataclasses.field(default_factory=list)
    # The operator that the server lacks, and why if that needs saying.
    obstacle: str | None = None
    # Whether it changes a tensor's shape in place.
    reshapes: bool = False

    @property
    def computes(self) -> bool:
        """Whether it is tensor arithmetic, unlike a view, an assignment or drawing numbers."""
        if self.kind is Kind.OPAQUE:
            return bool(tensors_in(self.result) and tensors_in(self.arguments))
        if self.kind is not Kind.RECORDED or (self.written and not self.operations):
            return self.kind is Kind.RECORDED
        return any(
            tensors_in(result) and tensors_in((arguments, keywords)) and not _only_moves(operator)
            for operator, arguments, keywords, result, _ in self.operations
        )


def _only_moves(operator: Any) -> bool:
    return operator in (SAME_VALUES, aten.copy_.default) or operator.is_view


def tensors_in(tree: Any) -> list[Traced]:
    return [x for x in tree_leaves(tree) if isinstance(x, Traced)]


def key_of(step: Any) -> Any:
    """The index, key or field name in one step of a path into nested results."""
    return next(getattr(step, name) for name in ("idx", "key", "name") if hasattr(step, name))


def name_of(node: Any) -> str:
    return str(getattr(node.target, "__name__", node.target))


def example_of(node: Any) -> Any:
    return node.meta.get("example_value", node.meta.get("val"))


def record(module: Any) -> list[Recorded]:
    """`module` is from Dynamo or torch.export. Gradients are on if they are on now."""
    examples = tree_leaves([example_of(node) for node in module.graph.nodes])
    fake_mode = next((x.fake_mode for x in examples if isinstance(x, FakeTensor)), None)
    if fake_mode is None:
        raise CannotRecord("it has no plain tensors")
    recorder = _Recorder(module, fake_mode)
    try:
        with fake_mode, enable_python_dispatcher():
            return [recorder.record(node) for node in module.graph.nodes]
    finally:
        torch.clear_autocast_cache()


def _flaw(x: Any) -> str | None:
    if not isinstance(x, FakeTensor) or x.layout != torch.strided or x.is_nested:
        return "is not a plain dense tensor"
    if free_unbacked_symbols(x):
        return "has a size that depends on data"
    if x.device.type != "cpu":
        return f"is on {x.device}"
    if dtype_name(x.dtype) not in DTYPES.numbers:
        return f"has dtype {dtype_name(x.dtype)}"
    return f"has over {MAX_RANK} dimensions" if x.ndim > MAX_RANK else None


def _can_be_run(x: Any) -> bool:
    if isinstance(x, torch.Tensor):
        return isinstance(x, FakeTensor) and x.layout == torch.strided and _is_backed(x)
    return not isinstance(x, SYMBOLIC) or _is_backed(x)


def _is_backed(x: Any) -> bool:
    """Whether its symbols follow from the graph's inputs."""
    return not free_unbacked_symbols(x)


def _is_number(x: Any) -> bool:
    return isinstance(x, bool | int | float) or (isinstance(x, SYMBOLIC) and _is_backed(x))


def _may_hide_gradients(node: Any) -> bool:
    """Whether it may have a backward of its own, or turn gradients off, unseen by the recorder."""
    module = getattr(node.target, "__module__", None) or ""
    if node.op == "call_method" or isinstance(node.target, torch._ops.OpOverload):
        return False
    return not _PLAIN_MODULES.fullmatch(module) or isinstance(
        node.target, torch._ops.HigherOrderOperator
    )


def _out_of_place(operator: Any) -> Any:
    name = operator.overloadpacket.__name__
    packet = getattr(aten, name.removesuffix("_"), None) if operator.namespace == "aten" else None
    twin = getattr(packet, operator._overloadname, None) if name.endswith("_") else None
    names = [[x.name for x in op._schema.arguments] for op in (operator, twin) if op]
    return twin if twin and names[0] == names[1] else None


class _Recorder(TorchDispatchMode):  # type: ignore[misc,unused-ignore]
    def __init__(self, module: Any, fake_mode: Any) -> None:
        super().__init__()
        self._module = module
        self._fake_mode = fake_mode
        self._results: dict[Any, Any] = {}
        # By the fake tensor's id. Holding the tensor keeps the ids of it and its storage in use.
        self._traced: dict[int, tuple[Any, Traced]] = {}
        # The ids of tensors that something outside the recording holds.
        self._foreign: set[int] = set()
        self._grad_modes = [torch.is_grad_enabled()]
        # The nodes that entered the transforms under way, and all that came before the first.
        self._transforms: list[Recorded] = []
        self._before_transforms: set[Any] = set()
        self._autocasts = False
        self._current: Recorded
        self._core_decompositions = core_aten_decompositions()

    def record(self, node: Any) -> Recorded:
        reads = {other: self._trace(self._results[other]) for other in node.all_input_nodes}
        recorded = self._current = Recorded(node, Kind.RECORDED, reads)
        arguments, keywords = torch.fx.map_arg((node.args, node.kwargs), self._results.__getitem__)
        example, name = example_of(node), name_of(node)
        examples = tree_leaves(example)
        self._follow_transforms(recorded)
        result = example
        if node.op == "output":
            recorded.kind = Kind.OUTPUT
        elif node.op in ("placeholder", "get_attr"):
            recorded.kind = Kind.INPUT
            if example is None and node.op == "get_attr":
                result = torch.fx.graph_module._get_attr(self._module, node.target)
                result = tree_map_only(torch.Tensor, self._fake_mode.from_tensor, result)
        elif name.endswith(_ENTER_TRANSFORM + _LEAVE_TRANSFORM):
            recorded.kind = Kind.OPAQUE
        elif examples and all(map(_is_number, examples)):
            recorded.kind = Kind.NUMBERS
        elif not any(
            isinstance(x, torch.Tensor) for x in tree_leaves((example, arguments, keywords))
        ):
            recorded.kind = Kind.EFFECT
            result = self._follow_modes(node, arguments, keywords)
        elif (
            self._transforms
            or not all(map(_can_be_run, tree_leaves((example, arguments, keywords))))
            or self._grad_modes[-1]
            and _may_hide_gradients(node)
        ):
            recorded.kind = Kind.OPAQUE
        else:
            result = self._run(recorded, arguments, keywords)
        self._results[node] = result
        if recorded.kind in (Kind.INPUT, Kind.OPAQUE):
            self._foreign.update(map(id, tree_leaves(result)))
        recorded.result = self._trace(result)
        if recorded.kind is not Kind.RECORDED or recorded.obstacle:
            for traced, fake in zip(tree_leaves(recorded.result), examples, strict=False):
                if isinstance(traced, Traced):
                    traced.requires_grad |= getattr(fake, "requires_grad", False)
        if recorded.reshapes and (recorded.obstacle or recorded.kind is Kind.OPAQUE):
            raise CannotRecord(f"{name} changes a tensor's shape in place")
        return recorded

    def _follow_transforms(self, recorded: Recorded) -> None:
        """A transform's first node reads all that the transform does, so that it is computed."""
        if self._transforms:
            earlier = {n: x for n, x in recorded.arguments.items() if n in self._before_transforms}
            self._transforms[0].arguments.update(earlier)
        if name_of(recorded.node).endswith(_ENTER_TRANSFORM):
            if not self._transforms:
                self._before_transforms = set(self._results)
            self._transforms.append(recorded)
        elif name_of(recorded.node).endswith(_LEAVE_TRANSFORM):
            self._transforms.pop()

    def _follow_modes(self, node: Any, arguments: Any, keywords: Any) -> Any:
        name = name_of(node)
        if name == "_set_grad_enabled":
            self._grad_modes[-1] = arguments[0]
        elif name == "_enter_inference_mode":
            self._grad_modes.append(not arguments[0])
        elif name == "_exit_inference_mode":
            self._grad_modes.pop()
        elif "autocast" in name:
            return node.target(*arguments, **keywords)
        return example_of(node)

    def _run(self, recorded: Recorded, arguments: Any, keywords: Any) -> Any:
        node = recorded.node
        self._autocasts = torch.is_autocast_enabled("cpu")
        try:
            symbols = self._fake_mode.shape_env.ignore_fresh_unbacked_symbols()
            with torch.inference_mode(), symbols, self:
                result = _call(self._module, node, arguments, keywords)
        except CannotRecord:
            raise
        except Exception:
            # Such as an operator that takes a graph, or one that needs real elements.
            recorded.kind = Kind.OPAQUE
            return example_of(node)
        # Such as requires_grad_() or reading .data, which the dispatcher does not see.
        made = [x for x in tree_leaves(result) if isinstance(x, torch.Tensor)]
        if any(id(x) not in self._traced for x in made) or (
            not recorded.operations
            and name_of(node).rstrip("_") in ("requires_grad", "retain_grad")
        ):
            recorded.kind = Kind.OPAQUE
            return example_of(node)
        return result

    def _trace(self, tree: Any) -> Any:
        return tree_map_only(torch.Tensor, self._traced_of, tree)

    def _traced_of(self, x: Any) -> Traced:
        if id(x) not in self._traced:
            traced = Traced((), (), x.dtype, None, flaw=_flaw(x))
            if _can_be_run(x):
                traced.shape, traced.strides = tuple(x.shape), tuple(x.stride())
                traced.storage = x.untyped_storage()._cdata
            self._traced[id(x)] = x, traced
        return self._traced[id(x)][1]

    def __torch_dispatch__(
        self, operator: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        keywords = keywords or {}
        if operator.namespace == "prim" or operator.__name__.startswith(_ONLY_READ_METADATA):
            return operator(*arguments, **keywords)
        if operator in (aten.lift_fresh.default, aten.lift_fresh_copy.default):
            return self._constant(arguments[0])
        if torch.Tag.inplace_view in operator.tags:
            return self._reshape_in_place(operator, arguments, keywords)
        with self._autocast_inside(operator):
            if operator._schema.is_mutable:
                return self._write(operator, arguments, keywords)
            if (result := self._decomposed(operator, arguments, keywords)) is not NotImplemented:
                return result
        if operator in _UPDATE_STATISTICS:
            self._current.written += tensors_in(self._trace(arguments[3:5]))
        return self._note(operator, arguments, keywords, operator(*arguments, **keywords))

    @contextlib.contextmanager
    def _autocast_inside(self, operator: Any) -> Iterator[None]:
        """Autocast reaches the parts of a composite that it has no rule for, such as `einsum`.

        PyTorch turns it off for all that a dispatch mode calls.
        """
        outside = self._autocasts
        self._autocasts = (
            outside
            and operator._can_decompose()
            and not operator.has_kernel_for_dispatch_key(_AUTOCAST)
        )
        try:
            with torch._C._SetExcludeDispatchKeyGuard(_AUTOCAST, not self._autocasts):
                yield
        finally:
            self._autocasts = outside

    def _note(self, operator: Any, arguments: Any, keywords: Any, result: Any) -> Any:
        grad_enabled = self._grad_modes[-1]
        operands: tuple[Any, Any] = self._trace((arguments, keywords))
        flows = grad_enabled and operator is not aten.detach.default
        flows = flows and any(x.requires_grad for x in tensors_in(operands))
        for x in tensors_in(traced := self._trace(result)):
            x.requires_grad |= flows and x.dtype.is_floating_point
        self._current.operations.append(Operation(operator, *operands, traced, grad_enabled))
        if operator not in LOWERINGS:
            self._hinder(str(operator))
        elif flawed := [x for x in tensors_in((operands, traced)) if x.flaw]:
            self._hinder(f"{name_of(self._current.node)}, where a tensor {flawed[0].flaw}")
        return result

    def _hinder(self, obstacle: str) -> None:
        self._current.obstacle = self._current.obstacle or obstacle

    def _constant(self, x: Any) -> Any:
        result = aten.lift_fresh_copy.default(x)
        content = x.constant if isinstance(x, FakeTensor) else x
        if content is None:
            return self._note(aten.clone.default, (x,), {}, result)
        with unset_fake_temporarily():
            return self._note(aten.lift_fresh.default, (content.tolist(),), {}, result)

    def _decomposed(self, operator: Any, arguments: Any, keywords: Any) -> Any:
        function = DECOMPOSITIONS.get(operator)
        if function is None and operator not in LOWERINGS:
            if operator._can_decompose() and operator not in _UPDATE_STATISTICS:
                return self._composite(operator, arguments, keywords)
            # These were not written to be differentiated: some would give gradients of NaN.
            operands = tensors_in(self._trace((arguments, keywords)))
            if not (self._grad_modes[-1] and any(x.requires_grad for x in operands)):
                function = self._core_decompositions.get(operator)
        if function is None:
            return NotImplemented
        current = self._current
        before = len(current.operations), current.obstacle
        with self:
            parts = function(*arguments, **keywords)
        if parts is NotImplemented or current.obstacle != before[1]:
            del current.operations[before[0] :]
            current.obstacle = before[1]
            return NotImplemented
        if operator.is_view:
            return parts
        # Later nodes rely on the strides that the operator itself gives.
        result = operator(*arguments, **keywords)
        if any(result is x for x in arguments):
            return result
        for part, whole in zip(tree_leaves(parts), tree_leaves(result), strict=True):
            if isinstance(whole, torch.Tensor):
                self._note(SAME_VALUES, (part,), {}, whole)
        return result

    def _composite(self, operator: Any, arguments: Any, keywords: Any) -> Any:
        """PyTorch's own definition of an operator in others."""
        with self:
            return operator.decompose(*arguments, **keywords)

    def _write(self, operator: Any, arguments: Any, keywords: Any) -> Any:
        given = dict(zip((x.name for x in operator._schema.arguments), arguments, strict=False))
        for parameter in operator._schema.arguments:
            if parameter.alias_info and parameter.alias_info.is_write:
                self._current.written += tensors_in(
                    self._trace((given | keywords).get(parameter.name))
                )
        if operator is aten.copy_.default:
            self._note(operator, arguments[:2], {}, arguments[0])
        elif twin := _out_of_place(operator):
            values = self.__torch_dispatch__(twin, (), arguments, keywords)
            self._note(aten.copy_.default, (arguments[0], values), {}, arguments[0])
        elif operator._can_decompose() and "out" not in keywords:
            return self._composite(operator, arguments, keywords)
        else:
            self._hinder(str(operator))
            if any(x.is_out for x in operator._schema.arguments):
                before = [
                    tuple(x.shape) for x in tree_leaves(keywords) if isinstance(x, torch.Tensor)
                ]
                result = operator(*arguments, **keywords)
                after = [
                    tuple(x.shape) for x in tree_leaves(keywords) if isinstance(x, torch.Tensor)
                ]
                self._current.reshapes |= before != after
                return result
            return operator(*arguments, **keywords)
        return arguments[0]

    def _reshape_in_place(self, operator: Any, arguments: Any, keywords: Any) -> Any:
        """From here on, the tensor stands for a view of what it was."""
        x, twin = arguments[0], _out_of_place(operator)
        if operator is aten.detach_.default and not self._traced_of(x).requires_grad:
            return x
        if id(x) in self._foreign or not (twin and twin.is_view):
            raise CannotRecord(f"{operator} changes a tensor's shape in place")
        view = self.__torch_dispatch__(twin, (), arguments, keywords)
        operator(*arguments, **keywords)
        self._traced[id(x)] = x, self._traced_of(view)
        self._current.reshapes = True
        return x


def _call(module: Any, node: Any, arguments: Any, keywords: Any) -> Any:
    if node.op == "call_method":
        return getattr(arguments[0], node.target)(*arguments[1:], **keywords)
    if node.op == "call_module":
        return module.get_submodule(node.target)(*arguments, **keywords)
    # torch.export puts a change of mode, and all under it, in one node.
    if name_of(node) == "wrap_with_set_grad_enabled":
        return arguments[1](*arguments[2:])
    if name_of(node) == "wrap_with_autocast":
        with torch.autocast(*arguments[:4]):
            return arguments[4](*arguments[5:])
    return node.target(*arguments, **keywords)
