"""Degraded modes: what still runs when the clocks are too slow for the whole plan."""

from collections.abc import Sequence

from camshaft.ecu.analysis import analyse, fits
from camshaft.ecu.bounds import Bounds, in_ms
from camshaft.ecu.system import RANKS, System
from camshaft.results.thermal import Mode

STRETCHES = (2, 3, 4)


def ranks(system: System) -> dict[str, int]:
    """A task that feeds a chain counts as high as the highest that it feeds."""
    rank = {task.name: RANKS[task.criticality] for task in system.tasks}
    for _ in system.chains:  # one chain may feed another
        for chain in system.chains:
            for place, name in enumerate(chain.tasks):
                rank[name] = max(rank[later] for later in chain.tasks[place:])
    return rank


def critical(system: System) -> tuple[str, ...]:
    """Those with an ASIL or, where none has one, all."""
    rank = ranks(system)
    return tuple(name for name in rank if rank[name]) or tuple(rank)


def slack_ms(bounds: Bounds) -> dict[str, float | None]:
    """The slack of each task, and of each chain that has a limit."""
    slack = bounds.slack_ms
    for chain in bounds.system.chains:
        if spare_ns := [limit - bound for bound, limit in bounds.limits(chain)]:
            slack[f"chain {chain.name}"] = in_ms(min(spare_ns))
    return slack


def degrade(whole: Bounds) -> tuple[Mode, Bounds]:
    """Finds a degraded mode: tasks join by criticality, then priority, at the best rate that fits.

    Where not even the highest criticality fits there is no mode, and the whole plan runs on.
    """
    system, rank = whole.system, ranks(whole.system)
    queue = [x.name for x in sorted(system.tasks, key=lambda x: (-rank[x.name], x.priority))]
    running = {name: 1 for name in queue if rank[name] == rank[queue[0]]}  # with their stretches

    def part(stretches: dict[str, int]) -> System:
        return system.without(rank.keys() - stretches).stretched(stretches)

    def let_in(names: Sequence[str]) -> None:
        for stretch in (1, *STRETCHES) if len(names) == 1 else (1,):
            if fits(part(trial := running | dict.fromkeys(names, stretch))):
                running.update(trial)
                return
        if half := len(names) // 2:
            let_in(names[:half])
            let_in(names[half:])

    if whole.schedulable or not fits(part(running)):
        return Mode(protects=whole.schedulable, slack_ms=slack_ms(whole)), whole
    let_in(queue[len(running) :])
    bounds = analyse(part(running))
    mode = Mode(
        dropped=tuple(name for name in rank if name not in running),
        stretched={name: stretch for name, stretch in running.items() if stretch > 1},
        protects=bounds.schedulable and all(running.get(x) == 1 for x in critical(system)),
        slack_ms=slack_ms(bounds),
    )
    return mode, bounds
