"""What an ECU file leaves open, and the system that each set of choices makes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from camshaft.ecu.file import EcuFile, EngineTable, Placement, TaskTable
from camshaft.ecu.splitting import split
from camshaft.ecu.system import Chain, Engine, Stage, System, Task, exact_ns
from camshaft.ecu.times import HostTime, Timing, timings
from camshaft.errors import InputError
from camshaft.results.schedule import Origin

if TYPE_CHECKING:
    from camshaft.ecu.parts.built import Parts
    from camshaft.runtime import Deployment, Request

SEGMENT_COUNTS = (2, 3, 4, 6, 8, 12, 16, 24, 32)


@dataclass(frozen=True, eq=False)
class Way:
    """One stage as one build: on one engine in so many segments, or in parts `across` several."""

    name: str
    engine: EngineTable
    placement: Placement
    timing: Timing
    segment_count: int = 1
    across: tuple[EngineTable, ...] = ()  # of each part; the first is its `engine`
    inline: bool = False  # whether its first and last segments hold the host's work around it
    switches_ns: Mapping[str, int] = field(default_factory=dict)  # of the engines, by their names

    @property
    def parts(self) -> "Parts | None":
        return self.timing.parts

    @property
    def engines(self) -> tuple[EngineTable, ...]:
        """Of each of its compiled parts."""
        return self.across or (self.engine,) * len(self.timing.each)

    def deployment(self, request: "Request") -> "Deployment":
        """Of its parts, each for the device of its engine."""
        assert self.parts
        return self.parts.deployment(request, [engine.device for engine in self.engines])

    @property
    def copies_ns(self) -> tuple[int, int]:
        """Of its input, and of its output."""
        placement, rate = self.placement, self.engine.copy_gb_s
        if placement.zero_copy or not rate:
            return 0, 0
        return (
            math.ceil(_given(placement.input, self.timing.input_bytes) / rate),
            math.ceil(_given(placement.output, self.timing.output_bytes) / rate),
        )

    @cached_property
    def stages(self) -> tuple[Stage, ...]:
        inference = self._divided() if self.across else [x for y in self._phases() for x in y]
        return (*self.before, *inference, *self.after)

    @cached_property
    def before(self) -> list[Stage]:
        return self._hosted(self.timing.before, self.engine)

    @cached_property
    def after(self) -> list[Stage]:
        return self._hosted(self.timing.after, self.across[-1] if self.across else self.engine)

    def _hosted(self, x: HostTime | None, engine: EngineTable) -> list[Stage]:
        """The host's work at one end of the inference, if that is a stage of its own."""
        if self.inline or not x:
            return []
        name, on = f"{self.name} {x.name}", engine.cpu or engine.host or engine.name
        drawn_gb_s = x.traffic_bytes / x.time_ns * (1 + x.origin.margin)
        return [Stage(name, on, (x.time_ns,), 0, self.switches_ns[on], drawn_gb_s, x.origin)]

    def _divided(self) -> list[Stage]:
        """Each part as a stage of its own. The cameras' parts start together."""
        assert self.parts
        branches, later = [], []
        each = zip(self.parts.record.parts, self.across, self.timing.each, strict=True)
        for n, (part, engine, timing) in enumerate(each):
            timing = replace(timing, origin=timing.origin.model_copy(update={"parts": (n,)}))
            phases = Way(f"{self.name} part {n}", engine, self.placement, timing)._phases()
            if part.cameras:
                branches.append((phases[0], [replace(phases[1][0], beside=n > 0)], phases[2]))
            else:
                later += [stage for phase in phases for stage in phase]
        fork = (x for phase in zip(*branches, strict=True) for own in phase for x in own)
        return [*fork, *later]

    def _phases(self) -> tuple[list[Stage], list[Stage], list[Stage]]:
        """A DMA's copy of the input; the work; its fallbacks, and the copy of the output."""
        engine, placement, timing = self.engine, self.placement, self.timing
        segments, origin = self._segments()
        copy_in, copy_out = self.copies_ns
        copy_gb_s = 2 * (engine.copy_gb_s or 0)  # a copy reads and writes
        traffic: float = _given(placement.traffic, timing.traffic_bytes)
        if not engine.dma:
            segments[0] += copy_in
            segments[-1] += copy_out
            traffic += copy_gb_s * (copy_in + copy_out)
        for end, x in (0, timing.before), (-1, timing.after):
            if x and self.inline:
                segments[end] += x.time_ns
                traffic += x.traffic_bytes
        work = Stage(
            self.name,
            engine.name,
            tuple(segments),
            min(placement.best, sum(segments)),
            _given(placement.switch, engine.switch),
            traffic / sum(segments) * (1 + timing.origin.margin),
            origin,
            timing.unknown,
        )

        def copy(what: str, time_ns: int) -> list[Stage]:
            if not (engine.dma and time_ns):
                return []
            return [Stage(f"{self.name} {what}", engine.dma, (time_ns,), dram_gb_s=copy_gb_s)]

        # The engine may wait for its fallbacks, so they count in its time as well as the host's.
        hosted = []
        if engine.host and timing.fallback_ns:
            estimated = {"bundle": None, "source": "model-estimate", "parts": ()}
            origin = timing.origin.model_copy(update=estimated)
            name = f"{self.name} fallbacks"
            hosted = [Stage(name, engine.host, (timing.fallback_ns,), origin=origin)]
        return copy("input", copy_in), [work], [*hosted, *copy("output", copy_out)]

    @property
    def work(self) -> Stage:
        """The stage that runs it; on several engines, its first part."""
        return next(x for x in self.stages if x.name == self.name or x.origin.parts)

    def preference(self) -> tuple[float, int]:
        return self.timing.origin.drop, len(self.across) or self.segment_count

    def placed_as(self, other: Self) -> bool:
        return self.engine is other.engine and self.placement is other.placement

    def _segments(self) -> tuple[list[int], Origin]:
        timing, count, origin = self.timing, self.segment_count, self.timing.origin
        call_ns = _given(self.engine.call, timing.call_ns)
        if self.placement.segments:
            return [layer.time_ns for layer in timing.layers] or [timing.time_ns], origin
        if timing.parts:
            first, *others = timing.each
            further = (x.time_ns - x.call_ns + _given(self.engine.call, x.call_ns) for x in others)
            after = tuple(part.last_layer for part in timing.parts.record.parts[:-1])
            update = {"split_after": after, "parts": tuple(range(len(timing.each)))}
            return [first.time_ns, *(max(1, x) for x in further)], origin.model_copy(update=update)
        if count > 1 and timing.layers:
            segments, names = split(timing.layers, count, call_ns)
            return list(segments), origin.model_copy(update={"split_after": names})
        even = math.ceil((timing.time_ns + (count - 1) * call_ns) / count)
        return [even] * count, origin


