"""The graph that every stage reads and writes."""

# The operators decompose by `build` and round by `integer`, which name them only when called.
from camshaft.ir import ops

# isort: split
from camshaft.ir import build
from camshaft.ir.graph import Graph, Node, walk
from camshaft.ir.rewrite import ending_in, remap, rewrite, with_provenance
from camshaft.ir.rules import Outcome, Rule, Uses, rule
from camshaft.ir.types import FLOAT, HALF, INDEX, Array, Element, Rounding, Shape, plain, quantized
from camshaft.ir.window import Window

__all__ = [
    "FLOAT",
    "HALF",
    "INDEX",
    "Array",
    "Element",
    "Graph",
    "Node",
    "Outcome",
    "Rounding",
    "Rule",
    "Shape",
    "Uses",
    "Window",
    "build",
    "ending_in",
    "ops",
    "plain",
    "quantized",
    "remap",
    "rewrite",
    "rule",
    "walk",
    "with_provenance",
]
