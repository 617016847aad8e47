"""The range check passes frames like calibration's, and flags faulty ones, in Python and in C."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from camshaft.backends.ports import pack
from camshaft.codegen import Toolchain
from camshaft.codegen.isa import PORTABLE
from camshaft.data import InputSpec, Preprocess
from camshaft.data.camera.frames import to_frame
from camshaft.data.camera.settings import Camera
from camshaft.data.saturation import Watcher, is_out_of_range
from camshaft.ir import plain, quantized
from camshaft.results import Layout, Port
from camshaft.runtime import Buffer
from camshaft.runtime.hosted import Hosted
from camshaft.runtime.saturation import Watch, saturation_stage

PREPROCESS = Preprocess(resize="letterbox", mean=(0.5, 0.45, 0.4), std=(0.23, 0.22, 0.25))
SPECS = [
    InputSpec(name, shape, np.dtype(dtype))
    for name, shape, dtype in [
        ("photo", (1, 3, 40, 40), "f4"),
        ("noise", (1, 3, 16, 16), "f4"),
        ("sparse", (50, 8), "f4"),
        ("few", (1, 16), "f4"),
        ("constant", (2,), "f4"),
        ("indices", (9,), "i8"),
    ]
]
HWC4 = Layout(format="dla_hwc4", lanes=4, strides=(40 * 192, 0, 192, 4), elements=40 * 192)
PORTS = [
    Port(name="a", source="photo", dtype="int8", shape=(1, 3, 40, 40), scale=0.019, layout=HWC4),
    Port(
        name="b",
        source="noise",
        dtype="uint16",
        shape=(1, 16, 16, 3),
        transpose=(0, 2, 3, 1),
        scale=1e-4,  # which clips what calibration saw
        zero_point=2**15,
    ),
    Port(name="c", source="sparse", dtype="float16", shape=(50, 8)),
    Port(name="d", source="few", dtype="float32", shape=(1, 16)),
]


def photograph(rng, size=(64, 36)):
    """Smooth colours, of which some are clipped."""
    coarse = rng.normal(rng.uniform(90, 160), 70, (3, 4, 3)).clip(0, 255).astype(np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def fed(pixels):
    return PREPROCESS.apply(Image.fromarray(np.uint8(np.clip(pixels, 0, 255))), SPECS[0])[0]


def ordinary(rng):
    values = {spec.name: rng.normal(size=spec.shape).astype(spec.dtype) for spec in SPECS}
    values["sparse"] = np.abs(values["sparse"]) * (rng.random((50, 1)) < rng.uniform(0.4, 0.6))
    return values | {"photo": fed(photograph(rng)), "constant": np.ones(2, np.float32)}


@cache
def watching():
    rng = np.random.default_rng(0)
    samples = [ordinary(rng) for _ in range(24)]
    records = Watcher(SPECS[:1], PREPROCESS, from_images=True).calibrated(samples)
    records += Watcher(SPECS[1:], Preprocess(), from_images=False).calibrated(samples)
    inputs = [Buffer(x.name, x.dtype.name, x.shape) for x in SPECS]
    watches = list(map(Watch.of_port, records, PORTS, inputs))
    return records, Hosted(saturation_stage(watches, "check"), Toolchain(PORTABLE))


def is_flagged(feeds):
    (records, stage), stored = watching(), []
    for port in PORTS:
        value, element = feeds[port.source], plain(port.dtype)
        if port.scale != 1:
            element = quantized(port.dtype, port.scale, port.zero_point)
        stored.append(
            pack(
                port,
                element.store(value.transpose(port.transpose))
                if port.transpose
                else element.store(value),
            )
        )
    stage.flags.value = 0
    stage(*stored)
    assert stage.flags.value == any(is_out_of_range(x, feeds[x.input]) for x in records)
    return stage.flags.value


FAULTS = {
    "overexposed": lambda rng, x: {"photo": fed(np.asarray(photograph(rng)) * 8.0 + 100)},
    "black": lambda rng, x: {"photo": fed(rng.normal(1, 1, (36, 64, 3)))},
    "stuck": lambda rng, x: {"photo": fed(np.full((36, 64, 3), rng.integers(30, 220, 3)))},
    "all padding": lambda rng, x: {"photo": fed(np.full((36, 64, 3), PREPROCESS.pad_value))},
    "garbage": lambda rng, x: {"photo": fed(rng.integers(0, 256, (22, 40, 3)))},
    "pixels for shares": lambda rng, x: {"photo": x["photo"] * 255},
    "noise times 5": lambda rng, x: {"noise": x["noise"] * 5},
    "sparse times 10": lambda rng, x: {"sparse": x["sparse"] * 10},
    "few times 100": lambda rng, x: {"few": x["few"] * 100},
    "one infinity": lambda rng, x: {"few": np.where(np.arange(16) == 3, np.inf, x["few"])},
    "one NaN": lambda rng, x: {"few": np.where(np.arange(16) == 3, np.nan, x["few"])},
}


@given(seed=st.integers(1, 2**32))
@settings(max_examples=50)
def test_an_unseen_frame_passes(seed):
    assert not is_flagged(ordinary(np.random.default_rng(seed)))


@pytest.mark.parametrize("fault", FAULTS)
@given(seed=st.integers(1, 2**32))
@settings(max_examples=5)
def test_a_fault_is_flagged(fault, seed):
    feeds = ordinary(rng := np.random.default_rng(seed))
    assert is_flagged(feeds | FAULTS[fault](rng, feeds))


def test_only_quantities_that_vary_are_watched_and_only_images_for_being_flat():
    axes = {record.input: record.axis for record in watching()[0]}
    assert axes == {"photo": -3, "noise": None, "sparse": None, "few": None}
    feeds = ordinary(np.random.default_rng(1))
    assert not is_flagged(feeds | {"noise": feeds["noise"] * 0})


def test_arrays_of_photographs_are_watched_as_images():
    rng = np.random.default_rng(0)
    samples = [{"photo": fed(photograph(rng, (40, 40)))} for _ in range(4)]
    (record,) = Watcher(SPECS[:1], Preprocess(), from_images=False).calibrated(samples)
    assert is_out_of_range(record, samples[0]["photo"] * 0)
    assert not is_out_of_range(record, fed(photograph(rng, (40, 40))))


def test_frames_that_an_npu_takes_as_they_are_go_by_their_luma():
    camera, rng = Camera(format="uyvy", width=64, height=36, stride=160), np.random.default_rng(1)
    port = Port(name="frame", source="frame", dtype="uint8", shape=(1, 36, 40, 4))
    watch = Watch.of_frames(watching()[0][0], port, camera)
    stage = Hosted(saturation_stage([watch], "check"), Toolchain(PORTABLE))
    frames = [
        to_frame(camera, photograph(rng)),
        to_frame(camera, photograph(rng).point(lambda pixel: 8 * pixel + 100)),
        np.zeros(camera.frame_bytes, np.uint8),
        rng.integers(0, 256, camera.frame_bytes, np.uint8),
    ]
    for number, frame in enumerate(frames):
        stage.flags.value = 0
        stage(frame)
        assert stage.flags.value == (number > 0)
