"""Choosing each large layer's algorithm and unrolling by timing them on this host.

No choice changes a result. Layers are timed within whole runs, as their weights are then as far
away as they will be in use. The choices are cached by the layer's shapes, so they also serve the
model's other candidates.
"""

import platform
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from camshaft import cache
from camshaft.codegen import Isa, Tuning, winograd
from camshaft.codegen.program import MATRICES, VECTORS
from camshaft.errors import ToolError
from camshaft.execute.native import Native
from camshaft.ir import Graph, Node, Rounding, ops

CACHE = "tuning"
LEAST_MACS = 2_000_000
ROUNDS, RUNS = 3, 3
MARGIN = 0.9  # another value must take under this share of the cost model's choice: timing is noisy


@dataclass(frozen=True)
class Knob:
    """A field of `Tuning`. A step's arguments show the value that its layer was really given."""

    name: str
    values: Callable[[Isa], Sequence[int]]
    applies: Callable[[Node], bool]
    given: Callable[[Mapping[str, Any]], int]

    def is_tuned(self, node: Node) -> bool:
        return node.macs >= LEAST_MACS and self.applies(node)

    def set(self, tuning: Tuning, choose: Callable[[Node], int | None]) -> Tuning:
        change: dict[str, Any] = {self.name: choose}
        return replace(tuning, **change)


def _is_dense_conv(node: Node) -> bool:
    return isinstance(node.op, ops.Conv) and node.op.groups == 1


# Each is tuned with the earlier ones as they were chosen.
KNOBS = (
    Knob(
        "unit",
        lambda isa: (VECTORS, MATRICES) if isa.matrices else (),
        _is_dense_conv,
        lambda arguments: MATRICES if arguments.get("strips") else VECTORS,
    ),
    Knob(
        "tile_size",
        lambda isa: winograd.TILE_SIZES,
        winograd.applies,
        lambda arguments: arguments.get("tiles", {}).get("size", 1),
    ),
    Knob(
        "unrolling",
        lambda isa: range(isa.panel_vectors // 2, isa.panel_vectors + 1),
        _is_dense_conv,
        lambda arguments: arguments.get("panel", 1),
    ),
)


def recalled(isa: Isa, rounding: Rounding, tuning: Tuning | None = None) -> Tuning:
    """The tuning with the choices that are in the cache. The cost model makes the rest."""
    base = tuning = tuning or Tuning()

    def choice(knob: Knob, node: Node) -> int | None:
        stored = knob.is_tuned(node) and cache.read(_key(node, knob, isa, rounding, base), CACHE)
        return stored[0] if stored else None

    for knob in KNOBS:
        tuning = knob.set(tuning, partial(choice, knob))
    return tuning


def tune(graph: Graph, isa: Isa, tuning: Tuning) -> None:
    """Times the layers that the cache does not know, and adds them."""
    with suppress(ToolError):  # a fallback that fails on zeros leaves the model untuned
        for knob in KNOBS:
            _tune(graph, isa, recalled(isa, graph.rounding, tuning), knob)


def _tune(graph: Graph, isa: Isa, known: Tuning, knob: Knob) -> None:
    key_of = partial(_key, knob=knob, isa=isa, rounding=graph.rounding, tuning=known)
    choice = getattr(known, knob.name)
    missing = {key_of(x) for x in graph.nodes if knob.is_tuned(x) and choice(x) is None}
    if not missing or not knob.values(isa):
        return
    forced = (knob.set(known, partial(_always, value)) for value in knob.values(isa))
    candidates = [Native(graph, isa.name, each) for each in (known, *forced)]
    feeds = {x.name: np.full(x.shape, 0, x.element.dtype) for x in graph.inputs}
    least_ms: dict[str, dict[int, float]] = defaultdict(dict)  # the cost model's choice comes first
    for native in candidates * ROUNDS:
        for node, value, ms in _layers(native, knob, native.time_steps(feeds, RUNS)):
            times = least_ms[key_of(node)]
            times[value] = min(ms, times.get(value, ms))
    for key in missing:
        times = least_ms.get(key, {0: 0.0})  # 0 is no choice, for a layer that was rewritten
        times[next(iter(times))] *= MARGIN
        cache.write(key, bytes([min(times, key=times.__getitem__)]), CACHE)


def _always(value: int, node: Node) -> int:
    return value


def _layers(native: Native, knob: Knob, steps_ms: list[float]) -> Iterator[tuple[Node, int, float]]:
    """Each tuned layer, the value that it was really given, and its time."""
    totals_ms: dict[str, float] = defaultdict(float)
    values: dict[str, int] = defaultdict(int)
    for step, ms in zip(native.program.steps, steps_ms, strict=True):
        totals_ms[step.label] += ms
        values[step.label] = max(values[step.label], knob.given(step.arguments))
    for node, label in native.program.graph.names.items():
        if knob.is_tuned(node):
            yield node, values[label], totals_ms[label]


def _key(node: Node, knob: Knob, isa: Isa, rounding: Rounding, tuning: Tuning) -> str:
    assert isinstance(node.op, ops.Conv)
    layer = node.inputs[0].shape, node.shape, node.element.dtype.name, node.op.window, rounding
    host = platform.node(), cache.code_hash(), isa.name
    return repr((host, knob.name, tuning.spare_weight_bytes, layer))
