"""What an ECU file holds."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from camshaft.config import Settings, read_toml, validate
from camshaft.ecu.system import NS_PER_MS
from camshaft.ecu.thermal.settings import Thermal
from camshaft.errors import InputError, suggest
from camshaft.results.schedule import Criticality, Policy
from camshaft.units import parse_duration_ms, parse_size_bytes

LONGEST_MS = 3_600_000
MOST_STAGES = 500
MOST_ENGINES = 64
CHIPS = Path(__file__).parent / "chips"


def _nanoseconds(value: Any) -> int:
    if value in (0, "0") and value is not False:
        return 0
    if (duration_ms := parse_duration_ms(value)) > LONGEST_MS:
        raise InputError(f"'{value}' is over an hour, which is the longest time allowed.")
    return round(duration_ms * NS_PER_MS)


def _period(value: Any) -> int:
    rate = re.fullmatch(r"\s*(\d+\.?\d*)\s*(?:hz|fps)\s*", str(value), re.IGNORECASE)
    return _nanoseconds(f"{1 / float(rate[1])}s" if rate and float(rate[1]) else value)


def _above_zero(time_ns: int) -> int:
    if not time_ns:
        raise InputError("it must be longer than 0.")
    return time_ns


def _share(value: Any) -> float:
    if not (match := re.fullmatch(r"\s*(\d+\.?\d*)\s*%\s*", str(value))):
        raise InputError(f"'{value}' is not a percentage. Write one in quotes, such as '20%'.")
    return float(match[1]) / 100


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | dict) else value


def _policy(value: Any) -> Any:
    word = re.sub(r"[\s_]+", "-", value.strip().lower()) if isinstance(value, str) else value
    return "fixed-priority" if word == "fp" else word


def _asil(value: Any) -> Any:
    return re.sub(r"^ASIL[\s_-]*", "", value.strip().upper()) if isinstance(value, str) else value


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise InputError("it should be a number, and not true or false.")
    return value


def _folded(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _trimmed(value: Any) -> Any:
    return value.strip() if isinstance(value, str) else value


Duration = Annotated[int, BeforeValidator(_nanoseconds)]
Time = Annotated[Duration, AfterValidator(_above_zero)]
Size = Annotated[int, BeforeValidator(parse_size_bytes), Field(le=2**40)]
Share = Annotated[float, BeforeValidator(_share), Field(le=100)]
Number = Annotated[float, BeforeValidator(_number)]
Rate = Annotated[Number, Field(ge=1e-3, le=1e6)]
Name = Annotated[str, Field(min_length=1), BeforeValidator(_trimmed)]
Names = Annotated[tuple[Name, ...], BeforeValidator(_listed)]
Listed = BeforeValidator(_listed)


class EngineTable(Settings):
    name: Name
    policy: Annotated[Policy, BeforeValidator(_policy)] = "fixed-priority"
    preemptive: bool = False
    speed: Number = Field(default=1.0, ge=0.01, le=100)
    switch: Duration = 0
    call: Duration | None = None
    contention: Number = Field(default=1.0, ge=1, le=100)
    copy_gb_s: Rate | None = None
    dma: Name | None = None
    host: Name | None = None
    cpu: Name | None = None
    target: Name | None = None
    device: Annotated[int, BeforeValidator(_number)] | None = Field(default=None, ge=0, le=63)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.dma and not self.copy_gb_s:
            raise ValueError("it has a 'dma', so it needs 'copy_gb_s', the rate of its copies")
        return self


class Placement(Settings):
    """One way to run a stage."""

    engine: Names = ()
    across: Names = ()
    by: Annotated[Literal["pipeline", "camera"], BeforeValidator(_folded)] = "pipeline"
    join: Name | None = None
    time: Time | None = None
    segments: tuple[Time, ...] = Field(default=(), max_length=1000)
    layers: tuple[Time, ...] = Field(default=(), max_length=5000)
    bundle: Path | None = None
    best: Duration = 0
    margin: Share | None = None
    split: bool = False
    max_drop: Number | None = Field(default=None, allow_inf_nan=False)
    switch: Duration | None = None
    traffic: Size | None = None
    input: Size | None = None
    output: Size | None = None
    zero_copy: bool = False

    @property
    def engines(self) -> tuple[str, ...]:
        """Those of a model on several: one for each part, and by camera the join's last."""
        return (*self.across, self.join or self.across[0]) if self.by == "camera" else self.across

    def check(self) -> None:
        given = [key for key in ("time", "segments", "layers", "bundle") if getattr(self, key)]
        if self.across:
            self._check_across()
        elif not self.engine:
            raise ValueError("it needs an 'engine'")
        elif self.by == "camera" or self.join:
            raise ValueError("'by' and 'join' need 'across', the engines to divide it among")
        if not given:
            raise ValueError("it needs a 'time' or a 'bundle'")
        if len(given) > 1:
            raise ValueError(f"it has both '{given[0]}' and '{given[1]}'. Keep one")
        if self.split and not (self.bundle or self.layers):
            raise ValueError("'split' needs a 'bundle' or 'layers', to say where it can be split")
        if self.max_drop is not None and not self.bundle:
            raise ValueError("'max_drop' chooses among the builds of a 'bundle', and it has none")
        if self.best > (self.time or sum(self.segments or self.layers) or math.inf):
            raise ValueError("its 'best' time is longer than its longest")

    def _check_across(self) -> None:
        if not self.bundle:
            raise ValueError("'across' needs a 'bundle' to divide")
        if len(set(self.across)) < max(len(self.across), 2):
            raise ValueError("'across' must list two engines or more, each once")
        if self.join and self.by != "camera":
            raise ValueError("'join' is the engine that joins the cameras, and needs by = 'camera'")
        for key in ("engine", "split", "max_drop", "best", "traffic", "input", "output"):
            if getattr(self, key) != Placement.model_fields[key].default:
                raise ValueError(f"'{key}' is for a stage on one engine, and it has 'across'")


