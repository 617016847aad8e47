"""The camera's pass in C gives the bytes of its specification."""

import shutil
import subprocess
from io import BytesIO
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from camshaft.backends.ports import encode
from camshaft.codegen import Toolchain, find_isa, host_isas
from camshaft.codegen.abi import SOURCES as KERNELS
from camshaft.codegen.toolchain import HOST_MACHINE
from camshaft.data import InputSpec, Preprocess
from camshaft.data.camera.feed import Framed, resolve
from camshaft.data.camera.settings import Camera
from camshaft.ir import Rounding
from camshaft.results import Layout, Port
from camshaft.runtime import SOURCES, buffer_of
from camshaft.runtime.camera import CameraPass
from camshaft.runtime.hosted import Hosted
from camshaft.runtime.literals import literal
from tests.data.camera.scenes import cameras, resizings
from tests.needs import need

HARNESS = Path(__file__).with_name("camera_cases.c")
NORMALISED = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
CODINGS = [
    {"dtype": "uint8", "scale": 1 / 255},
    {"dtype": "int8", "scale": 1 / 255, "zero_point": -128},
    {"dtype": "int8", "scale": 0.0186, "zero_point": -14},
    {"dtype": "uint16", "scale": 1e-4, "zero_point": 30000},
    {"dtype": "float16"},
    {"dtype": "float32"},
]


