"""Our own estimates of time: for fallbacks, and for chips whose compiler gives none."""

from camshaft.cost.fallback import cost_fallbacks
from camshaft.cost.roofline import graph_ms, node_ms, weight_bytes

__all__ = ["cost_fallbacks", "graph_ms", "node_ms", "weight_bytes"]
