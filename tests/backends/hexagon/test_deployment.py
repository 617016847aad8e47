"""A deployed Hexagon bundle, on Qualcomm's emulator."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import camshaft
from camshaft.bundle.verify import read_check, verify
from camshaft.runtime import ort
from tests.backends.deployed import gives_the_vectors, run, strictly_built, vectors
from tests.models import build, kernel, samples, save
from tests.needs import need_extra

INPUTS = samples(1, 3, 16, 16, count=4)
WEIGHTS = {"w0": kernel(4, 3, 1, 1), "w1": kernel(4, 4, 1, 1), "grid": kernel(1, 16, 16, 2)}
WHOLE = """(float[1,3,16,16] x) => (float[1,4,16,16] y) {
    z = Conv(x, w0)  r = Relu(z)  y = Conv(r, w1) }"""
HOST_BETWEEN = """(float[1,3,16,16] x) => (float[1,4,16,16] y, float[1,4,16,16] z) {
    z = Conv(x, w0)  b = GridSample<mode="bicubic">(z, grid)  y = Conv(b, w1) }"""
RELEASED = Path(__file__).parents[2] / "released/format_1/host_nodes_in_loops"


def deployed(folder, text, inputs=INPUTS, **options):
    bundle = build(save(folder, text, **WEIGHTS), "sa8775p", calibration=inputs, **options)
    return bundle, camshaft.deploy(bundle.path, folder / "project")


@pytest.fixture(scope="module")
def in_parts(tmp_path_factory):
    return deployed(tmp_path_factory.mktemp("parts"), HOST_BETWEEN)


@pytest.mark.parametrize(("precision", "dtype"), [("w8a16", "uint16"), ("fp16", "float16")])
def test_wider_builds_give_the_vectors(precision, dtype, tmp_path):
    bundle, project = deployed(tmp_path, WHOLE, precision=precision)
    assert bundle.manifest["io"]["outputs"][0]["dtype"] == dtype
    printed, _ = gives_the_vectors(project.program, bundle.path)
    assert printed["emulated"] and project.emulated


def test_a_host_part_between_two_others_is_a_stage_of_its_own(in_parts, tmp_path):
    bundle, project = in_parts
    printed, _ = gives_the_vectors(project.program, bundle.path, "--repeat", 2)
    parts = [stage["engine"] for stage in printed["stages"] if stage["name"].startswith("part")]
    assert parts == [parts[0], "cpu", parts[0]] and parts[0] != "cpu"

    read_check(bundle, "input")["x"].tofile(tmp_path / "x.raw")
    assert run(project.program, tmp_path / "x.raw", "-o", tmp_path, "--overlap").returncode == 0
    for number, wanted in enumerate(read_check(bundle, "artifact").values()):
        assert (tmp_path / f"output-{number}.raw").read_bytes() == wanted.tobytes()


def test_the_command_in_the_bundles_instructions_runs_as_written(in_parts, tmp_path):
    bundle, project = in_parts
    folder = Path(shutil.copytree(bundle.path, tmp_path / "bundle"))
    (folder / "DIR").symlink_to(project.path)
    (line,) = re.findall(r"^    (DIR/run .*)", (folder / "vectors/README.md").read_text(), re.M)
    assert run("sh", "-c", f"cd {folder} && {line.replace('100', '1')}").returncode == 0
    assert verify(folder, folder / "results").outputs.equal
    assert json.loads((folder / "run.json").read_text())["latency_ms"] > 0


def test_floats_and_integers_on_the_host_give_the_vectors(tmp_path):
    text = """(float[1,3,16,16] x, int64[1] n) => (float[1,4,16,16] y, int64[1] m, float e) {
        z = Conv(x, w0)  y = Conv(z, w1)  m = Mul(n, n)
        f = Cast<to=1>(m)  g = Log(f)  e = ReduceSum<keepdims=0>(g) }"""
    inputs = [{"x": x, "n": np.array([70001 + i])} for i, x in enumerate(INPUTS)]
    bundle, project = deployed(tmp_path, text, inputs)
    assert bundle.manifest["fallback"]
    gives_the_vectors(project.program, bundle.path)


def test_a_model_that_is_all_on_the_host_is_not_called_emulated(tmp_path):
    text = "(int64[3] n) => (int64[3] m) { m = Mul(n, n) }"
    bundle, project = deployed(tmp_path, text, [np.arange(3) + i for i in range(4)])
    assert not gives_the_vectors(project.program, bundle.path)[0]["emulated"]


def test_a_released_bundle_deploys(tmp_path):
    need_extra("onnxruntime_qnn", "hexagon")
    gives_the_vectors(camshaft.deploy(RELEASED, tmp_path / "project").program, RELEASED)


def test_it_is_clean_and_takes_shared_memory_where_there_is_some(in_parts, tmp_path):
    bundle, project = in_parts
    program = strictly_built(Path(shutil.copytree(project.path, tmp_path / "project")))
    printed, errors = gives_the_vectors(program, bundle.path)
    assert printed["emulated"] and "allocated" not in errors

    source = Path(__file__).with_name("rpcmem.c")
    subprocess.run(
        ["gcc", "-shared", "-fPIC", source, "-o", tmp_path / "libcdsprpc.so"], check=True
    )
    _, errors = gives_the_vectors(
        program, bundle.path, "--repeat", 2, LD_LIBRARY_PATH=str(tmp_path)
    )
    # The emulator cannot map it, so the first run returns to copying.
    assert errors.index("allocated") < errors.index("memRegister") < errors.index("freed")


def test_a_missing_or_wrong_file_is_named(in_parts, tmp_path):
    bundle, project = in_parts
    folder = Path(shutil.copytree(project.path, tmp_path / "project"))

    def complaint():
        done = run(folder / "run", "--ports", *vectors(bundle.path))
        assert done.returncode == 1
        return done.stderr

    (folder / "lib").mkdir()
    (provider := folder / "lib/libonnxruntime_providers_qnn.so").write_text("for another machine")
    assert str(provider) in complaint()
    (folder / "lib" / ort.LIBRARY).write_text("for another machine")
    assert "ONNX Runtime does not load" in complaint()
    shutil.rmtree(folder / "data")
    assert "model.onnx is not in the folder" in complaint()


def test_it_is_cross_compiled_for_the_board(in_parts, tmp_path):
    project = camshaft.deploy(in_parts[0].path, tmp_path / "project", machine="aarch64")
    program = project.program.read_bytes()
    assert program[:4] == b"\x7fELF" and program[18] == 183  # EM_AARCH64
    assert b"/lib/ld-linux-aarch64.so.1" in program and b"burst" in program
    assert b"/capi/" not in program and not project.emulated
    assert sum(name.endswith("model_ctx_qnn.bin") for name in project.files) == 2
