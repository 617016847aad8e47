"""What the analysis finds of a system, and what follows from it for deadlines and chains."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from camshaft.ecu.costs import Cost
from camshaft.ecu.system import NS_PER_MS, Chain, System, Task


@dataclass(frozen=True)
class Bounds:
    """Times count from the start of the period, and are infinite where there is no bound."""

    system: System
    finish_ns: dict[str, tuple[float, ...]]  # of each stage of each task
    costs: dict[str, tuple[Cost, ...]]
    work: int  # how many times a stage was bounded

    @cached_property
    def utilisation(self) -> dict[str, float]:
        shares: dict[str, list[float]] = {engine.name: [] for engine in self.system.engines}
        for task in self.system.tasks:
            for stage, cost in zip(task.stages, self.costs[task.name], strict=True):
                shares[stage.engine].append(cost.total / task.period_ns)
        return {name: math.fsum(parts) for name, parts in shares.items()}

    def response_ns(self, task: str) -> float:
        return self.finish_ns[task][-1]

    def meets(self, task: Task) -> bool:
        return self.response_ns(task.name) <= task.deadline_ns

    def share(self, task: Task, engines: Collection[str]) -> float:
        """The load that it puts on these engines."""
        pairs = zip(task.stages, self.costs[task.name], strict=True)
        return sum(cost.total for stage, cost in pairs if stage.engine in engines) / task.period_ns

    @property
    def slack_ms(self) -> dict[str, float | None]:
        tasks = self.system.tasks
        return {x.name: in_ms(x.deadline_ns - self.response_ns(x.name)) for x in tasks}

    @property
    def schedulable(self) -> bool:
        return all(map(self.meets, self.system.tasks)) and all(map(self.holds, self.system.chains))

    def age_ns(self, chain: Chain) -> float:
        """After Dürr et al., 2019."""
        age = self.response_ns(chain.tasks[-1])
        for writer, reader in pairwise(self.system.task[name] for name in chain.tasks):
            engine = self.system.engine[writer.stages[0].engine]
            waits_for_it = (
                engine.policy == "fixed-priority"
                and [stage.engine for stage in writer.stages] == [reader.stages[0].engine]
                and writer.priority < reader.priority
                and not reader.forks  # it can start on another engine
            )
            age += writer.period_ns
            age += writer.jitter_ns if waits_for_it else self.response_ns(writer.name)
        return age

    def reaction_ns(self, chain: Chain) -> float:
        """After Davare et al., 2007."""
        return sum(self.system.task[x].period_ns + self.response_ns(x) for x in chain.tasks)

    def limits(self, chain: Chain) -> Iterator[tuple[float, int]]:
        """Each bound that the chain has a limit on, with that limit."""
        if chain.max_age_ns is not None:
            yield self.age_ns(chain), chain.max_age_ns
        if chain.max_reaction_ns is not None:
            yield self.reaction_ns(chain), chain.max_reaction_ns

    def holds(self, chain: Chain) -> bool:
        return all(bound <= limit for bound, limit in self.limits(chain))


def in_ms(time_ns: float) -> float | None:
    return time_ns / NS_PER_MS if math.isfinite(time_ns) else None
