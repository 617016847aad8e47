"""Choosing how to run a graph."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

from camshaft.execute.floating import Floating, has_half_layers
from camshaft.execute.native import Native
from camshaft.ir import Array, Graph

Run: TypeAlias = Callable[[Mapping[str, Array]], Mapping[str, Array]]


def runner(graph: Graph) -> tuple[Run, str]:
    """The quickest faithful way to run it, and that way's name."""
    if graph.quantized and not has_half_layers(graph):
        return Native(graph).run, "generated C"
    return Floating(graph).run, "ONNX Runtime"
