"""What an ECU file holds under [thermal]."""

from collections.abc import Collection, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from camshaft.config import Settings
from camshaft.errors import suggest
from camshaft.results.thermal import Constant
from camshaft.units import parse_celsius, parse_duration_ms

COLDEST_AMBIENT_C = -40.0
GRADE_TOPS_C = (150.0, 125.0, 105.0, 85.0)  # AEC-Q100's grades 0 to 3
DEFAULT_BUSY_W = 5.0
DRAM = "dram"

Celsius = Annotated[float, BeforeValidator(parse_celsius)]
Seconds = Annotated[float, BeforeValidator(lambda x: parse_duration_ms(x) / 1e3), Field(ge=1e-6)]
Watts = Annotated[float, Field(ge=0, le=1e4)]
Positive = Annotated[float, Field(ge=1e-6, le=1e6)]
Listed = BeforeValidator(lambda value: [value] if isinstance(value, dict) else value)


class Branch(Settings):
    resistance_k_per_w: Positive
    time_constant: Annotated[Seconds, Field(le=1e6)]


class Point(Settings):
    """What a point leaves out is as at the first one."""

    name: str
    clock_mhz: dict[str, Positive] = {}
    volts: dict[str, Positive] = {}
    busy_w: dict[str, Watts] = {}
    idle_w: Watts | None = None
    leakage_w: Watts | None = None


class Trip(Settings):
    at_c: Celsius
    point: str
    hysteresis_k: float = Field(default=2.0, ge=0, le=100)


class Vehicle(Settings):
    consumption_wh_per_km: Positive = 160.0
    speed_km_h: Positive = 50.0
    range_km: Positive = 400.0
    supply_efficiency: float = Field(default=0.9, ge=0.01, le=1)


class Thermal(Settings):
    network: Annotated[tuple[Branch, ...], Listed, Field(max_length=16)]
    grade: Literal[0, 1, 2, 3] = 2
    ambient_c: Celsius | None = None
    drive: Path | None = None
    idle_w: Watts = 4.0
    busy_w: dict[str, Watts] = {}
    leakage_w: Watts = 1.0
    leakage_at_c: Celsius = 85.0
    leakage_doubling_k: float = Field(default=25.0, ge=1, le=1e4)
    shutdown_c: Celsius = 125.0
    point: Annotated[tuple[Point, ...], Listed, Field(max_length=32)] = ()
    run_at: str | None = None
    trip: Annotated[tuple[Trip, ...], Listed, Field(max_length=16)] = ()
    vehicle: Vehicle = Vehicle()

    @property
    def points(self) -> dict[str, Point]:
        return {point.name: point for point in self.point or [Point(name="full speed")]}

    @property
    def first(self) -> Point:
        """The point at which the stages' times and the table's watts hold."""
        return next(iter(self.points.values()))

    @property
    def trips(self) -> list[Trip]:
        return sorted(self.trip, key=lambda trip: trip.at_c)

    @property
    def levels(self) -> list[Point]:
        names = [self.run_at or self.first.name, *(trip.point for trip in self.trips)]
        return [self.points[name] for name in names]

    def speeds(self, point: Point) -> dict[str, float]:
        return {name: mhz / self.first.clock_mhz[name] for name, mhz in point.clock_mhz.items()}

    def busy_w_at(self, point: Point, engine: str) -> float:
        """Measured, or else in proportion to the clock and to the voltage's square."""
        if engine in point.busy_w:
            return point.busy_w[engine]
        voltage = point.volts[engine] / self.first.volts[engine] if engine in point.volts else 1
        at_first_w = (self.busy_w | self.first.busy_w).get(engine, DEFAULT_BUSY_W)
        return at_first_w * self.speeds(point).get(engine, 1) * voltage**2

    def watts_at(self, point: Point, key: Literal["idle_w", "leakage_w"]) -> float:
        given = (getattr(table, key) for table in (point, self.first, self))
        return float(next(watts for watts in given if watts is not None))

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.network:
            raise ValueError("its 'network' has no branch. `camshaft thermal fit` writes one")
        if len(self.points) < len(self.point):
            raise ValueError("two points have one name. Give each its own")
        for name in filter(None, [self.run_at, *(trip.point for trip in self.trip)]):
            if name not in self.points:
                fix = suggest(name, self.points) if self.point else "Add it."
                raise ValueError(f"'{name}' is not a [[thermal.point]]. {fix}")
        for point in self.point:
            self._check_against_first(point)
        for cooler, hotter in pairwise([*(trip.at_c for trip in self.trips), self.shutdown_c]):
            if cooler >= hotter:
                raise ValueError(
                    f"the trip at {cooler:g} °C is not under the next trip or 'shutdown_c', at "
                    f"{hotter:g} °C. Move one of them"
                )
        for before, after in pairwise(self.levels):
            self._check_no_faster(after, before, "the level before it. Give it a slower point")
        return self

    def _check_against_first(self, point: Point) -> None:
        for key in ("clock_mhz", "volts"):
            for engine in getattr(point, key):
                if engine not in getattr(self.first, key):
                    raise ValueError(
                        f"the point '{point.name}' has '{key}' for '{engine}', and the first "
                        f"point, '{self.first.name}', has none to compare it with. Add it there"
                    )
        self._check_no_faster(point, self.first, "the first point. Put the fastest first")
        if min(self.speeds(point).values(), default=1) < 1e-3:
            raise ValueError(f"a clock of '{point.name}' is 1000 times too slow. Write it in MHz")

    def _check_no_faster(self, point: Point, than: Point, which: str) -> None:
        for engine in self.first.clock_mhz:
            if self.speeds(point).get(engine, 1) > self.speeds(than).get(engine, 1):
                raise ValueError(
                    f"'{point.name}' runs '{engine}' faster than '{than.name}', {which}"
                )

    def check_engines(self, engines: Collection[str]) -> None:
        named = [("busy_w", name) for name in self.busy_w]
        for point in self.point:
            named += [
                (key, x) for key in ("clock_mhz", "volts", "busy_w") for x in getattr(point, key)
            ]
        for key, name in named:
            if name not in engines and (key, name) != ("clock_mhz", DRAM):
                raise ValueError(
                    f"'{key}' under [thermal] names '{name}', which is not a known [[engine]]. "
                    f"{suggest(name, engines)}"
                )

    def constants(self, engines: Collection[str]) -> Iterator[Constant]:
        """Each number that the estimates rest on, and whether the file left it to a default."""

        def constant(key: str, value: Any, given: bool) -> Constant:
            return Constant(key=key, value=f"{value:g}", default=not given)

        for key in ("idle_w", "leakage_w"):
            given = key in self.model_fields_set or getattr(self.first, key) is not None
            yield constant(key, self.watts_at(self.first, key), given)
        for engine in engines:
            given = engine in self.busy_w | self.first.busy_w
            yield constant(f"busy_w.{engine}", self.busy_w_at(self.first, engine), given)
        tables: list[tuple[str, Settings, Collection[str]]] = [
            ("", self, ("leakage_at_c", "leakage_doubling_k", "shutdown_c", "grade")),
            *((f"trip[{i}].", trip, ("at_c", "hysteresis_k")) for i, trip in enumerate(self.trip)),
            ("vehicle.", self.vehicle, Vehicle.model_fields),
        ]
        for prefix, table, keys in tables:
            for key in keys:
                yield constant(prefix + key, getattr(table, key), key in table.model_fields_set)