class StageTable(Placement):
    name: Name | None = None
    either: tuple[Placement, ...] = Field(default=(), max_length=MOST_ENGINES)

    @property
    def placements(self) -> list[Placement]:
        """A key beside `either` holds for each of them that does not have its own."""
        shared = self.model_fields_set - {"name", "either"}
        return [
            x.model_copy(update={key: getattr(self, key) for key in shared - x.model_fields_set})
            for x in self.either
        ] or [self]

    @model_validator(mode="after")
    def _check(self) -> Self:
        for placement in self.placements:
            placement.check()
        return self


class TaskTable(Settings):
    name: Name
    period: Annotated[int, BeforeValidator(_period), AfterValidator(_above_zero)]
    deadline: Time | None = None
    jitter: Duration = 0
    offset: Duration | None = None
    priority: Annotated[int, BeforeValidator(_number)] | None = Field(
        default=None, ge=1, le=1_000_000
    )
    criticality: Annotated[Criticality, BeforeValidator(_asil)] = "QM"
    stages: Annotated[tuple[StageTable, ...], Listed]


class ChainTable(Settings):
    name: Name
    tasks: Names
    max_age: Time | None = None
    max_reaction: Time | None = None


class Dram(Settings):
    bandwidth_gb_s: Rate


class Margins(Settings):
    """What is added to a bundle's latency, by where that came from."""

    measured: Share | None = None
    vendor_estimate: Share | None = None
    model_estimate: Share | None = None


class EcuFile(Settings):
    """Times are in nanoseconds, and sizes in bytes."""

    version: Literal[1] = 1
    extends: Name | None = None
    name: Name | None = None
    engine: Annotated[tuple[EngineTable, ...], Listed] = ()
    task: Annotated[tuple[TaskTable, ...], Listed] = ()
    chain: Annotated[tuple[ChainTable, ...], Listed] = ()
    dram: Dram | None = None
    margins: Margins = Margins()
    thermal: Thermal | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.task:
            raise ValueError("It has no [[task]]. Add one, with a name, a period and stages")
        if sum(len(x.stages) for x in self.task) > MOST_STAGES or len(self.engine) > MOST_ENGINES:
            raise ValueError(f"An ECU may have {MOST_ENGINES} engines and {MOST_STAGES} stages")
        engines = _names("engine", (x.name for x in self.engine))
        tasks = _names("task", (x.name for x in self.task))
        _names("chain", (x.name for x in self.chain))
        for engine in self.engine:
            others = [name for name in engines if name != engine.name]
            helpers = [name for name in (engine.dma, engine.host, engine.cpu) if name]
            if engine.name in helpers:
                raise ValueError(f"The engine '{engine.name}' names itself. Name another engine")
            _known(f"The engine '{engine.name}'", "engine", helpers, others)
        for task in self.task:
            if not task.stages:
                raise ValueError(f"The task '{task.name}' has no stages. Add one")
            if (task.offset or 0) >= task.period:
                raise ValueError(f"The task '{task.name}' needs an 'offset' under its period")
            ways = (way for stage in task.stages for way in stage.placements)
            used = (name for way in ways for name in way.engine or way.engines)
            _known(f"The task '{task.name}'", "engine", used, engines)
        for chain in self.chain:
            if not chain.tasks or len(set(chain.tasks)) < len(chain.tasks):
                raise ValueError(f"The chain '{chain.name}' must list its tasks, each once")
            _known(f"The chain '{chain.name}'", "task", chain.tasks, tasks)
        if self.thermal:
            self.thermal.check_engines(engines)
        return self


def _names(kind: str, names: Iterable[str]) -> list[str]:
    counts = Counter(names)
    for name, times in counts.items():
        if times > 1:
            raise ValueError(f"{times} {kind}s are named '{name}'. Give each its own name")
    return list(counts)


def _known(user: str, kind: str, names: Iterable[str], known: list[str]) -> None:
    for name in names:
        if name not in known:
            fix = suggest(name, known) if known else f"Add it as an [[{kind}]]."
            raise ValueError(f"{user} names '{name}', which is not a known [[{kind}]]. {fix}")


def read_ecu(path: Path) -> EcuFile:
    values = read_toml(path)
    if isinstance(chip := values.get("extends"), str):
        values = _extended(values, chip.strip().lower(), path)
    return validate(EcuFile, values, str(path))


def _extended(values: dict[str, Any], chip: str, path: Path) -> dict[str, Any]:
    """With the chip's tables. The file's keys replace those of an engine with the same name."""
    if chip not in (chips := sorted(x.stem for x in CHIPS.glob("*.toml"))):
        raise InputError(f"{path} extends '{chip}', which is no known chip. {suggest(chip, chips)}")
    base = read_toml(CHIPS / f"{chip}.toml")
    inherited, engines = {x["name"]: x for x in base["engine"]}, []
    own = _listed(values.get("engine", []))
    for engine in own if isinstance(own, list) else [own]:  # the validator names what is amiss
        named = isinstance(engine, dict) and isinstance(engine.get("name"), str)
        engines.append(inherited.pop(engine["name"].strip(), {}) | engine if named else engine)
    return base | values | {"engine": [*engines, *inherited.values()]}
