"""What each planned stage of a task runs, and which buffers its models share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, starmap

from camshaft.deployment.project import c_name
from camshaft.ecu.choices import Way
from camshaft.ecu.executive.models import Model, Models
from camshaft.ecu.system import Stage
from camshaft.runtime import Buffer


@dataclass(frozen=True)
class Work:
    """A stage as the executive runs it."""

    stage: Stage
    stand_in: str | None = None  # why
    use: int = -1  # which of its task's models
    steps: tuple[range, ...] = ()  # the stages of that model that each segment runs


@dataclass(frozen=True)
class Link:
    """An input that is an earlier model's output."""

    input: Buffer
    from_use: int
    output: Buffer


@dataclass(frozen=True)
class Use:
    label: str
    model: Model
    links: tuple[Link, ...]


@dataclass(frozen=True)
class Route:
    works: tuple[Work, ...]
    uses: tuple[Use, ...] = ()


def route(task: str, ways: Sequence[Way], models: Models, labels: set[str]) -> Route:
    """`labels` has those that are taken, and gets this task's."""
    works: list[Work] = []
    uses: list[Use] = []
    for way in ways:
        if isinstance(model := models.of(way), str):
            own = (x.origin.source != "typed" for x in way.stages)
            reasons = (model if bundled else "it has no bundle" for bundled in own)
            works += map(Work, way.stages, reasons)
            continue
        label = c_name(task if len(ways) == 1 else f"{task} {way.name}")
        while label in labels:
            label += f"_{len(labels)}"
        labels.add(label)
        works += _works(way, model, len(uses))
        uses.append(Use(label, model, tuple(_links(model, uses))))
    return Route(tuple(works), tuple(uses))


def _works(way: Way, model: Model, use: int) -> list[Work]:
    parts, stages = model.pipeline.deployment.stages, way.stages
    first = len(model.pipeline.prepare) + len(model.pipeline.before)
    before, after = range(first), range(first + len(parts), len(model.pipeline.stages))

    def steps_of(part: int) -> range:
        own = [n for n, x in enumerate(parts, first) if x.part == part]
        return range(own[0], own[-1] + 1)

    def work(position: int, stage: Stage) -> Work:
        if stage.origin.bundle:
            return Work(stage, None, use, tuple(map(steps_of, stage.origin.parts or (0,))))
        if position < len(way.before):
            return Work(stage, None, use, (before,))
        if position >= len(stages) - len(way.after):
            return Work(stage, None, use, (after,))
        if stage.origin.source == "typed":
            return Work(stage, "it has no bundle")
        return Work(stage, "the model's own stage runs its fallbacks")

    works = [work(*x) for x in enumerate(stages)]
    if way.inline:
        (running,) = (n for n, stage in enumerate(stages) if stage.origin.bundle)
        edges = [0, *(x.start for x in works[running].steps[1:]), after.stop]
        works[running] = replace(works[running], steps=tuple(starmap(range, pairwise(edges))))
    return works


def _links(model: Model, earlier: Sequence[Use]) -> Iterator[Link]:
    """By name and type; or else by type alone, to the last model, where that leaves no doubt."""
    named: dict[tuple[str, str], tuple[int, Buffer]] = {}
    for n, use in enumerate(earlier):
        outputs = zip(use.model.signature.outputs, use.model.pipeline.outputs, strict=True)
        named |= {(source.name, y.type): (n, y) for source, y in outputs}
    last, required = earlier[-1].model.pipeline.outputs if earlier else (), model.pipeline.required
    for source, x in zip(model.signature.inputs, model.pipeline.inputs, strict=True):
        alike = [y for y in last if y.type == x.type]
        if x in required and (source.name, x.type) in named:
            yield Link(x, *named[source.name, x.type])
        elif x in required and len(alike) == 1 == sum(y.type == x.type for y in required):
            yield Link(x, len(earlier) - 1, alike[0])
