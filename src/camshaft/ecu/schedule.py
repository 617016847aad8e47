"""`schedule`, in order: read, choose, bound, simulate, and advise if it does not fit."""

from dataclasses import dataclass
from pathlib import Path

from camshaft.ecu import advice, records, trials, words
from camshaft.ecu.analysis import Bounds, analyse
from camshaft.ecu.choices import Choices, open_choices
from camshaft.ecu.file import EcuFile, read_ecu
from camshaft.ecu.synthesis import Outcome, synthesise
from camshaft.ecu.system import System
from camshaft.results.schedule import Schedule


@dataclass(frozen=True)
class Planned:
    """An ECU file with its choices made."""

    path: Path
    choices: Choices
    outcome: Outcome
    bounds: Bounds

    @property
    def file(self) -> EcuFile:
        return self.choices.file

    @property
    def system(self) -> System:
        return self.bounds.system


def plan_ecu(path: Path) -> Planned:
    choices = open_choices(read_ecu(path), path)
    outcome = synthesise(choices)
    return Planned(path, choices, outcome, analyse(choices.system(outcome.plan)))


def schedule(planned: Planned) -> Schedule:
    choices, plan, bounds = planned.choices, planned.outcome.plan, planned.bounds
    seen = trials.observe(bounds)
    if faults := trials.violations(bounds, seen):
        raise AssertionError(f"The simulator refutes the analysis of {planned.path}: {faults[0]}")
    fits = bounds.schedulable
    return Schedule(
        ecu=planned.file.name or planned.path.stem,
        schedulable=fits,
        tasks=tuple(records.task_timing(task, bounds, seen) for task in bounds.system.tasks),
        engines=records.engine_loads(bounds),
        chains=records.chain_timings(bounds, seen),
        chosen=tuple(words.chosen(choices, plan)),
        binds=() if fits else tuple(advice.binds(bounds, seen, planned.outcome)),
        changes=() if fits else tuple(advice.changes(choices, plan, bounds)),
        left_out=(*words.left_out(bounds, plan), "heat"),
        notes=tuple(words.notes(choices, plan)),
        simulated_jobs=seen.jobs,
        timeline=records.timeline(seen.shown),
    )
