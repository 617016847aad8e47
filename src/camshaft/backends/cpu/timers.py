"""Each layer's time on this host."""

from collections import defaultdict

import numpy as np

from camshaft.execute.native import Native
from camshaft.ir import Node
from camshaft.partition import Figure

RUNS = 5


def timed_layers(native: Native) -> dict[Node, Figure]:
    """Within whole runs, so that the caches are as they will be in use."""
    graph = native.program.graph
    feeds = {x.name: np.full(x.shape, 0, x.element.dtype) for x in graph.inputs}
    times_ms: dict[str, float] = defaultdict(float)
    for step, ms in zip(native.program.steps, native.time_steps(feeds, RUNS), strict=True):
        times_ms[step.label] += ms
    return {node: Figure(times_ms[graph.names[node]], "measured") for node in graph.operations}
