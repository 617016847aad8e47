"""Graph-to-graph rewrites."""

from camshaft.passes.clean import GROUPS, restore, simplify
from camshaft.passes.outputs import output_parts, output_spans, separate_parts, split_outputs

__all__ = [
    "GROUPS",
    "output_parts",
    "output_spans",
    "restore",
    "separate_parts",
    "simplify",
    "split_outputs",
]
