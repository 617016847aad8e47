"""Where each buffer lies, and the model's tables and header in C."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from camshaft.aligned import ALIGNMENT
from camshaft.codegen.program import round_up
from camshaft.deployment.pipeline import Pipeline
from camshaft.errors import InputError
from camshaft.memory import lifetimes, plan_arena
from camshaft.results import Build, Manifest
from camshaft.runtime import Buffer, Code, Source, Stage, render

HERE = Path(__file__).parent
# The sizes of camshaft.h's records. A smaller pointer leaves some room unused.
TIMES_BYTES, SPAN_BYTES, WORD_BYTES = 24, 16, 8


@dataclass(frozen=True)
class Place:
    home: str  # as `camshaft_home` names it
    offset: int = 0


@dataclass(frozen=True)
class Layout:
    buffers: dict[Buffer, Place]
    states: dict[str, int]  # offsets by the stages' symbols, as is the next
    scratch: dict[str, int]
    session_bytes: int
    job_bytes: int
    most_operands: int  # of a stage


class _Block:
    def __init__(self, size_bytes: int) -> None:
        self.size_bytes = round_up(size_bytes, ALIGNMENT)

    def take(self, size_bytes: int) -> int:
        offset = self.size_bytes
        self.size_bytes += round_up(size_bytes, ALIGNMENT)
        return offset


def lay_out(model: Pipeline) -> Layout:
    """A job holds the ports and results. All that lives only within a run shares one arena."""
    stages, late = model.stages, model.stages[len(model.prepare) :]
    in_job = (*model.input_ports, *model.output_ports, *model.results, *model.filled)
    touched = (x for stage in stages for x in (*stage.inputs, *stage.outputs))
    buffers = list(dict.fromkeys((*model.inputs, *model.outputs, *in_job, *touched)))
    _require_written(model)
    operands = max(len(stage.inputs) + len(stage.outputs) for stage in stages)
    job = _Block(SPAN_BYTES * len(stages) + WORD_BYTES * (len(buffers) + operands) + len(buffers))
    session = _Block(TIMES_BYTES * len(stages) + WORD_BYTES * len(engines(model)))
    states = {stage.symbol: session.take(stage.state_bytes) for stage in stages}
    prepared = {y for stage in model.prepare for y in stage.outputs}
    within = model.deployment.within
    holders = dict.fromkeys(holder for holder, _ in within.values())
    places = {holder: Place("JOB", job.take(holder.size_bytes)) for holder in holders}
    for buffer in (x for x in buffers if x not in holders):
        if buffer in model.state:
            places[buffer] = Place("STATE", session.take(buffer.size_bytes))
        elif buffer in model.required or buffer.kind == "output":
            places[buffer] = Place("CALLER")
        elif buffer in within:
            holder, offset = within[buffer]
            places[buffer] = Place("JOB", places[holder].offset + offset)
        elif buffer in in_job or buffer in prepared:
            places[buffer] = Place("JOB", job.take(buffer.size_bytes))
    shared = job.take(max((stage.scratch_bytes for stage in model.prepare), default=0))
    scratch = {stage.symbol: shared for stage in model.prepare}

    def used(stage: Stage) -> list[Buffer | str]:
        return [stage.symbol, *(x for x in (*stage.inputs, *stage.outputs) if x not in places)]

    sizes = {stage.symbol: stage.scratch_bytes for stage in late}
    forked = {x.part - step for x in late if x.beside for step in (0, 1)}
    together = [x for x in model.deployment.stages if x.part in forked]  # so they share no memory
    steps = ([y for x in (together if z in together else [z]) for y in used(x)] for z in late)
    spans = lifetimes(steps, lambda x: sizes[x] if isinstance(x, str) else x.size_bytes)
    arena = plan_arena(list(spans.values()), ALIGNMENT)
    start = session.take(arena.size_bytes)
    for key, offset in zip(spans, arena.offsets, strict=True):
        if isinstance(key, str):
            scratch[key] = start + offset
        else:
            places[key] = Place("SESSION", start + offset)
    ordered = {buffer: places[buffer] for buffer in buffers}
    return Layout(ordered, states, scratch, session.size_bytes, job.size_bytes, operands)


def engines(model: Pipeline) -> list[str]:
    return list(dict.fromkeys(stage.engine for stage in model.stages))


def header_file(name: str) -> str:
    return f"include/{name}_model.h"


def tables(model: Pipeline, layout: Layout, build: Build, target: str) -> Code:
    """The model's header, and the C that lists its stages and buffers."""
    manifest = build if isinstance(build, Manifest) else None
    budgets = manifest.budgets if manifest else ()
    deadline_ms = next((x.limit for x in budgets if x.name == "max_latency"), 0)
    paths = dict.fromkeys(path for stage in model.stages for path in stage.code.files)
    values = {
        "model": model,
        "NAME": model.name.upper(),
        "layout": layout,
        "number": {buffer: number for number, buffer in enumerate(layout.buffers)},
        "alignment": {x: np.dtype(x.dtype).itemsize for x in layout.buffers if x.kind != "result"},
        "starts": {x: list(np.array(y, x.dtype).tobytes()) for x, y in model.state.items()},
        "engines": engines(model),
        "target": target,
        "verdict": manifest.verdict if manifest else "unproven",
        "deadline_ns": round(deadline_ms * 1e6),
        "headers": [path.removeprefix("include/") for path in paths if path.startswith("include/")],
    }
    source = f"src/{model.name}_model.c"
    files = {
        header_file(model.name): render(HERE / "model.h.jinja", **values),
        source: render(HERE / "model.c.jinja", **values),
    }
    return Code(files, (Source(source, vectorised=True),))


def _require_written(model: Pipeline) -> None:
    written = set(model.inputs)
    for stage in model.stages:
        if missing := [x for x in stage.inputs if x not in written]:
            raise InputError(
                f"No stage gives '{missing[0].name}' as {missing[0].type}, which {stage.name} "
                "reads. Build the bundle again."
            )
        written.update(stage.outputs)
