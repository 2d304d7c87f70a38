"""What the backend asks of Dynamo, beyond the graph."""

import contextlib
import re
from typing import Any

import torch
from torch._dynamo.source import LocalSource

from .recording import example_of, name_of


def weights_of(module: Any) -> set[Any]:
    """The nodes of parameters and buffers whose shapes are fixed.

    They are placeholders, or attributes of the graph if Inductor's `freezing` is set.
    """
    return set(module.graph.find_nodes(op="get_attr")) | {
        node
        for node in module.graph.find_nodes(op="placeholder")
        if _is_static(node) and all(type(size) is int for size in example_of(node).shape)
    }


def _is_static(node: Any) -> bool:
    marks = node.meta.get("tensor_dict") or {}
    return isinstance(example_of(node), torch.nn.Parameter) or "_dynamo_static_input_type" in marks


def fix_settings(module: Any) -> None:
    """With `dynamic=True`, even an epsilon is symbolic. Only arguments stay so."""
    if torch._dynamo.config.assume_static_by_default:
        return
    for node in module.graph.find_nodes(op="placeholder"):
        number = getattr(example_of(node), "item_memo", None)
        if isinstance(number, torch.SymFloat) and not isinstance(_source(node), LocalSource):
            float(number)


def _source(node: Any) -> Any:
    return getattr(node.meta.get("grapharg"), "source", None)


def restart_with_symbolic_sizes(module: Any) -> None:
    """Has Dynamo trace again, as it would by itself once it had seen other sizes.

    The batch and the length are taken to be the first two axes, except for the last one of floats.
    It returns if they are symbolic already, if `dynamic` was given, or if Dynamo is not as
    expected, which then compiles again at the first new size.
    """
    config = torch._dynamo.config
    if not (config.automatic_dynamic_shapes and config.assume_static_by_default):
        return
    with contextlib.suppress(ImportError, AttributeError, TypeError):
        from torch._dynamo import pgo
        from torch._dynamo.exc import TensorifyScalarRestartAnalysis
        from torch._dynamo.symbolic_convert import InstructionTranslator

        frame = InstructionTranslator.current_tx()
        seen = pgo.get_code_state()[pgo.CodeId.make(frame.f_code, frame.closure)].automatic_dynamic
        changed = False
        for node in module.graph.find_nodes(op="placeholder"):
            x, source = example_of(node), _source(node)
            if not isinstance(x, torch.Tensor) or _is_static(node) or source is None:
                continue
            if not isinstance(sizes := getattr(seen.get(source.name), "size", None), tuple):
                continue
            free = range(min(x.ndim - (x.ndim > 1 and x.is_floating_point()), 2))
            if x.ndim == 4 and x.is_floating_point():
                # Those of images, masks and caches of keys.
                free = (0, 2)  # type: ignore[assignment]
            fixed = [axis for axis in free if type(sizes[axis]) is int]
            marks = [
                pgo.auto_dynamic if axis in fixed else pgo.auto_unset for axis in range(x.ndim)
            ]
            seen[source.name] |= pgo.FrameStateSizeEntry.make_size(size=tuple(marks))
            # A size of 0 or 1 is never symbolic.
            changed |= any(sizes[axis] > 1 for axis in fixed)
        if changed:
            # The new trace may take another path.
            frame.speculation_log.clear()
            raise TensorifyScalarRestartAnalysis


def inline_checkpoints(module: Any) -> None:
    """Puts the nodes of each `torch.utils.checkpoint` region in its place.

    Dynamo's operator for one is only meant to be traced. If run, it draws other random numbers
    for the backward pass than for the forward one.
    """
    for child in module.children():
        if isinstance(child, torch.fx.GraphModule):
            inline_checkpoints(child)
    graph = module.graph
    regions = [node for node in graph.nodes if name_of(node) == "tag_activation_checkpoint"]
    for node in regions:
        body, *arguments = node.args
        inner = module.get_submodule(body.target).graph
        copies = dict(zip(inner.find_nodes(op="placeholder"), arguments, strict=True))
        with graph.inserting_before(node):
            results = graph.graph_copy(inner, copies)
        for attribute in inner.find_nodes(op="get_attr"):
            copies[attribute].target = f"{body.target}.{attribute.target}"
        for item in list(node.users):
            item.replace_all_uses_with(results[item.args[1]])
            graph.erase_node(item)
        graph.erase_node(node)
    if regions:
        module.recompile()


def source_of(module: Any) -> str:
    """Where in the model's code the graph starts."""
    traces = (n.meta.get("stack_trace") or "" for n in module.graph.nodes if n.op != "placeholder")
    places = next(filter(None, (re.findall(r'File "(.*)", line (\d+)', x) for x in traces)), None)
    return "{}:{}".format(*places[-1]) if places else "a graph"
