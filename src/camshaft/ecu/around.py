"""The host's work around a bundle's inference: the other stages of the model as it is deployed."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from camshaft.backends.ports import deployed_io
from camshaft.bundle.store import require_intact
from camshaft.config import validate
from camshaft.cost import serial_ms
from camshaft.deployment.pipeline import Signature, pipeline
from camshaft.ecu import wcet
from camshaft.ecu.file import Margins, Placement
from camshaft.ecu.system import NS_PER_MS
from camshaft.ecu.times import HostTime
from camshaft.results import Io, Latency, Manifest
from camshaft.results.figures import DECODE, PREPROCESS
from camshaft.results.measurement import Measurement
from camshaft.results.schedule import Origin
from camshaft.runtime import Deployment, Request, Stage
from camshaft.targets import Target
from camshaft.units import format_ms

POSTPROCESS = "postprocess"  # of a model with no decoder


class Around:
    """A model with a decoder converts its outputs only if it is `followed` by another model.

    No executive runs a microcontroller's bundle. Its firmware gives it a frame or else its ports,
    and reads its ports.
    """

    def __init__(
        self,
        folder: Path,
        manifest: Manifest,
        runs: Sequence[Measurement],
        placement: Placement,
        margins: Margins,
        *,
        followed: bool,
    ) -> None:
        require_intact(folder, manifest, [manifest.files["qdq"]])
        self._folder, self._manifest, self._followed = folder, manifest, followed
        self._placement, self._margins = placement, margins
        self._signature = Signature.of_file(folder / manifest.files["qdq"])
        definition = {**manifest.target_definition, "folder": folder.resolve()}
        self._target = validate(Target, definition, str(folder))
        self._measured = wcet.of_stages(manifest, runs, placement, margins)
        self._whole = self._stages(deployed_io(manifest))

    def times(self, io: Io | None = None) -> tuple[HostTime | None, HostTime | None]:
        """Before the inference, and after it. `io` has the ports of the model's parts."""
        before, after = self._stages(io) if io else self._whole
        last = DECODE if self._manifest.postprocess else POSTPROCESS
        return self._time(PREPROCESS, before), self._time(last, after)

    def estimate_ms(self, stage: Stage) -> float:
        return float(sum(serial_ms(work, self._target.core) for work in stage.work))

    def _stages(self, io: Io) -> tuple[list[Stage], list[Stage]]:
        request, outline = Request(self._folder, "planned"), Deployment.of_ports(io)
        model = pipeline(request, outline, self._signature, self._manifest)
        bare = self._target.bare_metal
        prepare = () if bare and not self._manifest.camera else model.prepare
        unread = model.outputs if bare or (model.results and not self._followed) else ()
        return [*prepare, *model.before], [x for x in model.after if x.outputs[0] not in unread]

    def _estimates_ms(self, stages: Sequence[Stage]) -> dict[str, float]:
        found: dict[str, float] = defaultdict(float)
        for stage in stages:
            found[stage.name] += max(self.estimate_ms(stage), 1 / NS_PER_MS)
        return found

    def _time(self, name: str, stages: Sequence[Stage]) -> HostTime | None:
        """A measured stage takes as much longer on other ports as its estimate does."""
        if not stages:
            return None
        whole_ms = self._estimates_ms([x for side in self._whole for x in side])
        unit = Latency(ms=0, cycles=None, source="model-estimate", method=name)
        estimated = wcet.of_latency(unit, self._placement, self._margins)
        times_ms: dict[wcet.Figure, float] = defaultdict(float)  # by their sources and margins
        for own, ms in self._estimates_ms(stages).items():
            if figure := self._measured.get(own):
                ms = figure.ms * max(1, ms / (whole_ms[own] or ms))
            times_ms[replace(figure, ms=0) if figure else estimated] += ms
        bare_ms = sum(times_ms.values())
        margin = sum(ms / bare_ms * x.margin for x, ms in times_ms.items())
        time_ns = math.ceil(bare_ms * (1 + margin) * NS_PER_MS)
        shares = (
            f"{format_ms(ms)} ({x.what}), plus {x.margin:.0%} ({x.whose})"
            for x, ms in times_ms.items()
        )
        return HostTime(
            name,
            time_ns,
            sum(work.traffic_bytes for stage in stages for work in stage.work),
            Origin(source=max(times_ms, key=times_ms.__getitem__).source, margin=margin),
            f"{self._placement.bundle}, {name}: {', and '.join(shares)}.",
        )
