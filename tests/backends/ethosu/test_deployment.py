"""Ethos-U bundles on qemu's Cortex-M55, with only the NPU's call stood in for."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import camshaft
from camshaft.backends.ethosu import deployment
from camshaft.codegen.toolchain import ZIG_CORTEX_M
from camshaft.errors import InputError
from camshaft.ir import FLOAT, Rounding, build, ops
from camshaft.runtime.cortex_m import TOOLCHAIN
from tests import models
from tests.backends.ethosu.test_backend import board, conv, network
from tests.backends.test_parts import cut_in_three
from tests.bare_metal import STRICT, Project, need_qemu, run
from tests.needs import need
from tests.quantized_nodes import Maker, graph_of, random_feeds

FORMAT_1 = Path(__file__).parents[2] / "released/format_1/bundle"


def defined(deployed):
    text = "".join(path.read_text() for path in (deployed.path / "include").glob("*.h"))
    return {name: int(value) for name, value in re.findall(r"#define (\w+) (\d+)", text)}


def gives_the_vectors(bundle, program, folder):
    done = run(program, "--ports", bundle / "vectors/input-0.raw", "-o", folder)
    assert done.returncode == 0, done.stderr
    expected = (bundle / "vectors/expected/output-0.raw").read_bytes()
    assert (folder / "output-0.raw").read_bytes() == expected
    return done.stdout


def test_a_bundle_gives_its_vectors_and_the_source_models_outputs(tmp_path):
    need_qemu()
    inputs = models.samples(1, 3, 16, 16)
    bundle = models.build(models.classifier(tmp_path), "ethos-u55-128", calibration=inputs)
    deployed = camshaft.deploy(bundle.path, tmp_path / "a project")
    assert "stand in" in gives_the_vectors(bundle.path, deployed.program, tmp_path / "new/ports")

    inputs[0].tofile(frame := tmp_path / "a, \\b 'c'.raw")
    done = run(deployed.program, frame, "--json", "--repeat", "2", f"--output={tmp_path}/x y")
    assert "stand in for the Ethos-U55" in json.loads(done.stdout)["emulated"]
    found = np.fromfile(tmp_path / "x y/output-0.raw", np.float32)
    np.testing.assert_array_equal(found, bundle.run(inputs[0])["logits"].ravel())

    # The ports lie in the arena, so it needs no more than the budget was held against.
    assert deployed.session_bytes + deployed.job_bytes <= bundle.manifest["memory"]["sram_bytes"]

    frame.write_bytes(frame.read_bytes()[:-1])
    done = run(deployed.program, frame)
    assert (done.returncode, done.stdout) == (2, "") and "wrong size" in done.stderr
    assert run(deployed.program, tmp_path / "missing").returncode == 2
    with pytest.raises(InputError, match="bare metal"):
        camshaft.deploy(bundle.path, tmp_path / "linux", machine="aarch64")


def with_an_operator_on_the_cpu():
    """Vela's one file keeps it, as TFLite Micro has its kernel."""
    m = Maker(1, 8)
    first = conv(m, m.input((1, 9, 9, 4)), 6)
    floor = build.convert(build.unary("floor", build.convert(first, FLOAT)), first.element)
    pooled = build.reduce("max", first, [1, 2])
    return graph_of(build.apply(ops.Binary("add"), conv(m, floor, 6), first), pooled)


def with_no_single_file():
    """TFLite Micro has no bilinear resize at 16 bits."""
    m = Maker(1, 16)
    resized = build.apply(ops.Bilinear((13, 9), "asymmetric"), conv(m, m.input((1, 5, 5, 2)), 3))
    return graph_of(conv(m, resized, 4))


@pytest.mark.parametrize(
    ("target", "mode", "make", "fast"),
    [
        ("ethos-u55-32", "Sram_Only", with_an_operator_on_the_cpu, False),
        ("ethos-u65-512", "Dedicated_Sram_384KB", with_no_single_file, True),
        ("ethos-u85-256", "Dedicated_Sram_384KB", with_an_operator_on_the_cpu, True),
        ("ethos-u85-2048", "Shared_Sram", cut_in_three, False),
    ],
)
def test_a_host_part_between_two_npu_parts(target, mode, make, fast, tmp_path):
    file = board(tmp_path, f'[options]\nmemory_mode = "{mode}"', target)
    project = Project(file, replace(make(), rounding=Rounding.TFLITE), tmp_path)
    assert ("artifact" in project.build.files) == (make is not with_no_single_file)
    deployed = project.deploy()
    stages = project.check(deployed.program)["stages"]
    engines = [stage["engine"][:5] for stage in stages if stage["name"].startswith("part")]
    assert engines[:3] == ["Ethos", "cpu", "Ethos"]
    assert (defined(deployed)["NET_FAST_MEMORY_BYTES"] > 0) == fast


def test_the_vectors_have_the_floats_of_our_c_and_not_those_of_litert(tmp_path):
    m = Maker(1, 8)
    real = build.convert(conv(m, m.input((1, 24, 8, 4)), 16), FLOAT)
    project = Project("ethos-u55-128", graph_of(build.reduce("mean", real, [1])), tmp_path)
    backend, built, feeds = project.backend, project.build, random_feeds(project.graph)
    (by_litert,) = backend.run_artifact(tmp_path, built, [feeds])
    (expected,) = backend.expected(tmp_path, built, feeds, by_litert).values()
    assert project.start(project.deploy().program, feeds).returncode == 0
    assert (tmp_path / "results/output-0.raw").read_bytes() == expected.tobytes()


