"""Our own estimates: an analytical model of an NPU, and a plain roofline for host cores."""

from camshaft.cost.fallback import cost_fallbacks
from camshaft.cost.layers import LayerCost, estimate, layer_costs
from camshaft.cost.roofline import graph_ms, node_ms, weight_bytes

__all__ = [
    "LayerCost",
    "cost_fallbacks",
    "estimate",
    "graph_ms",
    "layer_costs",
    "node_ms",
    "weight_bytes",
]
