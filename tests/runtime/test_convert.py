"""The C conversions equal those of `backends/ports.py`, bit for bit."""

from math import prod

import numpy as np
import pytest

from camshaft.backends import ports
from camshaft.codegen import Toolchain, host_isas
from camshaft.ir import Graph, Rounding, build, plain
from camshaft.results import Layout, Port
from camshaft.runtime import Buffer
from camshaft.runtime.convert import from_ports, is_same, to_ports
from camshaft.runtime.hosted import Hosted

SHAPE = (2, 5, 17, 19)
NHWC = {"shape": (2, 17, 19, 5), "transpose": (0, 2, 3, 1)}
BLOCKED = Layout(format="chw4", lanes=4, strides=(2720, 1360, 80, 4), elements=5440)
ONE_BLOCK = Layout(format="chw16", lanes=16, strides=(5168, 5168, 304, 16), elements=10336)


def port(name, dtype, shape=SHAPE, **values):
    return Port(name=name, dtype=dtype, shape=shape, source="x", **values)


def graph_of(dtype, rounding=Rounding.FLOAT):
    x = build.placeholder("x", SHAPE, plain(dtype))
    return Graph((x,), {"x": x}, rounding)


def converted(stage, *arrays):
    hosted = Hosted(stage, Toolchain(host_isas()[0]))
    for output in hosted.outputs:
        output.view(np.uint8)[...] = 1  # so that padding must be written
    return [output.tobytes() for output in hosted(*arrays)]


@pytest.mark.parametrize("rounding", Rounding)
def test_floats_are_stored_in_every_kind_of_port(rounding):
    rng = np.random.default_rng(0)
    x = rng.integers(-700, 700, SHAPE).astype(np.float32) / 8  # many ties
    x.flat[:6] = np.nan, np.inf, -np.inf, 1e30, np.nextafter(np.float32(0.125), 0), 1e-7
    kinds = [
        port("a", "int8", scale=0.25, zero_point=-3, **NHWC),
        port("b", "uint16", scale=0.00123, zero_point=30000),
        port("c", "float16", layout=ONE_BLOCK),
        port("d", "uint8", scale=0.75, zero_point=128, layout=BLOCKED),
        port("e", "float32", (19, 17, 10), transpose=(2, 1, 0)),
    ]
    with np.errstate(over="ignore"):
        wanted = ports.encode(kinds, {"x": x}, graph_of("float32", rounding))
    stage = to_ports("", "x", Buffer("x", "float32", SHAPE, "input"), kinds, rounding)
    assert converted(stage, x) == [value.tobytes() for value in wanted.values()]


@pytest.mark.parametrize("dtype", ["uint8", "int64"])
def test_integers_are_shifted_narrowed_and_quantized(dtype):
    x = np.random.default_rng(1).integers(0, 256, SHAPE).astype(dtype)
    kinds = [
        port("a", "int8", zero_point=-128, **NHWC),
        port("b", "int32", (*SHAPE, 1)),
        port("c", "int16", scale=0.3),
        port("d", "bool"),
    ]
    wanted = ports.encode(kinds, {"x": x}, graph_of(dtype))
    stage = to_ports("", "x", Buffer("x", dtype, SHAPE, "input"), kinds, Rounding.FLOAT)
    assert converted(stage, x) == [value.tobytes() for value in wanted.values()]


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64"])
def test_an_output_is_joined_from_its_slices(dtype):
    rng = np.random.default_rng(2)
    planar = Layout(format="chw2", lanes=2, strides=(646, 646, 38, 2), elements=1292)
    kinds = [
        port("a", "uint8", (2, 17, 19, 2), slice=(1, 3, 5), transpose=(0, 2, 3, 1), scale=0.7),
        port("b", "int16", (2, 2, 17, 19), slice=(1, 0, 2), scale=0.01, zero_point=5),
        port("c", "float16", (2, 1, 17, 19), slice=(1, 2, 3), layout=planar),
    ]
    sizes = (prod(ports.buffer_shape(y)) for y in kinds)
    stored = {
        y.name: rng.uniform(0, 255, n).astype(y.dtype) for y, n in zip(kinds, sizes, strict=True)
    }
    wanted = ports.decode(kinds, stored, graph_of(dtype))["x"]
    stage = from_ports("", "x", Buffer("x", dtype, SHAPE, "output"), kinds)
    assert converted(stage, *stored.values()) == [wanted.tobytes()]


def test_only_a_port_with_the_very_bytes_needs_no_copy():
    gray = Buffer("x", "uint8", (1, 1, 4, 4), "input")
    moved = {"shape": (1, 4, 4, 1), "transpose": (0, 2, 3, 1)}
    assert is_same(gray, port("a", "uint8", **moved))
    assert not is_same(gray, port("a", "uint8", zero_point=1, **moved))
    assert not is_same(gray, port("a", "int8", **moved))
    assert not is_same(gray, port("a", "uint8", (1, 1, 4, 4), transpose=(0, 1, 3, 2)))
    assert not is_same(gray, port("a", "uint8", (1, 1, 2, 4), slice=(2, 0, 2)))