def test_outputs_that_are_inputs_or_constants_and_an_input_that_is_not_read(tmp_path):
    m = Maker(1, 8)
    x = m.input((2, 6))
    graph = graph_of(x, build.reshape(x, (3, 4)), build.constant([1, 2], x.element))
    Project("ethos-u55-128", replace(graph, inputs=(x, m.input((3,)))), tmp_path).check()


@pytest.fixture(scope="module")
def dedicated(tmp_path_factory):
    return Project("ethos-u65-256", network(8), tmp_path_factory.mktemp("dedicated"))


def moved_output(stream):
    outputs = tuple(y._replace(offset=stream.arena_bytes) for y in stream.outputs)
    return replace(stream, outputs=outputs, arena_bytes=stream.arena_bytes + outputs[0].nbytes)


@pytest.mark.parametrize(
    ("damage", "also_known", "message"),
    [
        (lambda x: replace(x, arena_bytes=x.arena_bytes - 1), False, "smaller than Vela planned"),
        (lambda x: replace(x, weights=x.weights[::-1]), False, "not those that Vela wrote"),
        (lambda x: replace(x, fast_bytes=x.fast_bytes + 1), False, "too little fast memory"),
        (lambda x: replace(x, fast_bytes=16), True, "reaches past a region"),
        (moved_output, True, "leaves an output unwritten"),
    ],
)
def test_the_stand_in_catches_a_wrong_call(dedicated, damage, also_known, message, monkeypatch):
    """What is `also_known` to the stand-in can only be caught in the command stream."""
    read, code = deployment.read_stream, deployment._code
    if also_known:
        monkeypatch.setattr(deployment, "read_stream", lambda *given: damage(read(*given)))
    else:
        monkeypatch.setattr(deployment, "_code", lambda symbol, x: code(symbol, damage(x)))
    done = dedicated.start(dedicated.deploy().program, random_feeds(dedicated.graph))
    assert done.returncode == 1 and message in done.stderr


FIRMWARE = """
#include "net_model.h"
#include "system.h"
static _Alignas(CAMSHAFT_ALIGNMENT) char kept[NET_SESSION_BYTES], frame[NET_JOB_BYTES];
int main(int count, char **words) {
    static camshaft_session session;
    static camshaft_job job;
    char *input = frame + NET_INPUT_PORT_0_OFFSET;
    if (camshaft_open(&session, &net_model, kept, sizeof kept, 0)) return 3;
    camshaft_init_job(&job, &session, frame, sizeof frame);
    camshaft_bind(&job, NET_INPUT_PORT_0, input, NET_INPUT_PORT_0_BYTES);
    system_read(system_open(words[count - 1], 0), input, NET_INPUT_PORT_0_BYTES);
    if (camshaft_run(&job)) return 4;
    const int file = system_open(words[1], 1);
    system_write(file, camshaft_data(&job, NET_OUTPUT_PORT_0), NET_OUTPUT_PORT_0_BYTES);
    return system_close(file);
}
"""


def test_cmake_builds_a_firmware_that_fills_the_arena_itself(dedicated, tmp_path):
    need(shutil.which("cmake"), "needs cmake")
    deployed = dedicated.deploy(tmp_path / "project")
    dedicated.check(deployed.program)
    (deployed.path / "example/run.c").write_text(FIRMWARE)
    zig = f'"{sys.executable}" -m ziglang cc {" ".join((*ZIG_CORTEX_M, *STRICT))} -ffreestanding'
    (compiler := tmp_path / "cc").write_text(
        f'#!/bin/sh\nZIG_GLOBAL_CACHE_DIR="{tmp_path}" {zig} "$@"\n'
    )
    compiler.chmod(0o755)
    settings = {
        "SYSTEM_NAME": "Generic",
        "C_COMPILER": compiler,
        "C_COMPILER_FORCED": 1,
        "C_STANDARD_LIBRARIES": f"-nostdlib {TOOLCHAIN.helper_library()}",
    }
    options = [f"-DCMAKE_{key}={value}" for key, value in settings.items()]
    for words in (["-S", deployed.path, "-B", "build", *options], ["--build", "build"]):
        done = subprocess.run(["cmake", *words], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    done = run(tmp_path / "build/run", tmp_path / "out", dedicated.folder / "input-0.raw")
    assert done.returncode == 0
    expected = (dedicated.folder / "results/output-0.raw").read_bytes()
    assert (tmp_path / "out").read_bytes() == expected


def test_a_bundle_of_format_1_deploys(tmp_path):
    need_qemu()
    gives_the_vectors(FORMAT_1, camshaft.deploy(FORMAT_1, tmp_path / "project").program, tmp_path)


def test_an_older_bundle_with_operators_on_the_cpu_must_be_built_again(tmp_path):
    project = Project("ethos-u55-128", with_an_operator_on_the_cpu(), tmp_path)
    project.build = project.build.model_copy(update={"parts": ()})
    with pytest.raises(InputError, match=r"holds .*FLOOR.*Build the bundle again"):
        project.deploy()
