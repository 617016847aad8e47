"""Running a deployed NPU bundle's program on the bundle's test vectors."""

import json
import os
import shutil
import subprocess

from tests.needs import need

STRICT = "-Wall -Wextra -Werror -fsanitize=address,undefined -fno-sanitize-recover=all"
UNOPTIMIZED = "<CMAKE_C_COMPILER> <DEFINES> <INCLUDES> <FLAGS> -O0 -o <OBJECT> -c <SOURCE>"


def run(program, *arguments, **environment):
    """On one core, as the emulator's threads spin on all that they get."""
    cores = sorted(os.sched_getaffinity(0))
    line = ["taskset", "-c", str(cores[os.getpid() % len(cores)]), program, *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, env=os.environ | environment)


def vectors(bundle):
    return sorted(bundle.glob("vectors/input-*.raw"))


def gives_the_vectors(program, bundle, *arguments, **environment):
    """Gives what it printed: the JSON, and its standard error."""
    results = program.parent / "results"
    shutil.rmtree(results, ignore_errors=True)
    line = "--ports", *vectors(bundle), "-o", results, "--json", *arguments
    done = run(program, *line, **environment)
    assert done.returncode == 0, done.stderr
    expected = {path.name: path.read_bytes() for path in bundle.glob("vectors/expected/*")}
    assert expected and {name: (results / name).read_bytes() for name in expected} == expected
    return json.loads(done.stdout), done.stderr


def strictly_built(project, *options):
    """The program by CMake, with warnings as errors and the sanitizers."""
    need(shutil.which("cmake") and shutil.which("g++"), "needs cmake and g++")
    flags = [f"-DCMAKE_C_FLAGS={STRICT}", f"-DCMAKE_CXX_FLAGS={STRICT}"]
    flags.append(f"-DCMAKE_C_COMPILE_OBJECT={UNOPTIMIZED}")
    for line in (["-B", "build", *flags, *options], ["--build", "build"]):
        done = subprocess.run(["cmake", *line], cwd=project, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    return project / "build/run"
