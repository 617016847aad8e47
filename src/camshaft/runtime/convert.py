"""Stages that convert between a source model's tensor and its ports, as `backends/ports.py` does.

Each is a nest of loops with constant bounds, which the compiler vectorises.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from camshaft.cost.timing import Work
from camshaft.ir import Rounding
from camshaft.results import Port
from camshaft.runtime.stages import Buffer, Code, Content, Source, Stage, buffer_of
from camshaft.runtime.text import SOURCES, render

BLOCK = 256  # values of the innermost loop, so that a transpose's rows stay in the cache
QUANTIZED = ("int8", "uint8", "int16", "uint16")
C_TYPES = {"bool": "uint8_t", "float16": "uint16_t", "float32": "float", "float64": "double"} | {
    f"{sign}int{bits}": f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


@dataclass(frozen=True)
class _Axis:
    """With `lanes`, the port's index is i // lanes * port + i % lanes."""

    size: int
    source: int
    port: int
    lanes: int = 0

    def index(self, variable: str, in_port: bool) -> str:
        if in_port and self.lanes:
            return f"{variable} / {self.lanes} * {self.port} + {variable} % {self.lanes}"
        stride = self.port if in_port else self.source
        return variable if stride == 1 else f"{variable} * {stride}"

    def step(self, in_port: bool) -> int:
        return self.source if not in_port else 1 if self.lanes else self.port


@dataclass(frozen=True)
class _Move:
    x: Buffer
    y: Buffer
    loops: list[str]
    y_index: str
    value: str
    padded: bool
    work: Work


def is_same(tensor: Buffer, port: Port) -> bool:
    """Whether the port holds the very bytes of the source's tensor."""
    axes, _ = _axes(tensor, port)
    in_order = all(axis.source == axis.port and not axis.lanes for axis in axes)
    whole = buffer_of(port).size_bytes == tensor.size_bytes and not port.slice
    return in_order and whole and _keeps_values(tensor, port)


def to_ports(
    name: str, symbol: str, tensor: Buffer, ports: Sequence[Port], rounding: Rounding
) -> Stage:
    return _stage(name, symbol, [_move(tensor, port, rounding) for port in ports])


def from_ports(name: str, symbol: str, tensor: Buffer, ports: Sequence[Port]) -> Stage:
    return _stage(name, symbol, [_move(tensor, port, None) for port in ports])


def moving(tensor: Buffer, port: Port) -> Work:
    """What a conversion to or from a port costs."""
    source_bytes = prod(port.shape) * np.dtype(tensor.dtype).itemsize
    return Work(elements=source_bytes, traffic_bytes=source_bytes + buffer_of(port).size_bytes)


def filling(name: str, symbol: str, tensor: Buffer, value: float) -> Stage:
    """The stage that sets all of a tensor to one value."""
    item = np.array(value, tensor.dtype)
    values = {"bits": 8 * item.itemsize, "pattern": int(item.view(f"u{item.itemsize}"))}
    path = f"stages/{symbol}.c"
    text = render("fill.c.jinja", symbol=symbol, tensor=tensor, value=value, **values)
    work = Work(elements=tensor.size_bytes, traffic_bytes=tensor.size_bytes)
    return Stage(name, symbol, (), (tensor,), Code({path: text}, (Source(path),)), work=(work,))


def _stage(name: str, symbol: str, moves: Sequence[_Move]) -> Stage:
    inputs, outputs = (
        tuple(dict.fromkeys(x)) for x in zip(*((m.x, m.y) for m in moves), strict=True)
    )
    halves = any(buffer.dtype == "float16" for buffer in (*inputs, *outputs))
    values = {"inputs": inputs, "outputs": outputs, "types": C_TYPES, "halves": halves}
    path, text = (
        f"stages/{symbol}.c",
        render("convert.c.jinja", symbol=symbol, moves=moves, **values),
    )
    files: dict[str, Content] = {path: text, "stages/convert.h": SOURCES / "convert.h"}
    source = Source(path, ("-O3", "-fno-trapping-math"), vectorised=True)  # GCC needs both
    work = tuple(move.work for move in moves)
    return Stage(name, symbol, inputs, outputs, Code(files, (source,)), work=work)