@st.composite
def ports(draw, shape, name):
    order = draw(st.permutations(range(len(shape))))
    usual = (*range(len(shape) - 3), len(shape) - 2, len(shape) - 1, len(shape) - 3)
    order, layout = draw(st.sampled_from([usual, None, tuple(order)])), None
    if not order and len(shape) == 4 and (lanes := draw(st.sampled_from([0, 1, 4, 16]))):
        row = lanes * (shape[3] + draw(st.sampled_from([0, 5])))
        image = -(-shape[1] // lanes) * shape[2] * row
        strides = image, shape[2] * row, row, lanes
        layout = Layout(format="", lanes=lanes, strides=strides, elements=shape[0] * image)
    stored = tuple(shape[axis] for axis in order) if order else shape
    coding = draw(st.sampled_from(CODINGS))
    return Port(name=name, shape=stored, source="x", transpose=order, layout=layout, **coding)


@st.composite
def passes(draw):
    size = draw(st.integers(4, 36)), draw(st.integers(4, 36))
    depth, first = draw(st.sampled_from([3, 3, 1])), draw(st.booleans())
    table = draw(resizings(size)) | (draw(st.sampled_from([{}, NORMALISED])) if depth == 3 else {})
    table["channels"] = draw(st.sampled_from(["rgb", "bgr", "grey"])) if depth == 3 else "grey"
    leading = draw(st.sampled_from([(1,), (1,), (), (2,), (1, 3)]))
    shape = (*leading, *((depth, *size) if first else (*size, depth)))
    if shape == (1, 3, *size) and draw(st.booleans()):
        shape, table["frames"] = (1, 6, *size), 2
    names = ["a", "b"][: draw(st.sampled_from([1, 1, 2]))]
    made = [draw(ports(shape, name)) for name in names]
    return pass_for(draw(cameras(most=150)), shape, table, made)


def pass_for(camera, shape, table, own_ports):
    preprocess = Preprocess(**table)
    feed = resolve(camera, [InputSpec("x", shape, np.dtype("f4"))], preprocess)
    return CameraPass(Framed(feed, feed.inputs[0], preprocess), own_ports, Rounding.FLOAT)


def noise(camera_pass):
    index = np.arange(camera_pass.frames.size_bytes, dtype=np.uint32)
    return (index * index * np.uint32(2654435761) >> 24).astype(np.uint8)


def specified(camera_pass, frames, own_ports):
    """What a bundle's ports hold for those frames, as a build's own samples give it."""
    framed = camera_pass.framed
    planes = map(framed.sampling.apply, frames.reshape(framed.fed.frames, -1))
    tensors = [framed.preprocess.normalised(x, framed._image) for x in planes]
    feeds = {"x": np.stack(tensors).reshape(framed.fed.shape)}
    return encode(own_ports, feeds, SimpleNamespace(rounding=camera_pass.rounding))


@pytest.fixture(scope="module")
def cases():
    found = []
    settings(max_examples=100)(given(passes())(lambda each: found.append(each)))()
    return [*((each, specified(each, noise(each), each.ports)) for each in found), by_camera()]


def by_camera():
    """The ports of a model that is split by camera each hold some of the frames."""
    whole = Port(name="x", shape=(3, 8, 12, 3), source="x", transpose=(0, 2, 3, 1), **CODINGS[2])
    spans = {"a": (0, 2), "b": (2, 3)}
    sliced = [
        whole.model_copy(update={"name": name, "shape": (b - a, 8, 12, 3), "slice": (1, a, b)})
        for name, (a, b) in spans.items()
    ]
    each = pass_for(Camera(format="nv12", width=32, height=20), (1, 3, 3, 8, 12), {}, sliced)
    assert each.ports is each.wanted
    stored = specified(each, noise(each), [whole])["x"]
    return each, {name: stored[a:b] for name, (a, b) in spans.items()}


def written(cases, lanes, folder):
    """A layout's rows may end in padding, which the pass leaves alone."""
    rows = [
        {
            "pass": each.constant,
            "scratch_bytes": each.scratch_bytes(lanes),
            "port_bytes": [buffer_of(x).size_bytes for x in each.ports],
            "before": [0 if x.layout else 90 for x in each.ports],
        }
        for each, _ in cases
    ]
    (folder / "cases.h").write_text(f"static const camera_case cases[] = {literal(rows)};\n")
    return [f"-I{x}" for x in (folder, SOURCES, KERNELS)]


@pytest.mark.parametrize("name", sorted({x.name for x in host_isas()} - {"amx"} | {"neon-dotprod"}))
def test_it_equals_its_specification_and_stays_within_its_buffers(cases, name, tmp_path):
    isa, line, sources = find_isa(name), [tmp_path / "main"], [HARNESS]
    toolchain = Toolchain(isa, isa.machine or HOST_MACHINE)
    if toolchain.machine == "aarch64":
        sources += [SOURCES / "system_aarch64.c", "-nostdlib"]
    if toolchain.machine != HOST_MACHINE:
        need(shutil.which("qemu-aarch64"), "needs qemu-aarch64")
        line.insert(0, "qemu-aarch64")
    flags = ["-Wall", "-Wextra", "-Werror", "-rtlib=none", *written(cases, isa.lanes, tmp_path)]
    toolchain.run([*flags, *sources, "-o", "main"], tmp_path)
    found = BytesIO(subprocess.run(line, capture_output=True, check=True).stdout)
    for each, expected in cases * 2:
        for stored in expected.values():
            assert found.read(stored.nbytes) == stored.tobytes(), each


def test_the_usual_ports_are_written_directly(cases):
    kinds = {
        (each.ports is each.wanted, x.transpose, bool(x.layout))
        for each, _ in cases
        for x in each.wanted
    }
    assert {(True, (0, 2, 3, 1), False), (True, None, False), (True, None, True)} <= kinds


@pytest.mark.parametrize("order, stages", [((0, 2, 3, 1), 1), ((0, 3, 2, 1), 2)])
def test_stages_that_are_built_for_their_own_constants_give_the_same(order, stages):
    port = Port(name="a", shape=(1, 70, 70, 3), source="x", transpose=order, **CODINGS[2])
    camera = Camera(format="nv12", width=330, height=186, stride=333)
    made = pass_for(camera, (1, 3, 70, 70), {"resize": "letterbox", **NORMALISED}, [port])
    found = noise(made)
    for stage in made.stages("camera"):
        (found,) = Hosted(stage, Toolchain(host_isas()[0]))(found)
    assert len(made.stages("camera")) == stages
    expected = specified(made, noise(made), [port])
    np.testing.assert_array_equal(found, expected["a"])
