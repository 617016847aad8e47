"""The stage that decodes a model's output ports, and what it costs."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from math import inf, prod
from pathlib import Path
from typing import Any

import numpy as np

from camshaft.cost.timing import Work
from camshaft.data.postprocess.decoding import single_threshold
from camshaft.data.preprocess import Placement
from camshaft.errors import InputError
from camshaft.ir import Array
from camshaft.results import Port
from camshaft.results.decoder import Columns, Decoder, Head
from camshaft.runtime import SOURCES, Buffer, Code, Source, Stage, buffer_of, render
from camshaft.runtime.literals import ArrayOf, literal
from camshaft.runtime.places import blocks, coding, places

_HEADERS = ("views.h", "decoder.h", "candidates.h", "objects.h", "maps.h", "reports.h")
_VIEWS = ("values", "classes", "objectness", "boxes", "offsets")
BEST_CLASSES = 5
OBJECT_WORDS = 6  # of four bytes, in a camshaft_object and for a box that is kept
MOST_LANES = 16
# For the estimate: how many candidates NMS takes for each box that it keeps, and scalar cycles.
_CANDIDATES_A_BOX, _CYCLES_A_CANDIDATE, _CYCLES_AN_EXPONENTIAL = 4, 300, 40


@dataclass(frozen=True)
class Decoding:
    """A decoder on the ports of the source model's `outputs`. `frame` is where boxes go."""

    decoder: Decoder
    all_ports: Sequence[Port]
    outputs: Sequence[Buffer]
    frame: Placement | None = None

    @cached_property
    def ports(self) -> list[Port]:
        """Those that it reads."""
        views = (getattr(head, name) for head in self.decoder.heads for name in _VIEWS)
        read = {view.output for view in views if view}
        return [port for port in self.all_ports if port.source in read]

    @property
    def result(self) -> Buffer:
        decoder, head = self.decoder, self.decoder.heads[0]
        if self._task in ("detect", "classify"):
            name = "detections" if decoder.coding else "classes"
            words = (1 + OBJECT_WORDS * self._max_boxes,)
            return Buffer(name, "int32", words, "result", "struct camshaft_objects")
        if self._task == "segment":
            small = (decoder.class_count or inf) <= 256
            return Buffer("mask", "uint8" if small else "uint16", head.grid, "result")
        return Buffer(decoder.kind, "float32", (head.values.width, *head.grid), "result")

    @property
    def scratch_bytes(self) -> int:
        """For the candidates' keys, and the boxes that are kept."""
        kept_bytes = 4 * OBJECT_WORDS * (self._max_boxes + MOST_LANES)
        return 8 * self._max_candidates + kept_bytes if self.decoder.coding else 0

    def stage(self, symbol: str) -> Stage:
        path, result = f"stages/{symbol}.c", self.result
        values = {"task": self._task, "result": result, "item": np.dtype(result.dtype).itemsize}
        files: dict[str, str | Path] = {
            path: render("decode.c.jinja", symbol=symbol, decoder=self.constant, **values),
            "include/camshaft_objects.h": SOURCES / "camshaft_objects.h",
        }
        files |= {f"stages/{name}": SOURCES / name for name in _HEADERS}
        return Stage(
            name="decode",
            symbol=symbol,
            inputs=tuple(map(buffer_of, self.ports)),
            outputs=(result,),
            code=Code(files, (Source(path, vectorised=True),)),
            hooks=("report",),
            scratch_bytes=self.scratch_bytes,
            work=(self.work,),
        )

    @property
    def work(self) -> Work:
        """On a usual frame. With an objectness, only the candidates' own scores are read."""
        decoder = self.decoder
        scanned = [head.objectness or head.values for head in decoder.heads]
        values = sum(prod(view.shape) for view in scanned)
        item = max(np.dtype(port.dtype).itemsize for port in self.ports)
        cycles = 0
        if decoder.activation == "softmax" and self._task != "segment":
            cycles += values * _CYCLES_AN_EXPONENTIAL
        if decoder.coding:
            candidates = min(_CANDIDATES_A_BOX * self._max_boxes, self._max_candidates)
            bins = max(head.boxes.width if head.boxes else 0 for head in decoder.heads)
            cycles += candidates * (_CYCLES_A_CANDIDATE + bins * _CYCLES_AN_EXPONENTIAL)
        return Work(
            elements=values * item,
            traffic_bytes=values * item + self.result.size_bytes,
            scalar_cycles=cycles,
        )

    @property
    def constant(self) -> str:
        """The initializer of its `struct decoder`."""
        decoder, counts = self.decoder, self._counts
        if sum(counts) >= 2**31:
            raise InputError(f"[postprocess]: {sum(counts):,} scores are too many to decode in C.")
        heads = [self._head(x, sum(counts[:i])) for i, x in enumerate(decoder.heads)]
        activation = "AS_THEY_ARE" if decoder.activation == "none" else decoder.activation.upper()
        threshold = decoder.score_threshold if decoder.coding else single_threshold(decoder)
        fields = {
            "heads": ArrayOf("struct head", heads),
            "head_count": len(heads),
            "coding": (decoder.coding or "centre").upper(),
            "activation": activation,
            "background": decoder.background,
            "max_boxes": self._max_boxes,
            "max_candidates": self._max_candidates,
            "threshold": float(threshold),
            "iou": float(decoder.nms_iou),
        }
        return literal(fields | self._to_frame)

    @property
    def _task(self) -> str:
        tasks = {"classification": "classify", "segmentation": "segment"}
        return "detect" if self.decoder.coding else tasks.get(self.decoder.kind, "measure")

    @property
    def _counts(self) -> list[int]:
        return [prod(head.values.shape) for head in self.decoder.heads]

    @property
    def _max_boxes(self) -> int:
        return min(self.decoder.max_boxes or BEST_CLASSES, sum(self._counts))

    @property
    def _max_candidates(self) -> int:
        return min(self.decoder.max_candidates, sum(self._counts))

    @property
    def _to_frame(self) -> dict[str, tuple[float, float]]:
        place = self.frame
        if not place or self.decoder.kind == "centerpoint":
            return {"gain": (1, 1), "low": (-inf, -inf), "high": (inf, inf)}
        height, width = place.image_size
        gain = width / place.width, height / place.height
        return {"shift": (place.left, place.top), "gain": gain, "high": (width, height)}

    def _head(self, head: Head, first: int) -> dict[str, Any]:
        views = {name: self._view(view) for name in _VIEWS if (view := getattr(head, name))}
        return views | {
            "rows": head.grid[0],
            "columns": head.grid[1],
            "first_class": head.first_class,
            "first": first,
            "unit": head.unit,
            "origin": head.origin,
            "anchors": ArrayOf("double", [side for anchor in head.anchors for side in anchor]),
        }

    def _view(self, view: Columns) -> dict[str, Any]:
        whole = self._places[view.output]
        steps = [step * whole.itemsize for step in view.steps]
        table = np.ndarray(view.shape, whole.dtype, whole.data, view.offset * whole.itemsize, steps)
        rows = blocks(table.reshape(view.rows, view.width))
        found, dtype = [], next(x.dtype for x in self.outputs if x.name == view.output)
        for block in (block for row in rows for block in row):
            own = coding(self.ports[block.port], dtype)
            real = {"scale": own.scale * view.scale, "zero": own.zero + view.zero_point}
            found.append(asdict(block) | asdict(own) | real)
        sizes = {"count": len(found), "across": len(rows[0]), "columns": view.width}
        return {"blocks": ArrayOf("struct block", found)} | sizes

    @cached_property
    def _places(self) -> dict[str, Array]:
        names = {port.source for port in self.ports}
        return {
            x.name: places(self.ports, x.name, x.shape) for x in self.outputs if x.name in names
        }
