"""A graph as text, one line for each node."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import MISSING, fields, is_dataclass
from typing import TYPE_CHECKING, Any

from camshaft.ir.types import Element

if TYPE_CHECKING:
    from camshaft.ir.graph import Graph, Node

LONGEST = 60  # characters of one attribute
_SHOWN_ELSEWHERE = ("dims", "function", "name")


def format_graph(graph: Graph) -> str:
    lines = [format_node(node, graph.names) for node in graph.nodes]
    outputs = ", ".join(f"{name} = %{graph.names[x]}" for name, x in graph.outputs.items())
    return "\n".join([*lines, f"return {outputs}"])


def format_node(node: Node, names: Mapping[Node, str]) -> str:
    """A node as one line, such as `%y: int8(0.5, -128)[1,4] = ReduceMax(%x, axes=(0,))`."""
    arguments = [*(f"%{names[x]}" for x in node.inputs), *_attributes(node.op)]
    if node.constant and node.size <= 4:
        arguments.append(str(node.value.ravel()))
    tensor = f"{format_element(node.element)}[{','.join(map(str, node.shape))}]"
    return f"%{names[node]}: {tensor} = {node.op.kind}({', '.join(arguments)})"


def format_element(element: Element) -> str:
    """A quantized one with its scale and its zero point."""
    name = f"int{element.bits}" if element.bits else element.dtype.name
    if not element.quantized:
        return name
    scale, zero = (
        "per channel" if isinstance(x, tuple) else f"{x:g}"
        for x in (element.scale, element.zero_point)
    )
    return f"{name}({scale}, {zero})"


def _attributes(record: Any) -> Iterator[str]:
    """The fields that are not at their defaults. Those of a window stand among the others."""
    for field in fields(record):
        value = getattr(record, field.name)
        if is_dataclass(value):
            yield from _attributes(value)
        elif not field.repr or field.name in _SHOWN_ELSEWHERE:
            continue
        elif field.default is MISSING or value != field.default:
            text = repr(value)
            yield f"{field.name}={text if len(text) <= LONGEST else text[:LONGEST] + '...'}"
