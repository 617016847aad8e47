"""The camera's pass as an NPU's layers."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from camshaft.backends import backend_for
from camshaft.backends.framing import framing
from camshaft.data import InputSpec, Preprocess
from camshaft.data.camera.feed import Framed, resolve
from camshaft.data.camera.frames import to_frame
from camshaft.execute import reference
from camshaft.ir import FLOAT, Graph, Rounding, build, quantized
from camshaft.targets import load_target
from tests.data.camera.scenes import cameras, resizings, scene

BACKEND = backend_for(load_target("ethos-u55-128"))
NORMALISED = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
PORTS = [
    ({}, quantized("int8", 1 / 255, -128)),
    (NORMALISED, quantized("int8", 0.0187, -14)),
    (NORMALISED, quantized("int16", 1e-4)),
]


def model_of(shape, element, order=(0, 2, 3, 1)):
    x = build.placeholder("x", shape)
    y = build.unary("abs", build.convert(build.transpose(x, order), element))
    return Graph((x,), {"y": build.convert(y, FLOAT)}, Rounding.TFLITE)


def framed_of(camera, shape, preprocess):
    feed = resolve(camera, [InputSpec("x", shape, np.dtype("f4"))], preprocess)
    return Framed(feed, feed.inputs[0], preprocess)


@settings(max_examples=30)
@given(cameras(most=90), st.tuples(st.integers(4, 40), st.integers(4, 40)), st.data())
def test_the_layers_do_what_the_pass_does(camera, size, data):
    table, element = data.draw(st.sampled_from(PORTS))
    channels, count = (
        data.draw(st.sampled_from(["rgb", "bgr", "grey"])),
        data.draw(st.integers(1, 2)),
    )
    preprocess = Preprocess(**table, **data.draw(resizings(size)), channels=channels)
    model = model_of((count, 3, *size), element)
    framed = framed_of(camera, (count, 3, *size), preprocess)
    made = framing(model, [framed], BACKEND, data.draw(st.sampled_from([16, 256])))
    frames = np.stack(
        [to_frame(camera, scene(camera.width, camera.height, x)) for x in range(count)]
    )
    feeds = {"x_frames": frames.reshape(made.graph.inputs[0].shape)}

    found = made.runner()(feeds)
    planes = [preprocess.normalised(framed.sampling.apply(x), framed._image) for x in frames]
    levels = np.abs(found["x"] - planes) / np.ptp(framed.levels, axis=1).max() * 255
    assert levels.max() <= 5 and levels.mean() < 1.5
    np.testing.assert_equal(reference.run(made.before(model), feeds), reference.run(model, found))


@settings(max_examples=1)
@given(cameras())
def test_a_port_with_its_channels_first_is_left_to_the_host(camera):
    model = model_of((1, 3, 8, 8), PORTS[0][1], order=(0, 1, 2, 3))
    assert framing(model, [framed_of(camera, (1, 3, 8, 8), Preprocess())], BACKEND, 16) is None
