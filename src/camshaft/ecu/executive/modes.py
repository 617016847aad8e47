"""What an executive runs at each throttle level."""

from contextlib import suppress
from dataclasses import dataclass, field

from camshaft.ecu.bounds import Bounds
from camshaft.ecu.schedule import Planned
from camshaft.ecu.thermal.replan import at_point
from camshaft.errors import InputError
from camshaft.results.schedule import Timetable


@dataclass(frozen=True)
class Mode:
    bounds: Bounds  # of the tasks that run, at this level's clocks
    point: str = "full speed"
    trip_c: float = 0.0  # the first level has none, nor the next
    release_c: float = 0.0
    stretched: dict[str, int] = field(default_factory=dict)
    table: Timetable | None = None

    @property
    def holds(self) -> bool:
        return bool(self.table) or self.bounds.schedulable


def modes(planned: Planned, *, tabled: bool) -> list[Mode]:
    """A throttled level that sheds work keeps to the policies, by which its heat was judged."""
    system, heat, thermal = planned.system, planned.heat, planned.file.thermal
    if not heat or not thermal:
        return [Mode(planned.bounds, table=_table(planned.bounds) if tabled else None)]
    found = []
    for number, level in enumerate(heat.levels):
        mode = level.mode
        dropped, stretched = ((), {}) if tabled and not number else (mode.dropped, mode.stretched)
        bounds = at_point(system.without(dropped).stretched(stretched), thermal, level.point)
        table = _table(bounds) if tabled and not number else None
        if tabled and number and not (dropped or stretched):
            with suppress(InputError):
                table = _table(bounds)
        found.append(
            Mode(bounds, level.point, level.trip_c or 0, level.release_c or 0, stretched, table)
        )
    return found


def _table(bounds: Bounds) -> Timetable:
    from camshaft.ecu.timetable import NoTableError, timetable  # OR-Tools is slow to load

    try:
        return timetable(bounds.system)
    except NoTableError as error:
        raise InputError(f"{error} Deploy it without --table.") from None
