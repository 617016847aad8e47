"""The host's work around a deployed model, which a bundle times only if it has a camera."""

import math
from collections.abc import Iterable
from dataclasses import replace

from camshaft.bundle.frame import WATCHING
from camshaft.cost import Work, serial_ms
from camshaft.ecu import wcet
from camshaft.ecu.choices import Way, deadline_ns
from camshaft.ecu.executive.models import Model, Models
from camshaft.ecu.file import Margins
from camshaft.ecu.parts.network import backend_of
from camshaft.ecu.schedule import Planned, judged_again
from camshaft.ecu.system import NS_PER_MS
from camshaft.ecu.times import HostTime
from camshaft.errors import InputError
from camshaft.results import Latency, Port
from camshaft.results.figures import DECODE, PREPROCESS
from camshaft.results.schedule import Origin
from camshaft.runtime import Buffer
from camshaft.runtime.convert import is_same, moving
from camshaft.runtime.decode import Decoding


def with_conversions(planned: Planned, models: Models) -> Planned:
    """The same choices, with that work as stages of their own, and judged again."""
    plan = planned.outcome.plan
    for position, (owner, way) in enumerate(zip(planned.choices.owners, plan.ways, strict=True)):
        if not isinstance(model := models.of(way), Model):
            continue
        task, whole = planned.file.task[owner], _around(way, model, planned.file.margins)
        if whole.timing == way.timing:
            continue
        if way.timing.fed_back and deadline_ns(task) > task.period:
            raise InputError(
                f"Each frame of '{task.name}' needs the state of the last, so two cannot be in its "
                "stages at once. Give it a deadline within its period."
            )
        plan = plan.taking(position, whole)
    return planned if plan == planned.outcome.plan else judged_again(planned, plan)


def _around(way: Way, model: Model, margins: Margins) -> Way:
    manifest, signature, io = model.manifest, model.signature, model.pipeline.deployment.io
    core = backend_of(model.folder, manifest.target_definition).target.core
    before: list[Work] = []
    after: list[Work] = []
    # A CPU's inference includes its conversions, but a fork's do not run side by side.
    if not manifest.core or any(stage.beside for stage in way.stages):
        before = [] if manifest.camera else _moves(signature.inputs, io.inputs)
        before += (WATCHING for _ in (signature.inputs if before else ()))
        fed_back = (manifest.state or {}).values()
        after = _moves([x for x in signature.outputs if x.name in fed_back], io.outputs)
        after += () if manifest.postprocess else _moves(signature.outputs, io.outputs)
    if manifest.postprocess and not way.timing.after:
        after.append(Decoding(manifest.postprocess, io.outputs, signature.outputs, None).work(core))

    def stage(name: str, works: list[Work]) -> tuple[HostTime, ...]:
        if not works:
            return ()
        ms = sum(serial_ms(work, core) for work in works)
        latency = Latency(ms=ms, cycles=None, source="model-estimate", method=name)
        margin = wcet.of_latency(latency, way.placement, margins).margin
        time_ns = max(1, math.ceil(ms * (1 + margin) * NS_PER_MS))
        return (HostTime(name, time_ns, Origin(source=latency.source, margin=margin)),)

    first = way.timing.before or stage(PREPROCESS, before)
    last = way.timing.after or stage(DECODE if manifest.postprocess else "outputs", after)
    return replace(way, timing=replace(way.timing, before=first, after=last))


def _moves(tensors: Iterable[Buffer], ports: tuple[Port, ...]) -> list[Work]:
    pairs = ((x, port) for x in tensors for port in ports if port.source == x.name)
    return [moving(*pair) for pair in pairs if not is_same(*pair)]