def _given(value: int | None, default: int) -> int:
    return default if value is None else value


@dataclass(frozen=True)
class EcuPlan:
    ways: tuple[Way, ...]  # one for each stage of the file
    priorities: tuple[int, ...]  # one for each task

    def taking(self, position: int, way: Way) -> Self:
        return replace(self, ways=(*self.ways[:position], way, *self.ways[position + 1 :]))


@dataclass(frozen=True)
class Choices:
    """Each of the three freedoms lifts a limit of the file, to see whether that would help."""

    file: EcuFile
    builds: tuple[tuple[tuple[Way, ...], ...], ...]  # of each placement of each stage, unsplit
    any_priority: bool = False
    any_split: bool = False
    any_build: bool = False

    @cached_property
    def owners(self) -> list[int]:
        """The task of each stage."""
        return [number for number, task in enumerate(self.file.task) for _ in task.stages]

    @property
    def ranked(self) -> bool:
        """Whether any engine goes by priorities."""
        return any(engine.policy == "fixed-priority" for engine in self.file.engine)

    @cached_property
    def given_priorities(self) -> list[int | None]:
        return [None if self.any_priority else task.priority for task in self.file.task]

    @cached_property
    def ways(self) -> list[list[Way]]:
        """For each stage, the most wanted first: the most accurate, then the least split."""
        allowed = (
            [cut for builds in stage for way in self._allowed(builds) for cut in self._cut(way)]
            for stage in self.builds
        )
        return [sorted(ways, key=Way.preference) for ways in allowed]

    @property
    def breadth(self) -> tuple[int, int]:
        """How much is open."""
        return self.given_priorities.count(None), sum(map(len, self.ways))

    def _allowed(self, builds: tuple[Way, ...]) -> list[Way]:
        limit = math.inf if self.any_build else builds[0].placement.max_drop
        if limit is None:
            return [builds[0]]
        return [way for way in builds if way.timing.origin.drop <= limit]

    def _cut(self, way: Way) -> list[Way]:
        placement, layers = way.placement, way.timing.layers
        wanted = self.any_split or (placement.split and layers)
        given = placement.segments or way.across
        if not wanted or given or way.engine.preemptive or way.engine.policy == "fifo":
            return [way]
        most = len(layers) or SEGMENT_COUNTS[-1]
        counts = sorted({min(count, most) for count in SEGMENT_COUNTS} - {1})
        known = {count: way.timing.splits.get(count, way.timing) for count in counts}
        return [way, *(replace(way, segment_count=n, timing=x) for n, x in known.items())]

    def knowing(self, whole: Timing, count: int, compiled: Timing) -> Self:
        """With what a build takes once it is compiled in so many parts."""

        def told(way: Way) -> Way:
            if way.timing.origin is not whole.origin:
                return way
            splits = {**way.timing.splits, count: compiled}
            return replace(way, timing=replace(way.timing, splits=splits))

        builds = (tuple(tuple(map(told, ways)) for ways in stage) for stage in self.builds)
        return replace(self, builds=tuple(builds))

    def system(self, plan: EcuPlan) -> System:
        file = self.file
        stages: list[list[Stage]] = [[] for _ in file.task]
        for owner, way in zip(self.owners, plan.ways, strict=True):
            stages[owner] += way.stages
        return System(
            tuple(
                Engine(x.name, x.policy, x.preemptive, x.contention, x.speed) for x in file.engine
            ),
            tuple(
                _task(x, tuple(own), rank)
                for x, own, rank in zip(file.task, stages, plan.priorities, strict=True)
            ),
            tuple(Chain(x.name, x.tasks, x.max_age, x.max_reaction) for x in file.chain),
            file.dram.bandwidth_gb_s if file.dram else None,
        )


