"""Choosing each 3x3 layer's algorithm by timing it on this host. No choice changes a result.

Layers are timed within whole runs, as their weights are then as far away as they will be in use.
The choices are cached by the layer's shapes, so they also serve the model's other candidates.
"""

import platform
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from camshaft import cache
from camshaft.codegen import Isa, Tuning, winograd
from camshaft.errors import ToolError
from camshaft.execute.native import Native
from camshaft.ir import Graph, Node, Rounding, ops

SHELF = "tuning"
LEAST_MACS = 2_000_000
ROUNDS, RUNS = 3, 3
MARGIN = 0.9  # a rival must take less than this share of the cost model's choice: timing is noisy


def recalled(isa: Isa, rounding: Rounding, tuning: Tuning | None = None) -> Tuning:
    """With the choices that are in the cache. The cost model makes the rest."""
    base = tuning or Tuning()

    def tile_size(node: Node) -> int | None:
        stored = _is_tuned(node) and cache.read(_key(node, isa, rounding, base), SHELF)
        return stored[0] if stored else None

    return replace(base, tile_size=tile_size)


def tune(graph: Graph, isa: Isa, tuning: Tuning) -> None:
    """Times the layers that the cache does not know, and adds them."""
    known = recalled(isa, graph.rounding, tuning).tile_size
    key_of = partial(_key, isa=isa, rounding=graph.rounding, tuning=tuning)
    missing = {key_of(x) for x in graph.nodes if _is_tuned(x) and not known(x)}
    if not missing:
        return
    rivals = [Native(graph, isa.name, _forced(tuning, size)) for size in winograd.TILE_SIZES]
    rivals.insert(0, Native(graph, isa.name, tuning))
    feeds = {x.name: np.full(x.shape, 0, x.element.dtype) for x in graph.inputs}
    least_ms: dict[str, dict[int, float]] = defaultdict(dict)  # the cost model's size comes first
    with suppress(ToolError):  # a fallback that fails on zeros leaves the model untuned
        for native in rivals * ROUNDS:
            for node, size, ms in _layers(native, native.time_steps(feeds, RUNS)):
                times = least_ms[key_of(node)]
                times[size] = min(ms, times.get(size, ms))
    for key in missing & least_ms.keys():
        times = least_ms[key]
        times[next(iter(times))] *= MARGIN
        cache.write(key, bytes([min(times, key=times.__getitem__)]), SHELF)


def _forced(tuning: Tuning, size: int) -> Tuning:
    return replace(tuning, tile_size=lambda node: size)


def _layers(native: Native, steps_ms: list[float]) -> Iterator[tuple[Node, int, float]]:
    """Each tuned layer, the tile size that it was really given, and its time."""
    totals_ms: dict[str, float] = defaultdict(float)
    sizes = {}
    for step, ms in zip(native.program.steps, steps_ms, strict=True):
        totals_ms[step.label] += ms
        if step.kernel == "winograd":
            sizes[step.label] = step.arguments["tiles"]["size"]
    for node, label in native.program.graph.names.items():
        if _is_tuned(node):
            yield node, sizes.get(label, 1), totals_ms[label]


def _is_tuned(node: Node) -> bool:
    return winograd.applies(node) and node.macs >= LEAST_MACS


def _key(node: Node, isa: Isa, rounding: Rounding, tuning: Tuning) -> str:
    assert isinstance(node.op, ops.Conv)
    layer = node.inputs[0].shape, node.shape, node.op.window, rounding
    return repr((platform.node(), cache.code_hash(), isa.name, tuning.spare_weight_bytes, layer))
