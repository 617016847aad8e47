"""What a run has seen of one task, in memory that does not grow with the run."""

import math
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field
from itertools import accumulate

from camshaft.ecu.system import NS_PER_MS

PERCENTILES = (50, 90, 99)
BIN = 1.001  # the ratio of a histogram's neighbouring edges


@dataclass
class Tally:
    deadline_ns: int
    bound_ns: float
    finished: int = 0
    late: int = 0
    skipped: int = 0
    over_bound: int = 0
    longest_ns: int = 0
    longest_stage_ns: dict[int, int] = field(default_factory=dict)
    bins: Counter[int] = field(default_factory=Counter)

    def add(self, response_ns: int) -> None:
        self.finished += 1
        self.late += response_ns > self.deadline_ns
        self.over_bound += response_ns > self.bound_ns
        self.longest_ns = max(self.longest_ns, response_ns)
        self.bins[math.ceil(math.log(max(response_ns, 1), BIN))] += 1

    def add_stage(self, position: int, time_ns: int) -> None:
        self.longest_stage_ns[position] = max(time_ns, self.longest_stage_ns.get(position, 0))

    @property
    def percentiles_ms(self) -> dict[str, float]:
        edges = sorted(self.bins)
        counts = list(accumulate(self.bins[edge] for edge in edges))

        def at_ms(rank: int) -> float:
            edge = edges[bisect_left(counts, rank * self.finished / 100)]
            return min(BIN**edge, self.longest_ns) / NS_PER_MS

        return {f"p{rank}": at_ms(rank) for rank in PERCENTILES if edges}
