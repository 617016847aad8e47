"""A deployed Orin bundle: on its emulation, and on a stand-in for TensorRT."""

import os
import subprocess
from math import prod
from pathlib import Path

import onnx
import pytest

import camshaft
from camshaft.backends.nvidia.trtexec import setting
from tests.backends.deployed import gives_the_vectors, run, strictly_built, vectors
from tests.models import build, kernel, samples, save

# Rows and channels that need padding, two images, and ports that only the GPU touches.
TEXT = """(float[2,3,6,10] x, float[2,40,6,10] v) => (float[2,40,6,10] y, int64[2,1,6,10] k) {
    c = Conv(x, w0)  s = Add(c, v)  y = Conv(s, w1)  k = ArgMax<axis=1>(y) }"""
INPUTS = [
    {"x": x, "v": v}
    for x, v in zip(samples(2, 3, 6, 10, count=4), samples(2, 40, 6, 10, count=4), strict=True)
]
# The order of the enums in NvInferRuntime.h, by trtexec's names.
TYPES = ["fp32", "fp16", "int8", "int32"]
FORMATS = "chw chw2 hwc8 chw4 chw16 chw32 dhwc8 cdhw32 hwc dla_linear dla_hwc4".split()  # noqa: SIM905


def built(folder, target, **options):
    model = save(folder, TEXT, w0=kernel(40, 3, 1, 1), w1=kernel(40, 40, 1, 1))
    return build(model, target, calibration=INPUTS, **options).path


@pytest.fixture(scope="module")
def on_core_1(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dla")
    (folder / "board.toml").write_text('extends = "orin-dla"\n[options]\ncore = 1\n')
    return built(folder, folder / "board.toml")


@pytest.fixture(scope="module")
def in_fp16(tmp_path_factory):
    return built(tmp_path_factory.mktemp("fp16"), "orin-dla", precision="fp16")


@pytest.fixture(scope="module")
def on_the_gpu(tmp_path_factory):
    return built(tmp_path_factory.mktemp("gpu"), "orin-gpu")


@pytest.mark.parametrize("kind", ["on_core_1", "in_fp16", "on_the_gpu"])
def test_the_emulation_gives_the_vectors(kind, request, tmp_path):
    bundle = request.getfixturevalue(kind)
    project = camshaft.deploy(bundle, tmp_path / "project")
    assert gives_the_vectors(project.program, bundle)[0]["emulated"]
    assert "not been run on an Orin" in " ".join(project.notes)


def stand_in(folder):
    """TensorRT's and CUDA's files, and a trtexec that only writes down its arguments."""
    for name in ("include", "lib", "bin"):
        (folder / name).mkdir(parents=True)
    for name in ("NvInferRuntime.h", "NvInferPlugin.h", "cuda_runtime_api.h"):
        (folder / "include" / name).write_text(f'#include "{Path(__file__).parent}/stand_in.h"\n')
    for name in ("nvinfer", "nvinfer_plugin", "cudart"):
        (folder / f"lib/lib{name}.a").write_text("!<arch>\n")
    (folder / "bin/trtexec").write_text('#!/bin/sh\nprintf "%s\\n" "$@" > arguments\n')
    (folder / "bin/trtexec").chmod(0o755)
    return folder


def engine_of(folder, bundle):
    """The stand-in's engine and its path, from nothing but what trtexec was given."""
    arguments = (folder / "arguments").read_text().splitlines()
    graph = onnx.load(folder / setting(arguments, "onnx")[0]).graph
    lines = setting(arguments, "useDLACore")
    for mode, side, tensors in ((1, "input", graph.input), (2, "output", graph.output)):
        files = sorted(bundle.glob(f"vectors/**/{side}-*.raw"))
        for x, spec, file in zip(
            tensors, setting(arguments, f"{side}IOFormats"), files, strict=True
        ):
            kind, layout = spec.split(":")
            values = prod(size.dim_value for size in x.type.tensor_type.shape.dim)
            lines += [
                f"{x.name} {mode} {TYPES.index(kind)} {FORMATS.index(layout)} {values} {file}"
            ]
    return "\n".join(lines), folder / setting(arguments, "saveEngine")[0]


def test_the_driver_runs_the_engine_that_the_bundles_command_builds(on_core_1, tmp_path):
    project, prefix = camshaft.deploy(on_core_1, tmp_path / "project"), stand_in(tmp_path / "trt")
    program = strictly_built(
        project.path, "-DCAMSHAFT_TENSORRT=ON", f"-DCMAKE_PREFIX_PATH={prefix}"
    )

    def complaint():
        done = run(program, "--ports", *vectors(on_core_1))
        assert done.returncode == 1
        return done.stderr

    (script,) = project.path.glob("data/*/build.sh")
    command = f"sh {script.relative_to(project.path)}"
    assert command in complaint() and command in (project.path / "BOARD.md").read_text()
    environment = os.environ | {"PATH": f"{prefix}/bin:{os.environ['PATH']}"}
    subprocess.run(command.split(), cwd=project.path, env=environment, check=True)
    engine, path = engine_of(script.parent, on_core_1)
    assert engine.startswith("1\nx 1 2 10 ")
    path.write_text(engine)
    assert not gives_the_vectors(program, on_core_1, "--repeat", 2)[0]["emulated"]

    path.write_text(engine.replace("x 1 2 10 ", "x 1 2 0 "))
    assert "another type, format or shape for 'x'" in complaint()
    path.write_text("0" + engine[1:])
    assert "cannot load the engine" in complaint()


def test_for_the_board_there_is_no_emulation_and_no_stale_engine(on_core_1, on_the_gpu, tmp_path):
    project = camshaft.deploy(on_core_1, tmp_path / "project", machine="aarch64")
    assert not project.program and not project.emulated
    assert not list(project.path.glob("stages/ort_*"))
    (earlier,) = project.path.glob("data/*")
    (earlier / "model.engine").write_text("")
    camshaft.deploy(on_the_gpu, project.path, machine="aarch64")
    (script,) = project.path.glob("data/*/build.sh")
    assert script.parent != earlier
