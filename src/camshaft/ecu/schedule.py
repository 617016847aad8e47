"""`schedule`, in order: read, choose, bound, simulate, and advise if it does not fit."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from camshaft.ecu import advice, records, trials, words
from camshaft.ecu.analysis import analyse, fits
from camshaft.ecu.bounds import Bounds
from camshaft.ecu.choices import Choices, open_choices
from camshaft.ecu.constraints import binding_constraints
from camshaft.ecu.file import EcuFile, read_ecu
from camshaft.ecu.parameters import Judge
from camshaft.ecu.parts.planning import compiled, plan_with_parts
from camshaft.ecu.synthesis import Outcome
from camshaft.ecu.system import System
from camshaft.ecu.thermal.replan import at_point, protective_plans, throttled_plans
from camshaft.errors import InputError
from camshaft.results.schedule import Change, Schedule
from camshaft.results.thermal import Heat


@dataclass(frozen=True)
class Planned:
    """An ECU file with its choices made."""

    path: Path
    choices: Choices
    outcome: Outcome
    bounds: Bounds
    heat: Heat | None = None
    holds_hot: Judge | None = None  # the verdict on a changed system, in the same heat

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
    outcome = plan_with_parts(choices)
    outcome = replace(outcome, plan=compiled(choices, outcome.plan)[1])  # even if it does not fit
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
    from camshaft.ecu.thermal.heat import heat, judge  # SciPy is slow to load

    if ambient_c is None and not drive:
        ambient_c = thermal.ambient_c
        drive = thermal.drive and planned.path.parent / thermal.drive.expanduser()
    planned = replace(planned, holds_hot=judge(thermal, ambient_c, drive))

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


def _too_slow(planned: Planned) -> tuple[str, Bounds] | None:
    """The first throttle level that is too slow for a plan that fits, if heat fails it."""
    heat, thermal = planned.heat, planned.file.thermal
    if not heat or not thermal or heat.met or not planned.bounds.schedulable:
        return None
    point = next((level.point for level in heat.levels if not level.schedulable), None)
    return (point, at_point(planned.system, thermal, point)) if point else None


def _changes(planned: Planned) -> tuple[list[Change], list[str]]:
    """What would fit, in the judged heat if anything does; and a note if nothing does."""
    choices, outcome, bounds = planned.choices, planned.outcome, planned.bounds
    heat, thermal, notes = planned.heat, planned.file.thermal, []
    if heat and thermal and planned.holds_hot and not (heat.met and bounds.schedulable):
        depth = len(heat.levels) - 1 if heat.judged.level is None else heat.judged.level
        if heat.drive:
            depth = max(depth, *(n for n, s in enumerate(heat.drive.time_at_level_s) if s or not n))
        point = thermal.levels[depth]
        hot = replace(at_point(bounds.system, thermal, point.name), system=bounds.system)
        if found := advice.changes(choices, outcome, hot, planned.holds_hot, thermal.speeds(point)):
            return found, []
        notes = ["The changes are for full clocks. None was found that also holds in the heat."]
    found = [] if bounds.schedulable else advice.changes(choices, outcome, bounds, fits, {})
    return found, notes if found else []


def schedule(planned: Planned) -> Schedule:
    choices, plan, bounds = planned.choices, planned.outcome.plan, planned.bounds
    seen = trials.checked(bounds, search=trials.SEARCH)
    tasks = [records.task_timing(task, bounds, seen) for task in bounds.system.tasks]
    binds = []
    if not bounds.schedulable:
        binds = list(binding_constraints(bounds, seen, planned.outcome.least_load))
    elif too_slow := _too_slow(planned):
        point, hot = too_slow
        seen_hot = trials.checked(hot, search=trials.SEARCH)
        binds = [f"At the clocks of '{point}': {x}" for x in binding_constraints(hot, seen_hot)]
        clocks = f", at the clocks of '{point}'"
        tasks = [
            x.model_copy(update={"miss": records.miss(task, seen_hot, clocks)})
            for x, task in zip(tasks, hot.system.tasks, strict=True)
        ]
    changes, notes = _changes(planned)
    return Schedule(
        ecu=planned.file.name or planned.path.stem,
        schedulable=bounds.schedulable and (not planned.heat or planned.heat.met),
        tasks=tuple(tasks),
        engines=records.engine_loads(bounds),
        chains=records.chain_timings(bounds, seen),
        chosen=tuple(words.chosen(choices, plan)),
        binds=tuple(binds),
        changes=tuple(changes),
        left_out=(*words.left_out(bounds, plan), *(() if planned.heat else ["heat"])),
        notes=(*words.notes(choices, plan), *notes),
        simulated_jobs=seen.jobs,
        heat=planned.heat,
        timeline=records.timeline(seen.shown),
    )
