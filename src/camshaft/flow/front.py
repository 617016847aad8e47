"""The builds whose accuracy is known: which no other betters, and which is nearest the budgets."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

from camshaft.errors import InputError
from camshaft.flow.quantized import Quantized
from camshaft.report.tables import BUDGETS, budget_value, precision_in_words
from camshaft.results import Budget, BudgetName, Point
from camshaft.search.trial import Trial

Overhead: TypeAlias = dict[BudgetName, float]
"""What a build takes of each budget as it ships, beyond the figures of its inference."""


@dataclass(frozen=True, eq=False)
class Entry:
    quantized: Quantized
    drop: float  # as measured
    bound: float  # on the drop, which is what the search goes by
    trial: Trial

    @property
    def values(self) -> dict[BudgetName, float]:
        latency, memory = self.trial.build.latency, self.trial.build.memory
        return {"max_latency": latency.ms, "max_drop": self.bound, "sram": memory.sram_bytes}

    @property
    def uncosted(self) -> bool:
        """Whether part of its time is unknown, so that any costed build may be faster."""
        return bool(self.trial.build.latency.uncosted)


class Front:
    def __init__(self, limits: dict[BudgetName, float]) -> None:
        self._limits = limits
        self._overhead: Overhead = {}
        self.entries: list[Entry] = []
        self.entered: list[Entry] = []  # with those that were bettered, if only by an estimate

    def emptied(self) -> "Front":
        """Another, with the same budgets."""
        return Front(dict(self._limits))

    def shipped(self, limits: dict[BudgetName, float], overhead: Overhead) -> "Front":
        """The same builds, each with the overhead, against the whole of its budgets."""
        whole = Front(self._limits | {name: limits[name] for name in limits if name in overhead})
        whole.entries, whole.entered, whole._overhead = self.entries, self.entered, overhead
        return whole

    def limit(self, name: BudgetName, value: float) -> None:
        self._limits[name] = value

    def add(self, entry: Entry) -> None:
        def betters(a: Entry, b: Entry) -> bool:
            within = all(value <= b.values[name] for name, value in a.values.items())
            return within and a.uncosted <= b.uncosted

        self.entered.append(entry)
        if not any(betters(other, entry) for other in self.entries):
            self.entries = [other for other in self.entries if not betters(entry, other)] + [entry]

    @property
    def best(self) -> Entry:
        """The fastest that meets every budget, or else the nearest to that."""
        return min(
            self.entries,
            key=lambda x: (self._misses(x), x.uncosted, x.values["max_latency"], x.bound),
        )

    @property
    def most_accurate(self) -> Entry | None:
        """Of those that meet every budget but, perhaps, that for accuracy."""
        others = Front({name: x for name, x in self._limits.items() if name != "max_drop"})
        fitting = [entry for entry in self.entries if not others._misses(entry)[0]]
        return min(fitting, key=lambda x: (x.bound, x.values["max_latency"]), default=None)

    def numbered(self, number: int) -> Entry:
        """From 1, in the order of `points`."""
        if number > len(self.entries):
            raise InputError(
                f"--pick {number}: the Pareto front ends at build {len(self.entries)}. Give the "
                "options that made the front you picked from."
            )
        return _fastest_first(self.entries)[number - 1]

    def points(self, chosen: Entry, *, met: bool, provable: bool) -> tuple[Point, ...]:
        """`met` is the verdict on the chosen one's artifact. The others were only simulated."""
        # One that a board chose from outside comes last, so that the numbers stay those of --pick.
        entries = dict.fromkeys([*_fastest_first(self.entries), chosen])
        return tuple(self.point(x, x is chosen, met=met, provable=provable) for x in entries)

    def point(self, entry: Entry, chosen: bool, *, met: bool, provable: bool) -> Point:
        return Point(
            precision=precision_in_words(entry.quantized.precision),
            last_step=entry.trial.gains[-1].step,
            ms=entry.trial.build.latency.ms,
            cycles=entry.trial.build.latency.cycles,
            drop=entry.drop,
            drop_bound=entry.bound,
            sram_bytes=int(self._value(entry, "sram")),
            uncosted=entry.trial.build.latency.uncosted,
            pruned=entry.quantized.pruned,
            met=met if chosen else provable and not self._misses(entry)[0],
            chosen=chosen,
        )

    def binding_constraints(self, missed: list[Budget]) -> list[str]:
        """For each missed budget: whether it is out of reach by itself, or only with the others."""
        found = []
        for budget in missed if self.entries else ():
            name, word = budget.name, BUDGETS[budget.name]
            alone = [entry for entry in self.entries if self._value(entry, name) <= budget.limit]
            if not alone:
                least = budget_value(name, min(self._value(x, name) for x in self.entries))
                found.append(
                    f"The {word} budget binds: the best that any build reached is {least}."
                )
                continue
            nearest = min(alone, key=self._misses)
            costs = [
                f"{BUDGETS[other]} at {budget_value(other, self._value(nearest, other))}"
                for other, limit in self._limits.items()
                if self._value(nearest, other) > limit
            ]
            if costs:
                found.append(
                    f"The budgets bind together: the nearest build that meets the one for {word} "
                    f"has {' and '.join(costs)}."
                )
        return found

    def _value(self, entry: Entry, name: BudgetName) -> float:
        return entry.values[name] + self._overhead.get(name, 0)

    def _misses(self, entry: Entry) -> tuple[int, float]:
        """How many, and their sum: each as a share of its limit, or of one point."""
        shares = [
            max(self._value(entry, name) - limit, 0) / max(limit, 1 if name == "max_drop" else 1e-9)
            for name, limit in self._limits.items()
        ]
        in_time = self._value(entry, "max_latency") <= self._limits.get("max_latency", -1)
        unknown = entry.uncosted and in_time
        return sum(share > 0 for share in shares) + unknown, sum(shares)


def _fastest_first(entries: Iterable[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: tuple(entry.values.values()))
