"""One way to tell a graph to the compiler: which rewrites where, a tiling, and its options."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from camshaft.backends import Backend, Tensors
from camshaft.execute.deviation import deviations
from camshaft.flow.ledger import Probe, runner
from camshaft.flow.prepare import TOLERANCE, legal
from camshaft.ir import Graph, Node, Shape
from camshaft.passes.rewrites import Rewrite
from camshaft.passes.tiling import tilings

Place: TypeAlias = Shape  # layers of one height and width tend to gain or lose alike
EQUAL_INDICES = 99.9  # points; float32's noise flips a few ties


@dataclass(frozen=True)
class Spelling:
    """`rewrites` gives the places that each one leaves alone."""

    rewrites: Mapping[Rewrite, frozenset[Place]] = field(default_factory=dict)
    tiling: int | None = None
    variant: str | None = None


class WrongResultError(Exception):
    def __init__(self) -> None:
        super().__init__("it changed the result")


class Speller:
    """Carries spellings out, and checks each. Graphs that candidates share are made once."""

    def __init__(self, backend: Backend, probe: Probe, limit_bytes: int | None) -> None:
        self._backend, self._probe, self._limit_bytes = backend, probe, limit_bytes
        self.places: defaultdict[Rewrite, dict[Place, int]] = defaultdict(dict)  # with their work
        self._step: Callable[[Graph, Rewrite, frozenset[Place]], Graph] = lru_cache(64)(self._apply)
        self._outputs: Callable[[Graph], Tensors] = lru_cache(8)(self._run)
        self.tilings: Callable[[Graph], list[tuple[str, Graph]]] = lru_cache(4)(self._tile)

    def floats(self, graph: Graph, spelling: Spelling) -> Graph:
        """The float graph, rewritten."""
        changed = self._rewritten(graph, spelling, exact=False)
        if changed is not graph:
            found = deviations(self._probe.parts, [(self._outputs(graph), self._outputs(changed))])
            if not all(self._close(changed, x.output, x.max_error, x.agreement) for x in found):
                raise WrongResultError
        return changed

    def untiled(self, graph: Graph, spelling: Spelling) -> Graph:
        return self._rewritten(graph, spelling, exact=True)

    def integers(self, graph: Graph, spelling: Spelling) -> Graph:
        """The quantized graph, rewritten and tiled. It gives the same bits."""
        changed = self.untiled(graph, spelling)
        if spelling.tiling is not None and (found := self.tilings(changed)):
            changed = legal(found[min(spelling.tiling, len(found) - 1)][1], self._backend)
        if changed is not graph:
            before, after = self._outputs(graph), self._outputs(changed)
            if not all(np.array_equal(before[x], after[x], equal_nan=True) for x in before):
                raise WrongResultError
        return changed

    def _rewritten(self, graph: Graph, spelling: Spelling, exact: bool) -> Graph:
        for rewrite in self._backend.rewrites:
            if rewrite.exact == exact and rewrite in spelling.rewrites:
                graph = self._step(graph, rewrite, spelling.rewrites[rewrite])
        return graph

    def _apply(self, graph: Graph, rewrite: Rewrite, left_alone: frozenset[Place]) -> Graph:
        work: defaultdict[Place, int] = defaultdict(int)

        def chosen(node: Node) -> bool:
            work[node.shape[:-1]] += node.size
            return node.shape[:-1] not in left_alone

        changed = rewrite.apply(graph, chosen)
        self.places[rewrite] = work
        return graph if changed is graph else legal(changed, self._backend)

    def _tile(self, graph: Graph) -> list[tuple[str, Graph]]:
        limit, runtime = self._limit_bytes, self._backend.runtime
        return list(tilings(graph, limit, runtime)) if runtime and limit is not None else []

    def _run(self, graph: Graph) -> Tensors:
        return runner(graph)[0](self._probe.feeds[0])

    @staticmethod
    def _close(graph: Graph, output: str, error: float, agreement: float) -> bool:
        indices = graph.outputs[output].element.dtype.kind != "f"
        return error <= TOLERANCE or (indices and agreement >= EQUAL_INDICES)
