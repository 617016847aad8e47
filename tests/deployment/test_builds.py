"""A project built in other ways than by `deploy`, and for other machines."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import camshaft
from camshaft.backends import backend_for
from camshaft.deployment import write_project
from camshaft.deployment.pipeline import Signature
from camshaft.execute import reference
from camshaft.ir import Graph, build
from camshaft.runtime import Request
from camshaft.targets import load_target
from tests.backends.cpu.test_cpu import backend_with, network
from tests.deployment.projects import as_bytes, frames, outputs_of, played, run
from tests.models import samples
from tests.needs import need

STRICT = "-Wall -Wextra -Werror"
SANITIZED = f"{STRICT} -fsanitize=address,undefined -fno-sanitize-recover=all"
APPLICATION = """
cmake_minimum_required(VERSION 3.16)
project(app C)
add_subdirectory("{project}" track)
add_executable(app application.c)
target_link_libraries(app track_model)
add_executable(run "{project}/example/run.c" "{project}/example/system_posix.c")
target_compile_definitions(run PRIVATE CAMSHAFT_MODEL=track_model)
target_link_libraries(run track_model pthread)
"""
(IMAGE,) = samples(1, 3, 9, 8, count=1)


def cmake(source, folder, *options):
    need(shutil.which("cmake") and shutil.which("gcc"), "needs cmake and gcc")
    for line in (["-S", source, "-B", folder, *options], ["--build", folder]):
        done = subprocess.run(["cmake", *line], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def deployed(backend, graph, folder, core=True):
    (bundle := folder / "bundle").mkdir()
    built = backend.compile(graph, bundle, None)
    built = backend.with_core(graph, bundle, built, None) if core else built
    request = Request(bundle, "net")
    return write_project(backend, built, Signature.of_graph(graph), request, folder / "my net")


def wanted(graph):
    return as_bytes(reference.run(graph, {"image": IMAGE}))


def test_an_application_links_the_library_and_is_clean_under_sanitizers(tracker, project, tmp_path):
    shutil.copy(Path(__file__).with_name("application.c"), tmp_path)
    (tmp_path / "CMakeLists.txt").write_text(APPLICATION.format(project=project.path))
    cmake(tmp_path, tmp_path / "build", f"-DCMAKE_C_FLAGS={SANITIZED}")
    (frame,) = frames(1, seed=70)
    first, second = played(tracker, [frame] * 2)
    fed = b"".join(as_bytes(frame))
    done = subprocess.run([tmp_path / "build/app"], input=fed, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert done.stdout == b"".join(y["picked"].tobytes() for y in (first, second, first))
    options = "--overlap", "--repeat", 2
    _, outputs = outputs_of(tmp_path / "build/run", tmp_path, frame.values(), *options)
    assert outputs == as_bytes(second)


def test_aarch64_is_built_by_deploy_and_by_cmake(tmp_path):
    need(shutil.which("qemu-aarch64"), "needs qemu-user")
    graph = network()
    project = deployed(backend_for(load_target("cpu-aarch64")), graph, tmp_path)
    options = "--overlap", "--repeat", 3
    _, outputs = outputs_of(project.program, tmp_path, [IMAGE], *options, under=["qemu-aarch64"])
    assert (project.machine, project.files, outputs) == ("aarch64", ("run",), wanted(graph))
    old = ["qemu-aarch64", "-cpu", "cortex-a53"]
    assert "lacks" in run(project.program, tmp_path / "input-0.raw", under=old, status=1)[1]

    compiler = tmp_path / "cc"
    compiler.write_text(
        f"#!/bin/sh\nexec {sys.executable} -m ziglang cc -target aarch64-linux-gnu -g0 -rtlib=none "
        '-O2 -DCAMSHAFT_SANITIZED -Wno-unused-command-line-argument "$@"\n'  # which inlines less
    )
    compiler.chmod(0o755)
    cross = "SYSTEM_NAME=Linux", "SYSTEM_PROCESSOR=aarch64", f"C_COMPILER={compiler}"
    options = (f"-DCMAKE_{setting}" for setting in (*cross, f"C_FLAGS={STRICT}"))
    cmake(project.path, tmp_path / "build", *options)
    assert (tmp_path / "build/run").read_bytes()[18] == 183  # the ELF's machine


def test_a_bundle_with_no_core_and_other_kernels_deploys_its_own_c(tmp_path):
    image = build.placeholder("image", IMAGE.shape)
    graph = Graph((image,), {"y": build.transpose(image, build.TO_NHWC)})
    backend = backend_with(tmp_path, 'name = "lanes"')
    compile_ = backend.compile

    def older(graph, folder, sram_bytes):
        built = compile_(graph, folder, sram_bytes)
        with (folder / "source/kernels.c").open("a") as kernels:
            kernels.write("/* of another release */\n")
        return built

    backend.compile = older
    project = deployed(backend, graph, tmp_path, core=False)
    assert "release" in (project.path / "parts/net_part_0/kernels.c").read_text()
    assert outputs_of(project.program, tmp_path, [IMAGE])[1] == wanted(graph)


def test_a_carried_operator_runs_between_two_parts_of_the_c(tmp_path):
    graph = network(carried=True)
    project = deployed(backend_for(load_target("cpu")), graph, tmp_path)
    assert outputs_of(project.program, tmp_path, [IMAGE])[1] == wanted(graph)
    assert "ONNX Runtime" in project.notes[0]


def test_weights_that_are_packed_for_one_machine_are_refused_for_another(tracker, tmp_path):
    other = "aarch64" if "x86_64" in tracker.manifest["compiler"]["runtime"] else "x86_64"
    with pytest.raises(camshaft.InputError, match="packed for"):
        camshaft.deploy(tracker.path, tmp_path, machine=other)
