"""Our own estimates: an analytical model of an NPU, and a plain roofline for host cores."""

from camshaft.cost.fallback import cost_fallbacks
from camshaft.cost.layers import LayerCost, band_ms, estimate, layer_costs, standing
from camshaft.cost.roofline import graph_ms, node_ms, weight_bytes
from camshaft.cost.timing import Work, serial_ms, time_ms
from camshaft.cost.unknown import uncosted

__all__ = [
    "LayerCost",
    "Work",
    "band_ms",
    "cost_fallbacks",
    "estimate",
    "graph_ms",
    "layer_costs",
    "node_ms",
    "serial_ms",
    "standing",
    "time_ms",
    "uncosted",
    "weight_bytes",
]
