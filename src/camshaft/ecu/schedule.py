"""`schedule`, in order: read, choose, bound, simulate, and advise if it does not fit."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from camshaft.ecu import advice, records, trials, words
from camshaft.ecu.analysis import analyse
from camshaft.ecu.bounds import Bounds
from camshaft.ecu.choices import Choices, open_choices
from camshaft.ecu.constraints import binding_constraints
from camshaft.ecu.file import EcuFile, read_ecu
from camshaft.ecu.synthesis import Outcome, synthesise
from camshaft.ecu.system import System
from camshaft.ecu.thermal.replan import at_point, protective_plans, throttled_plans
from camshaft.errors import InputError
from camshaft.results.schedule import Schedule
from camshaft.results.thermal import Heat


@dataclass(frozen=True)
class Planned:
    """An ECU file with its choices made."""

    path: Path
    choices: Choices
    outcome: Outcome
    bounds: Bounds
    heat: Heat | None = None

    @property
    def file(self) -> EcuFile:
        return self.choices.file

    @property
    def system(self) -> System:
        return self.bounds.system

    def paths_read(self) -> Iterator[Path]:
        """The ECU file, and all that it names."""
        yield self.path
        if self.file.thermal and self.file.thermal.drive:
            yield self.path.parent / self.file.thermal.drive.expanduser()
        ways = (way for stage in self.choices.builds for builds in stage for way in builds)
        for folder in filter(None, {way.timing.origin.bundle for way in ways}):
            from camshaft.bundle.store import paths_read  # typed times need no NumPy

            yield from paths_read(Path(folder))


def plan_ecu(path: Path, ambient_c: float | None = None, drive: Path | None = None) -> Planned:
    choices = open_choices(read_ecu(path), path)
    outcome = synthesise(choices)
    planned = Planned(path, choices, outcome, analyse(choices.system(outcome.plan)))
    return _heated(planned, ambient_c, drive)


def _heated(planned: Planned, ambient_c: float | None, drive: Path | None) -> Planned:
    """With its heat. A plan that fails only when throttled gives way to one that does not."""
    if not (thermal := planned.file.thermal):
        if ambient_c is None and not drive:
            return planned
        raise InputError(
            f"{planned.path} has no [thermal] table, so an ambient changes nothing. Add the one "
            "that `camshaft thermal fit LOG` prints."
        )
    from camshaft.ecu.thermal.heat import heat  # SciPy is slow to load

    if ambient_c is None and not drive:
        ambient_c = thermal.ambient_c
        drive = thermal.drive and planned.path.parent / thermal.drive.expanduser()

    def replanned(outcome: Outcome, note: str) -> Planned | None:
        bounds = analyse(planned.choices.system(outcome.plan))
        if not bounds.schedulable:
            return None
        other = heat(bounds.system, thermal, ambient_c, drive)
        other = other.model_copy(update={"notes": (note, *other.notes)})
        return replace(planned, outcome=outcome, bounds=bounds, heat=other)

    first = heat(planned.system, thermal, ambient_c, drive)
    best = replace(planned, heat=first)
    if planned.bounds.schedulable and not first.met:
        for point, outcome in throttled_plans(planned.choices, thermal):
            other = replanned(outcome, f"The choices were made for the clocks of '{point}'.")
            if other and other.heat and other.heat.met:
                return other
    if planned.bounds.schedulable and not all(level.mode.protects for level in first.levels):
        for point, plan in protective_plans(planned.choices, planned.outcome.plan, thermal):
            note = f"The critical tasks' choices were made for the clocks of '{point}'."
            other = replanned(replace(planned.outcome, plan=plan), note)
            if other and _standing(other.heat) > _standing(best.heat):
                best = other
    return best


def _standing(heat: Heat | None) -> tuple[bool, int]:
    """Whether the judged heat is met, and then how many levels protect the critical tasks."""
    return (heat.met, sum(level.mode.protects for level in heat.levels)) if heat else (False, 0)


def with_table(result: Schedule, planned: Planned, folder: Path) -> Schedule:
    """Adds the plan's time-triggered table for `folder`, or the reason why there is none."""
    from camshaft.ecu.timetable import NoTableError, timetable

    try:
        table = timetable(planned.system)
    except NoTableError as error:
        return result.model_copy(update={"no_table": f"{error} Nothing was written to {folder}."})
    return result.model_copy(update={"table": table})


def _binding_when_hot(planned: Planned) -> Iterator[str]:
    """The binding constraints at the first throttle level that is too slow, if it is reached."""
    heat, thermal = planned.heat, planned.file.thermal
    if not heat or not thermal or heat.met:
        return
    if point := next((level.point for level in heat.levels if not level.schedulable), None):
        bounds = at_point(planned.system, thermal, point)
        for constraint in binding_constraints(bounds, trials.checked(bounds)):
            yield f"At the clocks of '{point}': {constraint}"


def schedule(planned: Planned) -> Schedule:
    choices, plan, bounds = planned.choices, planned.outcome.plan, planned.bounds
    seen, fits = trials.checked(bounds), bounds.schedulable
    changes = () if fits else tuple(advice.changes(choices, planned.outcome, bounds))
    binding = binding_constraints(bounds, seen, planned.outcome.least_load)
    cool = ["The changes are for full clocks, and may not fit when throttled."]
    return Schedule(
        ecu=planned.file.name or planned.path.stem,
        schedulable=fits and (not planned.heat or planned.heat.met),
        tasks=tuple(records.task_timing(task, bounds, seen) for task in bounds.system.tasks),
        engines=records.engine_loads(bounds),
        chains=records.chain_timings(bounds, seen),
        chosen=tuple(words.chosen(choices, plan)),
        binds=tuple(_binding_when_hot(planned) if fits else binding),
        changes=changes,
        left_out=(*words.left_out(bounds, plan), *(() if planned.heat else ["heat"])),
        notes=(*words.notes(choices, plan), *(cool if changes and planned.heat else ())),
        simulated_jobs=seen.jobs,
        heat=planned.heat,
        timeline=records.timeline(seen.shown),
    )
