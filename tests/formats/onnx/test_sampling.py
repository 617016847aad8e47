"""Sampling between pixels, and convolutions that deform or have depth, against ONNX Runtime."""

import numpy as np
import pytest

from camshaft.execute.native import Native
from camshaft.execute.source import Source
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


@pytest.mark.parametrize(
    ("custom", "standard"),
    [
        (
            "mmcv.MMCVDeformConv2d<stride=[1,1], padding=[1,0], dilation=[1,1]>(x, o, w)",
            "DeformConv<pads=[1,0,1,0]>(x, w, o)",
        ),
        (
            "mmdeploy.MMCVModulatedDeformConv2d<padding=[1,1,0,0], deform_groups=1>(x, o, m, w, b)",
            "DeformConv<pads=[1,0,1,0]>(x, w, o, b, m)",
        ),
        (
            "mmdeploy.grid_sampler<interpolation_mode=1, padding_mode=1, align_corners=1>(x, g)",
            'GridSample<mode="nearest", padding_mode="border", align_corners=1>(x, g)',
        ),
    ],
)
def test_openmmlabs_operators_need_no_library(custom, standard, tmp_path):
    constants = {"w": noise(4, 2, 3, 1), "b": noise(4), "m": noise(1, 3, 5, 6)}
    constants |= {"o": noise(1, 6, 5, 6), "g": noise(1, 5, 6, 2)}
    text = "(float[1,2,5,6] i) => (float[1,c,5,6] y) {{ x = Relu(i)  y = {} }}"
    model = parse(text.format(custom), opset=11, **constants)
    model.opset_import.add(domain=custom.partition(".")[0], version=1)
    (path := tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    source, feeds = Source(path, {}), {"i": noise(1, 2, 5, 6)}
    wanted = runtime_outputs(parse(text.format(standard), **constants), feeds)["y"]
    for run in (source.run, Native(source.graph).run):
        np.testing.assert_allclose(run(feeds)["y"], wanted, atol=1e-4)
