"""Sampling between pixels, and convolutions that deform or have depth, against ONNX Runtime."""

import numpy as np
import pytest

from camshaft.execute.native import Native
from tests.formats.onnx.making import check, feeds_for, noise, parse, runtime_outputs, single


def check_in_c(model, tolerance=2e-5):
    graph = check(model, tolerance=tolerance)
    native, feeds = Native(graph), feeds_for(graph)
    assert not native.program.host_nodes
    for name, wanted in runtime_outputs(model, feeds).items():
        np.testing.assert_allclose(native.run(feeds)[name], wanted, atol=1e-4)


@pytest.mark.parametrize("corners", [0, 1])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["linear", "nearest"])
@pytest.mark.parametrize(("x", "grid"), [("2,19,5,7", "2,4,6,2"), ("2,3,4,5,6", "2,3,2,4,3")])
def test_grid_sample(x, grid, mode, padding, corners):
    attributes = f'mode="{mode}", padding_mode="{padding}", align_corners={corners}'
    inputs = f"float[{x}] x, float[{grid}] g"
    check_in_c(parse(f"({inputs}) => (float[] y) {{ y = GridSample<{attributes}>(x, g) }}"))


def test_the_older_name_of_linear_sampling():
    check(single("GridSample", (1, 3, 1, 6), noise(1, 4, 5, 2), opset=16, mode="bilinear"))


def test_cubic_sampling_is_carried():
    check(
        single("GridSample", (1, 3, 5, 6), noise(1, 4, 5, 2), mode="cubic"), opaque=["GridSample"]
    )


@pytest.mark.parametrize("corners", [0, 1])
@pytest.mark.parametrize("size", [(2, 3, 4, 5), (2, 3, 4, 5, 6)])
def test_affine_grid(size, corners):
    theta = (2, len(size) - 2, len(size) - 1)
    check_in_c(single("AffineGrid", theta, np.array(size), align_corners=corners))


@pytest.mark.parametrize(
    ("attributes", "groups", "offset_groups", "rows", "extras"),
    [
        ("pads=[1,1,1,0]", 1, 1, "7,8", ""),
        ("pads=[2,0,2,1], strides=[2,1], dilations=[2,1]", 2, 3, "4,8", ", b, m"),
    ],
)
def test_deformable_convolution(attributes, groups, offset_groups, rows, extras):
    taps = 6 * offset_groups
    inputs = f"float[2,6,7,8] x, float[2,{2 * taps},{rows}] o, float[2,{taps},{rows}] m"
    text = f"""({inputs}) => (float[] y) {{
        y = DeformConv<{attributes}, group={groups}, offset_group={offset_groups}>(x, w, o{extras})
    }}"""
    check_in_c(parse(text, w=noise(4, 6 // groups, 3, 2), b=noise(4)))


@pytest.mark.parametrize(
    ("batch", "kernel", "attributes"),
    [
        (1, (3, 3, 3), {"pads": [1] * 6}),
        (1, (1, 1, 1), {}),
        (2, (2, 3, 1), {"strides": [2, 1, 2], "dilations": [2, 1, 1], "pads": [2, 0, 0, 1, 1, 0]}),
        (1, (3, 2, 3), {"group": 2, "auto_pad": "SAME_LOWER", "strides": [2, 2, 1]}),
    ],
)
def test_a_convolution_over_a_volume(batch, kernel, attributes):
    weights = noise(6, 4 // attributes.get("group", 1), *kernel)
    check_in_c(single("Conv", (batch, 4, 6, 5, 7), weights, noise(6), **attributes))
