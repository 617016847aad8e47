"""The records of heat and power. All but a fit are our estimates, from the board's constants."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

from camshaft.results.figures import Record, Source

# cycling: it throttles, cools through the hysteresis, lets go and heats again, for good.
Condition: TypeAlias = Literal["normal", "throttled", "cycling", "shutdown", "runaway"]
Interval: TypeAlias = tuple[float, float]


def least_slack_ms(slack_ms: Mapping[str, float | None]) -> float | None:
    """The least slack, or None if any response is unbounded."""
    bounded = [ms for ms in slack_ms.values() if ms is not None]
    return min(bounded) if len(bounded) == len(slack_ms) else None


class FittedBranch(Record):
    resistance_k_per_w: float
    resistance_interval: Interval
    time_constant_s: float
    time_constant_interval: Interval


class ThermalFit(Record):
    """A Foster network from a log. Intervals are 95% ones."""

    log: str
    sensor: str
    rail: str
    samples: int
    duration_s: float
    power_swing_w: float
    resistance_k_per_w: float  # of all the branches
    resistance_interval: Interval
    branches: tuple[FittedBranch, ...]
    ambient_c: float
    ambient_interval: Interval | None  # None if it was given
    steady_start: bool  # whether the log fits a board that was settled when it began
    rms_k: float
    max_error_k: float
    notes: tuple[str, ...]
    toml: str


class Mode(Record):
    """What runs at a throttle level. With nothing dropped or stretched, it is the whole plan."""

    dropped: tuple[str, ...] = ()
    stretched: dict[str, int] = {}  # task: how many times longer its period and deadline are
    protects: bool  # whether every critical task runs at its own rate, and meets its deadline
    slack_ms: dict[str, float | None]  # of those tasks; None where the response is unbounded


class Level(Record):
    """A throttle level. The first is the normal one, and has no trip."""

    point: str
    trip_c: float | None
    release_c: float | None
    schedulable: bool  # whether the whole plan holds at these clocks
    slack_ms: dict[str, float | None]  # of the whole plan; None where the response is unbounded
    mode: Mode
    working_w: float  # in that mode, without leakage
    holds_to_c: float  # the hottest ambient at which the ECU goes no deeper than this level
    runaway_above_c: float | None  # the ambient past which this level has no steady state
    recovers_below_c: float | None  # the ambient under which this level lets go


class Settled(Record):
    """Where the ECU ends up at one ambient. After shutdown or runaway it has no figures."""

    ambient_c: float
    condition: Condition
    level: int | None  # the deepest one in use
    temperature_c: float | None  # when cycling, the peak
    power_w: float | None
    leakage_w: float | None
    slack_ms: float | None  # the whole plan's least, at that level; None also if unbounded
    mode_slack_ms: float | None  # the least among the tasks of that level's mode
    all_hold: bool
    critical_hold: bool
    time_to_throttle_s: float | None  # from power-on at this ambient; None if it never does


class PointCost(Record):
    """The whole plan at one operating point, unthrottled, at the ambient that is judged."""

    point: str
    schedulable: bool
    power_w: float | None  # None in runaway
    temperature_c: float | None
    sustained: bool  # whether it stays under every trip that would slow it


class RangeCost(Record):
    power_w: float
    speed_km_h: float
    added_wh_per_km: float
    share: float
    lost_km: float


class Moment(Record):
    time_s: float
    ambient_c: float
    temperature_c: float
    power_w: float
    level: int


class Drive(Record):
    """A drive profile, from power-on. It ends early at a shutdown."""

    duration_s: float
    peak_c: float
    energy_wh: float
    time_to_throttle_s: float | None
    time_at_level_s: tuple[float, ...]
    shutdown_at_s: float | None
    runaway: bool  # whether, at that shutdown, the level in use had no steady state
    all_hold: bool
    critical_hold: bool
    range: RangeCost | None
    trace: tuple[Moment, ...]  # the hottest moment of each stretch


class Constant(Record):
    """One of the board's constants, by its key under [thermal]."""

    key: str
    value: str
    default: bool


class Heat(Record):
    source: Source = "model-estimate"
    met: bool  # whether every deadline holds at `judged`, and over the drive
    judged: Settled
    hottest_ambient_c: float | None  # at which every deadline holds; None if they hold at none
    hottest_critical_ambient_c: float | None  # likewise for the critical tasks, by the modes
    runaway_ambient_c: float | None  # past which not even the deepest level has a steady state
    shutdown_c: float
    grade: int
    critical: tuple[str, ...]
    levels: tuple[Level, ...]
    sweep: tuple[Settled, ...]  # over the grade, coldest first
    points: tuple[PointCost, ...]
    least_energy_point: str | None  # of those that hold every deadline; a sustained one first
    range: RangeCost | None
    drive: Drive | None
    constants: tuple[Constant, ...]
    notes: tuple[str, ...]
