"""Times and clocks that can be changed by degrees, and the least degree that makes a system fit."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from camshaft.ecu import words
from camshaft.ecu.system import Stage, System, Task
from camshaft.ecu.words import duration

MOST_FACTOR = 16.0  # no time or clock is changed by more
STEPS = 10  # of bisection, which leave 0.3%

Judge = Callable[[System], bool]


@dataclass(frozen=True)
class Parameter:
    """A time or a clock that can be relaxed by a factor."""

    subject: str
    relaxed: Callable[[float], System]
    advice: Callable[[float], str]


def least(parameters: list[Parameter], fits: Judge) -> tuple[Parameter, float] | None:
    """The parameter that fits with the least factor. Each is first tried at the best so far."""
    best, high = None, MOST_FACTOR
    for parameter in parameters:
        if fits(parameter.relaxed(high)):
            best, low = best or parameter, 1.0
            while high / low > MOST_FACTOR ** (0.5**STEPS):
                middle = math.sqrt(low * high)
                if fits(parameter.relaxed(middle)):
                    best, high = parameter, middle
                else:
                    low = middle
    return (best, high) if best else None


def shown_ns(time_ns: float, towards: Callable[[float], int]) -> int:
    """Rounds to three digits, so that the figure that is printed is the one that was analysed."""
    unit: int = 10 ** max(0, math.floor(math.log10(max(time_ns, 1))) - 2)
    return max(1, towards(time_ns / unit) * unit)


def faster(system: System, engines: list[str]) -> Parameter:
    def percent(factor: float) -> float:
        return math.ceil(1000 * (factor - 1)) / 10

    name = words.listed(engines)
    return Parameter(
        name,
        lambda factor: system.slowed(dict.fromkeys(engines, 1 + percent(factor) / 100)),
        lambda factor: f"Run {name} {percent(factor):g}% faster.",
    )


def shorter(system: System, task: Task, stage: Stage) -> Parameter:
    name = task.name if len(task.stages) == 1 else f"{task.name}/{stage.name}"

    def time_ns(factor: float) -> int:
        return shown_ns(stage.time_ns / factor, math.floor)

    def relaxed(factor: float) -> System:
        segments = tuple(max(1, ns * time_ns(factor) // stage.time_ns) for ns in stage.segments_ns)
        short = replace(
            stage,
            segments_ns=segments,
            best_ns=min(stage.best_ns, sum(segments)),
            dram_gb_s=stage.dram_gb_s * stage.time_ns / sum(segments),
        )
        stages = tuple(short if other is stage else other for other in task.stages)
        return system.with_task(replace(task, stages=stages))

    what = f"{name} from {duration(stage.time_ns)}"
    return Parameter(name, relaxed, lambda x: f"Shorten {what} to {duration(time_ns(x))}.")


def rarer(system: System, task: Task) -> Parameter:
    follows, was = 0 <= task.deadline_ns - task.period_ns <= 1, duration(task.period_ns)

    def period_ns(factor: float) -> int:
        return shown_ns(task.period_ns * factor, math.ceil)

    def relaxed(factor: float) -> System:
        deadline_ns = period_ns(factor) if follows else task.deadline_ns
        return system.with_task(replace(task, period_ns=period_ns(factor), deadline_ns=deadline_ns))

    what = f"{task.name}'s period{' and deadline' if follows else ''} from {was}"
    return Parameter(task.name, relaxed, lambda x: f"Lengthen {what} to {duration(period_ns(x))}.")
