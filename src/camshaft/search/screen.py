"""Screening moves: what is already known can show that one is not worth a compile."""

from collections import defaultdict

from camshaft import cost
from camshaft.ir import Graph
from camshaft.search.config import Place
from camshaft.search.moves import Move
from camshaft.search.trial import Trial
from camshaft.targets import Target

DECISIVE = 1.1  # a ratio of latencies that other changes seldom turn round
LEAST_SHARE = 0.05  # of the estimated time, for a place


class Screen:
    """Goes by our cost model, and by how each rewrite or option fared when it was last tried."""

    def __init__(self, graph: Graph, target: Target, lenient: bool) -> None:
        self.lenient = lenient  # whether spare candidates go to the unlikely moves too
        self._ratios: dict[str, float] = {}  # the latency with it, over that without
        self._place_ms: defaultdict[Place, float] = defaultdict(float)
        for node, layer in cost.layer_costs(graph, target, precision="w8a8").items():
            self._place_ms[node.shape[:-1]] += layer.ms

    def tell(self, move: Move, trial: Trial, before: Trial) -> None:
        if move.place is None and trial.own_ms and before.own_ms and trial.own_ms != before.own_ms:
            ratio = trial.own_ms / before.own_ms
            self._ratios[move.subject] = ratio if move.adds else 1 / ratio

    def is_promising(self, move: Move, best: Trial) -> bool:
        if best.excess_bytes or best.build.latency.uncosted:  # so latency does not decide
            return True
        ratio = self._ratios.get(move.subject, 1)
        if move.place is None:
            return ratio < DECISIVE if move.adds else ratio > 1 / DECISIVE
        total_ms = sum(self._place_ms.values())
        slight = self._place_ms.get(move.place, total_ms) < LEAST_SHARE * total_ms
        return 1 / DECISIVE < ratio < DECISIVE and not slight
