"""The stage that makes an input's ports from camera frames, and what it costs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from camshaft.config import validate
from camshaft.cost.timing import Work
from camshaft.data import Preprocess
from camshaft.data.camera.feed import Framed
from camshaft.data.camera.sampling import Sampling
from camshaft.ir import Array, Rounding, plain, quantized
from camshaft.results import Manifest, Port
from camshaft.runtime import SOURCES, Buffer, Code, Source, Stage, buffer_of, render
from camshaft.runtime.convert import QUANTIZED, to_ports
from camshaft.runtime.literals import ArrayOf, literal
from camshaft.runtime.places import places

MOST_LANES = 16


@dataclass(frozen=True)
class CameraPass:
    """The pass from one input's frames to its ports."""

    framed: Framed
    wanted: Sequence[Port]
    rounding: Rounding

    @cached_property
    def ports(self) -> Sequence[Port]:
        """Those that it writes. If one has no rows of pixels, it writes the source's tensor."""
        if all(map(self._layout, self.wanted)):
            return self.wanted
        fed = self.framed.fed
        return [Port(name=f"{fed.name} resized", dtype=fed.dtype, shape=fed.shape, source=fed.name)]

    def stages(self, symbol: str, lanes: int = MOST_LANES) -> list[Stage]:
        """Its own, whose scratch serves up to `lanes` lanes, and any conversion after it."""
        own = self._stage(symbol, lanes)
        if self.ports is self.wanted:
            return [own]
        arguments = own.outputs[0], self.wanted, self.rounding
        converting = to_ports("preprocess", f"{symbol}_ports", *arguments)
        return [own, replace(converting, work=())]  # the pass's own `work` has it

    @property
    def frames(self) -> Buffer:
        fed, camera = self.framed.fed, self.framed.camera
        described = str(camera) if fed.frames == 1 else f"{fed.frames} frames of {camera}"
        return Buffer(fed.name, "uint8", (fed.frames * camera.frame_bytes,), "input", described)

    def _stage(self, symbol: str, lanes: int) -> Stage:
        path, values = f"stages/{symbol}.c", {"described": self.frames.described, "symbol": symbol}
        files: dict[str, str | Path] = {
            path: render("camera.c.jinja", constant=literal(self.constant), **values),
            "stages/camera.h": SOURCES / "camera.h",
        }
        return Stage(
            name="preprocess",
            symbol=symbol,
            inputs=(self.frames,),
            outputs=tuple(map(buffer_of, self.ports)),
            code=Code(files, (Source(path, vectorised=True),)),
            scratch_bytes=self.scratch_bytes(lanes),
            work=(self.work,),
        )

    def scratch_bytes(self, lanes: int) -> int:
        """For a strip of the frames' channels; then for the planes' pairs, or a port's words."""
        fields = self.constant
        channels = fields["frames"] * fields["channels"] * -(-fields["width"] // 4)
        pairs = fields["plane_count"] * 2 * lanes * -(-fields["row_bytes"] // (4 * lanes))
        pixel_bytes = max(port["pixel_bytes"] for port in fields["ports"].items)
        words = pixel_bytes * -(-fields["input_width"] // 4) + lanes
        return int(4 * lanes * (channels + max(pairs, words)))

    @property
    def work(self) -> Work:
        """Its products are of 16-bit values, and so count twice."""
        plan, fields = self.framed.sampling, self.constant
        downs = {plan.camera.components[i].plane: plan.down[i] for i in plan.needed}.values()
        values = fields["height"] * fields["width"] * fields["channels"]
        macs = sum(x.nnz for x in downs) * fields["row_bytes"] + values * len(plan.needed)
        macs += sum(plan.across[i].nnz for i in plan.needed) * fields["height"]
        read_bytes = sum(len(np.unique(x.indices)) for x in downs) * fields["row_bytes"]
        written = {*self.ports, *self.wanted}
        written_bytes = sum(buffer_of(port).size_bytes for port in written)
        item_bytes = sum(np.dtype(port.dtype).itemsize for port in written)
        return Work(
            array_macs=fields["frames"] * macs * 2,
            elements=fields["frames"] * values * item_bytes,
            traffic_bytes=fields["frames"] * read_bytes + written_bytes,
        )

    @cached_property
    def constant(self) -> dict[str, Any]:
        """The fields of its `camera_pass`."""
        framed = self.framed
        camera, plan = framed.camera, framed.sampling
        span, (rows, columns) = _bytes_read(plan), plan.place.visible
        planes = {camera.components[i].plane: _plane(plan, i, span) for i in plan.needed}
        components = [
            _component(plan, i, span) if i in plan.needed else {"taps": 0} for i in range(3)
        ]
        return {
            "frames": framed.fed.frames,
            "frame_bytes": camera.frame_bytes,
            "stride": camera.row_stride,
            "row_bytes": span.stop - span.start,
            "top": rows.start,
            "left": columns.start,
            "height": rows.stop - rows.start,
            "width": columns.stop - columns.start,
            "input_height": framed.fed.size[0],
            "input_width": framed.fed.size[1],
            "padding": plan.padding,
            "down_bits": plan.down_bits,
            "channels": framed.channels,
            "plane_count": len(planes),
            "planes": list(planes.values()),
            "components": components,
            "colour": np.broadcast_to(plan.colour, (framed.channels, 4)).tolist(),
            "port_count": len(self.ports),
            "ports": ArrayOf(
                "camera_port", [self._layout(x) | self._coding(x) for x in self.ports]
            ),
        }

    def _layout(self, port: Port) -> dict[str, Any]:
        """Empty unless the port is images of rows of pixels, which hold channels in their order."""
        fed = self.framed.fed
        found = self.framed.planes(places([port], fed.name, fed.shape))
        first, stop = 0, len(found)
        if port.slice:  # some of the cameras
            first, stop = (end * len(found) // fed.shape[port.slice[0]] for end in port.slice[1:])
        found = found[first:stop]
        firsts, item = found[:, 0, 0], np.dtype(port.dtype).itemsize
        row, step = (int(x - firsts[0]) for x in (found[0, 1, 0], found[0, 0, 1]))
        channels, (y, x) = min(step, len(firsts)), np.indices(fed.size, sparse=True)
        plane = np.arange(len(firsts))[:, None, None]
        regular = firsts[plane - plane % channels] + plane % channels + y * row + x * step
        if len(firsts) % channels or step * fed.size[1] > row or (found != regular).any():
            return {}
        return {
            "item_bytes": item,
            "channels": channels,
            "pixel_bytes": step * item,
            "first": first,
            "stop": stop,
            "row_step": row * item,
            "images": _array("int32_t", firsts[::channels] * item),
        }

    def _coding(self, port: Port) -> dict[str, Any]:
        """The port holds what the source's own tensor would be rounded to."""
        element = plain(port.dtype)
        if port.dtype in QUANTIZED:
            element = quantized(port.dtype, port.scale, port.zero_point)
        stored = np.ascontiguousarray(element.store(self.framed.levels, self.rounding))
        tables = stored.view(np.uint8).reshape(-1, 256, stored.itemsize).transpose(0, 2, 1)
        offsets = np.unique(tables - np.arange(256, dtype=np.uint8))
        if stored.itemsize == len(offsets) == 1:
            return {"offset": offsets[0]}
        return {"tables": _array("uint8_t", tables)}


def camera_pass(
    manifest: Manifest, source: str, ports: Sequence[Port], rounding: Rounding
) -> CameraPass | None:
    """A bundle's pass to the ports of an input, if a camera feeds that."""
    if not (manifest.camera and ports):
        return None
    preprocess = validate(Preprocess, manifest.preprocess, "The bundle's [preprocess]")
    fed = (x for x in manifest.camera.inputs if x.name == source)
    return next(
        (CameraPass(Framed(manifest.camera, x, preprocess), ports, rounding) for x in fed), None
    )


def _bytes_read(plan: Sampling) -> slice:
    """Of each row. It starts on a multiple of four, so that the formats' patterns stay."""
    each = zip(plan.camera.components, plan.across, strict=True)
    read = np.concatenate([x.first + x.step * weights.indices for x, weights in each])
    return slice(int(read.min()) // 4 * 4, int(read.max()) + 1)


def _plane(plan: Sampling, index: int, span: slice) -> dict[str, Any]:
    camera = plan.camera
    starts, weights = _banded(plan.down[index].toarray())
    rows = camera.rows(camera.components[index]).start + starts
    return {
        "taps": weights.shape[1],
        "new_taps": min(np.diff(starts).max(initial=0), weights.shape[1]),
        "starts": _array("int32_t", rows * camera.row_stride + span.start),
        "weights": _array("int16_t", weights),
    }


def _component(plan: Sampling, index: int, span: slice) -> dict[str, Any]:
    """Its weights along a row, in pairs. The last column is repeated up to a multiple of four."""
    each, weights = plan.camera.components[index], plan.across[index].tocoo()
    byte = each.first + each.step * weights.col - span.start
    pair = byte // 4 * 2 + byte % 2
    halves = np.zeros((weights.shape[0], 2 * -(-(span.stop - span.start) // 4), 2), "<i2")
    halves[weights.row, pair, byte % 4 // 2] = weights.data
    first, step = (int(pair[0] % 2), 2) if len(np.unique(pair % 2)) == 1 else (0, 1)
    pairs = np.pad(halves.view("<i4")[:, first::step, 0], ((0, -len(halves) % 4), (0, 0)), "edge")
    starts, banded = _banded(pairs)
    return {
        "plane": each.plane,
        "taps": banded.shape[1],
        "step": step,
        "starts": _array("int32_t", first + step * starts),
        "weights": _array("int32_t", banded),
    }


def _banded(weights: Array) -> tuple[Array, Array]:
    """For each row, where its weights start, and as many of them as the widest row has."""
    used = weights != 0
    starts, ends = used.argmax(axis=1), used.shape[1] - used[:, ::-1].argmax(axis=1)
    taps = int((ends - starts).max())
    starts = np.minimum(starts, used.shape[1] - taps)
    return starts, np.take_along_axis(weights, starts[:, None] + np.arange(taps), axis=1)


def _array(kind: str, values: Array) -> ArrayOf:
    return ArrayOf(kind, values.ravel().tolist())
