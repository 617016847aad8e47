"""A configuration: which rewrites where, a tiling, a placement, and the compiler's options."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from camshaft.backends import Backend, Tensors
from camshaft.backends.legal import legal
from camshaft.execute.deviation import deviations
from camshaft.execute.parts import Part
from camshaft.execute.runner import runner
from camshaft.ir import Graph, Node, Shape
from camshaft.passes.rewrites import Rewrite
from camshaft.passes.tiling import tilings

Place: TypeAlias = Shape  # layers of one height and width tend to gain or lose alike
TOLERANCE = 1e-3  # of an output's range; float32's own noise is a hundred times less
HALF_TOLERANCE = 2e-2  # a sum in another order can round the other way, and so can what follows
EQUAL_INDICES = 99.9  # points; float32's noise flips a few ties


@dataclass(frozen=True)
class Config:
    """`rewrites` gives the places that each one leaves alone."""

    rewrites: Mapping[Rewrite, frozenset[Place]] = field(default_factory=dict)
    tiling: int | None = None
    variant: str | None = None
    host_kinds: frozenset[str] = frozenset()  # of operator, which the target could run

    @property
    def inexact(self) -> list[Rewrite]:
        """The rewrites of the float graph."""
        return [rewrite for rewrite in self.rewrites if not rewrite.exact]

    @property
    def host_choices(self) -> set[str]:
        """What it gives the host on purpose: kinds of operator, and rewrites by their names."""
        return {*self.host_kinds, *(x.name for x in self.rewrites if x.uses_host)}


class WrongResultError(Exception):
    def __init__(self) -> None:
        super().__init__("it changed the result")


class Rewriter:
    """Applies configurations, and checks each on a sample. Shared graphs are made once."""

    def __init__(
        self, backend: Backend, sample: Tensors, parts: Sequence[Part], limit_bytes: int | None
    ) -> None:
        self._backend, self.limit_bytes = backend, limit_bytes
        self._sample, self._parts = sample, parts
        self.places: defaultdict[Rewrite, dict[Place, int]] = defaultdict(dict)  # with their work
        self._step: Callable[[Graph, Rewrite, frozenset[Place]], Graph] = lru_cache(64)(self._apply)
        self._outputs: Callable[[Graph], Tensors] = lru_cache(8)(self._run)
        self._tilings = lru_cache(4)(self._tile)

    def floats(self, graph: Graph, config: Config) -> Graph:
        """The float graph, rewritten."""
        changed = self._rewritten(graph, config, exact=False)
        if changed is not graph:
            self._require_close(graph, changed, TOLERANCE)
        return changed

    def untiled(self, graph: Graph, config: Config) -> Graph:
        return self._rewritten(graph, config, exact=True)

    def tilings(self, graph: Graph) -> list[tuple[str, Graph]]:
        return self._tilings(graph, self.limit_bytes)

    def integers(self, graph: Graph, config: Config) -> Graph:
        """The quantized graph, rewritten, tiled and placed."""
        changed = self.untiled(graph, config)
        if config.tiling is not None and (found := self.tilings(changed)):
            changed = legal(found[min(config.tiling, len(found) - 1)][1], self._backend)
        return replace(changed, host_kinds=config.host_kinds) if config.host_kinds else changed

    def check(self, graph: Graph, changed: Graph) -> None:
        """Raises unless what `integers` made of a graph gives the same bits, bar float sums."""
        if changed.outputs == graph.outputs:
            return
        before, after = self._outputs(graph), self._outputs(changed)
        if any(x.macs and not x.element.quantized for x in graph.operations):
            self._require_close(graph, changed, HALF_TOLERANCE)
        elif not all(np.array_equal(before[x], after[x], equal_nan=True) for x in before):
            raise WrongResultError

    def _rewritten(self, graph: Graph, config: Config, exact: bool) -> Graph:
        for rewrite in self._backend.rewrites:
            if rewrite.exact == exact and rewrite in config.rewrites:
                graph = self._step(graph, rewrite, config.rewrites[rewrite])
        return graph

    def _apply(self, graph: Graph, rewrite: Rewrite, left_alone: frozenset[Place]) -> Graph:
        work: defaultdict[Place, int] = defaultdict(int)

        def chosen(node: Node) -> bool:
            work[node.shape[:-1]] += node.size
            return node.shape[:-1] not in left_alone

        changed = rewrite.apply(graph, chosen)
        self.places[rewrite] = work
        return graph if changed is graph else legal(changed, self._backend)

    def _tile(self, graph: Graph, limit: int | None) -> list[tuple[str, Graph]]:
        runtime = self._backend.runtime
        return list(tilings(graph, limit, runtime)) if runtime and limit is not None else []

    def _run(self, graph: Graph) -> Tensors:
        return runner(graph)[0](self._sample)

    def _require_close(self, graph: Graph, changed: Graph, tolerance: float) -> None:
        for x in deviations(self._parts, [(self._outputs(graph), self._outputs(changed))]):
            indices = changed.outputs[x.output].element.dtype.kind != "f"
            if not (x.max_error <= tolerance or (indices and x.agreement >= EQUAL_INDICES)):
                raise WrongResultError
