"""What was chosen, assumed and left out, in words."""

from collections.abc import Callable, Iterator

from camshaft.ecu.bounds import Bounds
from camshaft.ecu.choices import Choices, EcuPlan, Way
from camshaft.ecu.system import NS_PER_MS
from camshaft.ecu.times import Timing
from camshaft.results.split import SplitPart
from camshaft.units import format_ms

NAMES_SHOWN = 8


def duration(time_ns: float) -> str:
    return format_ms(time_ns / NS_PER_MS)


def listed(names: list[str]) -> str:
    more = len(names) - NAMES_SHOWN
    return ", ".join(names[:NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def label(choices: Choices, position: int, way: Way) -> str:
    task = choices.file.task[choices.owners[position]]
    return task.name if len(task.stages) == 1 else f"{task.name}/{way.name}"


def split_in_words(way: Way) -> str:
    segments, after = way.work.segments_ns, way.work.origin.split_after
    where = f", after {listed(list(after))}" if after else ""
    return f"into {len(segments)} segments of at most {duration(max(segments))}{where}"


def place_in_words(way: Way) -> str:
    bundle = f" as {way.placement.bundle}" if way.placement.bundle else ""
    if way.across and way.parts:
        parts = zip(way.parts.record.parts, way.across, way.timing.each, strict=True)
        each = (f"{_share(x)} on {engine.name}, in {duration(t.time_ns)}" for x, engine, t in parts)
        return f"in {len(way.across)} parts of {way.placement.bundle}: {'; '.join(each)}"
    return f"on {way.engine.name}{bundle}, in {duration(way.timing.time_ns)}"


def _share(part: SplitPart) -> str:
    if not part.cameras:
        return f"up to {part.last_layer}" if part.last_layer else "the join"
    first, last = part.cameras[0], part.cameras[1] - 1
    return f"camera {first}" if first == last else f"cameras {first} to {last}"


def build_in_words(way: Way) -> str:
    origin = way.timing.origin
    return (
        f"build {origin.pick} of {way.placement.bundle}, which loses up to {origin.drop:.2f} "
        f"points (make it with `camshaft optimize --pick {origin.pick}`)"
    )


def order_in_words(choices: Choices, plan: EcuPlan) -> str:
    """The priorities that were not given."""
    rows = zip(plan.priorities, choices.file.task, choices.given_priorities, strict=True)
    free = sorted((priority, task.name) for priority, task, given in rows if given is None)
    return ", ".join(f"{name} {priority}" for priority, name in free)


def chosen(choices: Choices, plan: EcuPlan) -> Iterator[str]:
    if choices.ranked and (order := order_in_words(choices, plan)):
        yield f"Priorities: {order}."
    for position, (way, options) in enumerate(zip(plan.ways, choices.ways, strict=True)):
        name = label(choices, position, way)
        if way.across or not all(map(way.placed_as, options)):
            yield f"{name} runs {place_in_words(way)}."
        if way.timing.origin.pick:
            yield f"{name} uses {build_in_words(way)}."
        if way.segment_count > 1 and len(way.work.segments_ns) > 1:
            yield f"{name} is split {split_in_words(way)}."


def left_out(bounds: Bounds, plan: EcuPlan) -> Iterator[str]:
    system = bounds.system
    stages = [stage for task in system.tasks for stage in task.stages]
    if not any(stage.switch_ns for stage in stages):
        yield "switching costs"
    if not any(way.copies_ns != (0, 0) for way in plan.ways):
        in_parts = any(way.parts for way in plan.ways)
        yield "transfers other than between parts" if in_parts else "transfers"
    drawn = system.dram_gb_s and any(stage.dram_gb_s for stage in stages)
    if not drawn and all(engine.contention == 1 for engine in system.engines):
        yield "DRAM contention"
    if not any(stage.origin.margin for stage in stages):
        yield "margins"


def _notes_on(timing: Timing) -> list[str]:
    return [*timing.notes, *(x.note for x in (timing.before, timing.after) if x)]


def notes(choices: Choices, plan: EcuPlan) -> Iterator[str]:
    yield from dict.fromkeys(note for way in plan.ways for note in _notes_on(way.timing))
    ways = [(label(choices, position, way), way) for position, way in enumerate(plan.ways)]
    gaps: dict[str, Callable[[Way], object]] = {
        "No 'traffic' is given, so the DRAM's bandwidth does not slow": lambda way: (
            choices.file.dram and not way.work.dram_gb_s and way.placement.traffic is None
        ),
        "The engine has no 'copy_gb_s', so no copy is counted for": lambda way: (
            (way.placement.input or way.placement.output)
            and not (way.engine.copy_gb_s or way.placement.zero_copy)
        ),
        "The bundle has no times of layers, so there is no split of": lambda way: (
            way.placement.split and way.placement.bundle and not way.timing.layers
        ),
        "The engine has no 'host', so no other engine is loaded by the fallbacks of": lambda way: (
            way.timing.fallback_ns and not way.engine.host
        ),
        "The engine has no 'cpu' or 'host', so it runs the pre- and postprocessing itself for": (
            lambda way: (
                (way.timing.before or way.timing.after) and not (way.engine.cpu or way.engine.host)
            )
        ),
        "That build is not made, so only an estimate is known of the split of": lambda way: (
            way.segment_count > 1 and way.timing.origin.pick
        ),
        "The engine has no 'call', so a split costs no call in": lambda way: (
            way.segment_count > 1
            and way.engine.call is None
            and not (way.timing.call_ns or way.parts)
        ),
    }
    for gap, applies in gaps.items():
        if names := [name for name, way in ways if applies(way)]:
            yield f"{gap} {listed(names)}."
