"""The stage that flags a frame as out of range."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from camshaft.cost.timing import Work
from camshaft.data.camera.settings import Camera
from camshaft.data.saturation import MARGIN, PADDING_MARGIN, WATCHED, Watched, limits
from camshaft.ir import Array
from camshaft.results import Port
from camshaft.results.figures import RANGE_CHECK
from camshaft.results.saturation import Saturation
from camshaft.runtime import SOURCES, Buffer, Code, Source, Stage, buffer_of, render
from camshaft.runtime.literals import ArrayOf, literal
from camshaft.runtime.places import Coding, coding, places

WATCHING = Work(elements=8 * WATCHED)  # the check of one input


@dataclass(frozen=True)
class Watch:
    """A record, with the `elements` of a port's buffer that hold its input's values."""

    record: Saturation
    buffer: Buffer
    elements: Array
    stored: Coding

    @classmethod
    def of_port(cls, record: Saturation, port: Port, source: Buffer) -> Self:
        elements = places([port], source.name, source.shape)
        if port.slice:
            elements = elements.take(range(*port.slice[1:]), port.slice[0])
        return cls(record, buffer_of(port), elements, coding(port, source.dtype))

    @classmethod
    def of_frames(cls, record: Saturation, port: Port, camera: Camera) -> Self:
        """Where the NPU takes the frames as they are, their first component stands for them."""
        buffer = buffer_of(port)
        frames = np.arange(buffer.size_bytes).reshape(-1, camera.frame_bytes)
        elements = np.stack([camera.values(x, camera.components[0]) for x in frames])
        black, white = (float(camera.from_rgb[0] @ (x, x, x, 1)) for x in (0, 255))
        update = {"axis": -1, "low": (black,), "high": (white,), "padding": None}
        stored = Coding("AS_UINT8", "NO_CAST", 1.0, 0)
        return cls(record.model_copy(update=update), buffer, elements[..., None], stored)

    @property
    def fields(self) -> dict[str, Any]:
        """Those of its `struct watch`."""
        record, shape = self.record, self.elements.shape
        channels = [self._channel(*each) for each in enumerate(Watched(shape, record.axis).pairs)]
        return dict(limits(record, shape)) | {
            "channels": ArrayOf("struct channel", channels),
            "channel_count": len(channels),
            "type": self.stored.type,
            "is_image": record.axis is not None,
        }

    def _channel(self, number: int, pairs: Array) -> dict[str, Any]:
        record, stored = self.record, self.stored
        low, span = record.low[number], record.high[number] - record.low[number]
        gain, shift = stored.scale / span, (-stored.zero * stored.scale - low) / span
        lowest, highest = MARGIN, 1 - MARGIN
        if np.dtype(self.buffer.dtype).kind in "iu":  # whose range may be less than calibration's
            ends = np.iinfo(self.buffer.dtype)
            lowest = max(lowest, (ends.min + 0.5) * gain + shift)
            highest = min(highest, (ends.max - 0.5) * gain + shift)
        return {
            "pairs": ArrayOf("int32_t", self.elements.flat[pairs].ravel().tolist()),
            "count": len(pairs),
            "gain": gain,
            "shift": shift,
            "low": lowest,
            "high": highest,
            "padding": (record.padding[number] - low) / span if record.padding else 0,
            "padding_margin": PADDING_MARGIN if record.padding else -1,
        }


def saturation_stage(watches: Sequence[Watch], symbol: str) -> Stage:
    path, constant = f"stages/{symbol}.c", literal([watch.fields for watch in watches])
    text = render("saturation.c.jinja", symbol=symbol, watches=constant, count=len(watches))
    files: dict[str, str | Path] = {path: text}
    files |= {f"stages/{name}": SOURCES / name for name in ("saturation.h", "views.h")}
    code = Code(files, (Source(path, vectorised=True),))
    watched = tuple(watch.buffer for watch in watches)
    return Stage(RANGE_CHECK, symbol, watched, (), code, work=(WATCHING,) * len(watches))