def _task(x: TaskTable, stages: tuple[Stage, ...], priority: int) -> Task:
    least_gap = x.period if x.offset is None else math.floor(exact_ns(x.period))
    return Task(
        x.name, least_gap, deadline_ns(x), stages, priority, x.jitter, x.criticality, x.offset
    )


def deadline_ns(task: TaskTable) -> int:
    return task.deadline or task.period


def _across(whole: Way, file: EcuFile, folder: Path) -> Way:
    from camshaft.ecu.parts.costs import in_parts  # typed times need no compiler

    placement = whole.placement
    engines = [x for wanted in placement.engines for x in file.engine if x.name == wanted]
    named = (engine.target for engine in engines)
    targets = [str(folder / x) if x and x.lower().endswith(".toml") else x for x in named]
    timing = in_parts(whole.timing, placement, file.margins, targets)
    assert timing.parts
    used = tuple(engines[part.place] for part in timing.parts.record.parts)
    return replace(whole, engine=used[0], timing=timing, across=used)


def open_choices(file: EcuFile, path: Path) -> Choices:
    """Reads the bundles, whose paths start from the file's folder."""
    engines = {engine.name: engine for engine in file.engine}
    way_of = partial(Way, switches_ns={engine.name: engine.switch for engine in file.engine})

    def builds(
        task: TaskTable, name: str, placement: Placement, followed: bool
    ) -> list[tuple[Way, ...]]:
        found = timings(placement, path.parent, file.margins, followed)
        # A job in a stage of its own would wait for the last one's state, which no bound counts.
        at_once = found[0].fed_back and deadline_ns(task) > task.period
        if at_once and (placement.across or found[0].framed):
            raise InputError(
                "each frame of its model needs the state of the last, so two frames cannot be in "
                "its stages at once. Give it a deadline within its period."
            )
        if placement.across:
            whole = way_of(name, engines[placement.across[0]], placement, found[0])
            return [(_across(whole, file, path.parent),)]
        least = min(timing.origin.drop for timing in found)
        if placement.max_drop is not None and least > placement.max_drop:
            raise InputError(
                f"no build of {placement.bundle} is within its 'max_drop'. The most accurate "
                f"loses up to {least:.2f} points."
            )

        def on(engine: EngineTable) -> tuple[Way, ...]:
            inline = at_once or not (found[0].framed or engine.cpu or engine.host)
            return tuple(way_of(name, engine, placement, x, inline=inline) for x in found)

        return [on(engines[engine]) for engine in placement.engine]

    stages = []
    for task in file.task:
        for number, stage in enumerate(task.stages, 1):
            name = stage.name or f"stage {number}"
            followed = any(x.bundle for later in task.stages[number:] for x in later.placements)
            try:
                ways = (builds(task, name, placement, followed) for placement in stage.placements)
                stages.append(tuple(x for own in ways for x in own))
            except InputError as error:
                raise InputError(f"{path}: the task '{task.name}', {name}: {error}") from error
    return Choices(file, tuple(stages))
