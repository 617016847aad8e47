"""The graph that every stage reads and writes."""

from camshaft.ir import build, ops
from camshaft.ir.graph import Graph, Node, walk
from camshaft.ir.rewrite import Rule, Uses, credit, rewrite
from camshaft.ir.types import FLOAT, INDEX, Array, Element, Rounding, Shape, plain, quantized
from camshaft.ir.window import Window

__all__ = [
    "FLOAT",
    "INDEX",
    "Array",
    "Element",
    "Graph",
    "Node",
    "Rounding",
    "Rule",
    "Shape",
    "Uses",
    "Window",
    "build",
    "credit",
    "ops",
    "plain",
    "quantized",
    "rewrite",
    "walk",
]