def _move(tensor: Buffer, port: Port, rounding: Rounding | None) -> _Move:
    """To the port by this rounding, or from the port if there is none."""
    stores = rounding is not None
    axes, start = _axes(tensor, port)
    axes.sort(key=lambda axis: -axis.step(stores))
    named = {f"i{number}": axis for number, axis in enumerate(axes)}
    loops = [f"size_t {i} = 0; {i} < {axis.size}; {i}++" for i, axis in named.items()]
    if axes and axes[-1].size > BLOCK and axes[-1].step(not stores) > 1:
        i, size = f"i{len(axes) - 1}", axes[-1].size
        end = f"(block + {BLOCK} < {size} ? block + {BLOCK} : {size})"
        blocks = f"size_t block = 0; block < {size}; block += {BLOCK}"
        loops = [blocks, *loops[:-1], f"size_t {i} = block; {i} < {end}; {i}++"]
    in_port = " + ".join(axis.index(i, True) for i, axis in named.items()) or "0"
    terms = [axis.index(i, False) for i, axis in named.items()]
    in_source = " + ".join([*terms, str(start)] if start or not terms else terms)
    if rounding is None:
        value = _loaded(f"x[{in_port}]", tensor, port)
        return _Move(buffer_of(port), tensor, loops, in_source, value, False, moving(tensor, port))
    value = _stored(f"x[{in_source}]", tensor, port, rounding)
    padded = port.layout is not None and port.layout.elements > prod(port.shape)
    return _Move(tensor, buffer_of(port), loops, in_port, value, padded, moving(tensor, port))


def _axes(tensor: Buffer, port: Port) -> tuple[list[_Axis], int]:
    """The fewest axes that walk the port, and where in the source's tensor they start."""
    order = port.transpose or range(len(port.shape))
    whole = [port.shape[position] for position in np.argsort(order)]
    sliced, start, _ = port.slice or (0, 0, 0)
    if port.slice:
        merged = max(len(tensor.shape) - len(whole), 0)  # cameras become the batch
        sliced = max(sliced - merged, 0)
        whole[sliced] = tensor.shape[sliced + merged]
    axes: list[_Axis] = []
    for position, size in enumerate(port.shape):
        axis = _Axis(size, prod(whole[order[position] + 1 :]), prod(port.shape[position + 1 :]))
        if layout := port.layout:
            axis = replace(axis, port=layout.strides[position])
            if position == 1 and layout.lanes > 1:
                blocked = size > layout.lanes
                axis = replace(axis, lanes=layout.lanes) if blocked else replace(axis, port=1)
        if (
            axes
            and not axis.lanes
            and axes[-1] == _Axis(axes[-1].size, size * axis.source, size * axis.port)
        ):
            axes[-1] = replace(axis, size=axes[-1].size * size)
        elif size != 1:
            axes.append(axis)
    return axes, start * prod(whole[sliced + 1 :])


def _keeps_values(tensor: Buffer, port: Port) -> bool:
    return (port.dtype, port.scale, port.zero_point) == (tensor.dtype, 1, 0)


def _stored(x: str, tensor: Buffer, port: Port, rounding: Rounding) -> str:
    if port.dtype not in QUANTIZED or _keeps_values(tensor, port):
        return _cast(x, tensor.dtype, port.dtype)
    scale, zero = _scale_and_zero(port)
    limits = np.iinfo(port.dtype)
    real = _cast(x, tensor.dtype, "float32")
    steps = f"limited({real} / {scale}, {limits.min - zero}, {limits.max - zero})"
    rounded = "round_away" if rounding is Rounding.TFLITE else "round_to_even"
    return f"({C_TYPES[port.dtype]})({rounded}({steps}) + {zero})"


def _loaded(x: str, tensor: Buffer, port: Port) -> str:
    if port.dtype not in QUANTIZED or _keeps_values(tensor, port):
        return _cast(x, port.dtype, tensor.dtype)
    scale, zero = _scale_and_zero(port)
    return _cast(f"((float)({x} - {zero}) * {scale})", "float32", tensor.dtype)


def _scale_and_zero(port: Port) -> tuple[str, int]:
    assert isinstance(port.scale, float | int) and isinstance(port.zero_point, int), port
    return f"{float(np.float32(port.scale)).hex()}f", port.zero_point


def _cast(value: str, before: str, after: str) -> str:
    if before == after:
        return value
    value = f"float_of_half({value})" if before == "float16" else value
    if after == "float16":
        return f"half_of_float((float){value})"
    return f"{value} != 0" if after == "bool" else f"({C_TYPES[after]}){value}"
