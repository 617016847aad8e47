import platform
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from subprocess import PIPE

import numpy as np
import pytest

from camshaft.backends import backend_for
from camshaft.codegen import Toolchain, Tuning, host_isas, lower
from camshaft.codegen.source import write_source
from camshaft.codegen.toolchain import LINK_FLAGS
from camshaft.errors import InputError
from camshaft.execute import reference
from camshaft.ir import FLOAT, Graph, Node, Rounding, Window, build, exact, ops
from camshaft.targets import load_target
from tests.execute.test_native import opaque
from tests.needs import need
from tests.quantized_nodes import KINDS, Maker, followed, graph_of, random_feeds, splined

ZIG = [sys.executable, "-m", "ziglang", "cc"]
HOSTILE = '*/ #error "\\\n??/ \0 %s $name é /*'


def network(seed=0, name="image", carried=False):
    m = Maker(seed, 8)
    image = build.placeholder(name, (1, 3, 9, 8))
    x = build.convert(build.transpose(image, build.TO_NHWC), m.element())
    x = m.weighted(ops.Conv(Window((3, 3), pads=(1, 1, 1, 1))), x, (19, 3, 3, 3))
    x = Node(ops.Unary("silu"), (x,), m.element(), sources=(name,))
    y = build.transpose(build.convert(x, FLOAT), build.TO_NCHW)
    if carried:
        y = replace(opaque("Asinh", y, y.shape), sources=(f"{name} odd",))
    return Graph((image,), {f"{name} out": y})


def rectified_conv(m, channels, groups=1, size=(9, 11)):
    """With a table after it."""
    op = ops.Conv(Window((3, 3), pads=(1, 1, 1, 1)), groups)
    x = m.weighted(op, m.input((1, *size, channels)), (channels, 3, 3, channels // groups))
    return Node(ops.Unary("silu"), (replace(x, op=replace(op, clamp=(0.0, 6.0))),), m.element())


def every_operator(rounding):
    makers = [Maker(7, 8), Maker(8, 16)]
    makers[1].count = 10_000
    kinds = [kind for kind in KINDS if not isinstance(KINDS[kind](makers[0]).op, ops.Unary)]
    nodes = [KINDS[kind](m) for m in makers for kind in [*kinds, "silu"] * 2]
    wide = makers[0].weighted(ops.Conv(), makers[0].image(5), (31, 1, 1, 5))
    rectified = [rectified_conv(makers[0], 21, groups) for groups in (1, 21)]
    fused = [followed(makers[0], kind, 48, 3) for kind in ("prelu", "add")]
    fused += [splined(KINDS[kind](makers[1])) for kind in ("conv", "add")]
    return graph_of(*nodes, wide, *rectified, *fused, *not_quantized(), rounding=rounding)


def not_quantized():
    """Floats and plain integers, on whose values no step rounds otherwise than the reference."""
    m = Maker(9, 8)
    m.count = 20_000
    x = build.binary("add", build.unary("round", m.input((1, 5, 7, 19), FLOAT)), 0)  # never -0
    whole = build.convert(x, exact.INT64)
    quotient = build.apply(ops.Exact("div"), whole, build.apply(ops.Exact("sum", (3,)), whole))
    return [
        build.conv(x, m.rng.integers(-3, 4, (21, 3, 3, 19)), window=Window(pads=(1, 1, 1, 1))),
        build.conv(x, m.rng.integers(-3, 4, (19, 2, 2, 1))),
        build.apply(ops.MatMul(), x, build.transpose(x, (0, 1, 3, 2))),
        build.binary("div", x, build.reduce("max", x, [1, 2])),
        *(build.unary("round", build.unary(name, x)) for name in ("exp", "sin", "erf", "softplus")),
        build.apply(ops.Exact("less"), quotient, whole),
        build.apply(ops.ArgMax(), whole),
    ]


def backend_with(tmp_path, options, extends="cpu"):
    path = tmp_path / "board.toml"
    path.write_text(f'extends = "{extends}"\n[options]\n{options}')
    return backend_for(load_target(path))


def built_and_checked(backend, graph, folder):
    folder.mkdir(exist_ok=True)
    made, feeds = backend.compile(graph, folder, None), random_feeds(graph)
    (outputs,) = backend.run_artifact(folder, made, [feeds])
    np.testing.assert_equal(outputs, reference.run(graph, feeds))
    return made


@pytest.fixture
def cpu():
    return backend_for(load_target("cpu"))


def test_a_build_takes_the_sources_own_tensors_and_is_measured(cpu, tmp_path):
    made = built_and_checked(cpu, network(), tmp_path / "a folder")
    assert (made.latency.source, made.fallback) == ("measured", ())
    (port,) = made.io.inputs
    assert (port.shape, port.dtype, port.scale, port.transpose) == (
        (1, 3, 9, 8),
        "float32",
        1,
        None,
    )
    assert made.memory.sram_bytes > 9 * 8 * 19
    assert all((tmp_path / "a folder" / path).is_file() for path in made.files.values())


def test_a_rebuilt_library_is_not_stale(cpu, tmp_path):
    for seed in (1, 2):
        built_and_checked(cpu, network(seed), tmp_path)


def test_hostile_names_stay_text_and_a_fallback_is_listed_and_run(cpu, tmp_path):
    made = built_and_checked(cpu, network(name=HOSTILE, carried=True), tmp_path)
    assert [(x.node, x.op) for x in made.fallback] == [(f"{HOSTILE} odd", "Asinh")]
    assert '#error "\\' not in (tmp_path / made.files["api"]).read_text()


def test_floats_and_integers_need_no_callback_and_float_layers_are_noted(tmp_path):
    backend = backend_with(tmp_path, 'machine = "x86_64"\nisa = "avx2"')
    made = built_and_checked(backend, graph_of(*not_quantized()), tmp_path)
    assert not made.fallback
    assert "_HOST_NODES 0" in (tmp_path / made.files["api"]).read_text()
    assert made.notes[-1].startswith("100.0% of the MACs are not quantized")


def test_the_recorded_options_rebuild_the_library(cpu, tmp_path):
    graph = network()
    made, feeds = cpu.compile(graph, tmp_path, None), random_feeds(graph)
    (tmp_path / made.files["artifact"]).unlink()
    files = [made.files["compiler_input"], "-o", made.files["artifact"]]
    subprocess.run([*ZIG, *made.compiler.options, *files], cwd=tmp_path, check=True)
    np.testing.assert_equal(
        cpu.run_artifact(tmp_path, made, [feeds]), [reference.run(graph, feeds)]
    )


@pytest.mark.parametrize("isa", host_isas(), ids=lambda isa: isa.name)
def test_the_kernels_need_no_c_library(isa, tmp_path):
    need(sys.platform == "linux", "needs Linux")
    toolchain = Toolchain(isa)
    link = [*LINK_FLAGS, "-Wl,-z,defs", toolchain.kernel_object(), "-o", "kernels.so"]
    toolchain.run(link, tmp_path)


def test_a_damaged_library_is_named(cpu, tmp_path):
    made = cpu.compile(network(), tmp_path, None)
    (tmp_path / made.files["artifact"]).write_text("not a library")
    with pytest.raises(InputError, match=r"libmodel\.so cannot be loaded"):
        cpu.run_artifact(tmp_path, made, [])


PROGRAM = """
#include <stdio.h>
#include "lanes.h"
static float image[3 * 9 * 8], result[19 * 9 * 8];
static _Alignas(64) char arena[LANES_ARENA_BYTES];
int main(void) {
    const void *inputs[LANES_INPUTS] = {image};
    void *outputs[LANES_OUTPUTS] = {result};
    if (!fread(image, sizeof image, 1, stdin)) return 1;
    if (lanes_run(inputs, outputs, arena, NULL, NULL)) return 2;
    return !fwrite(result, sizeof result, 1, stdout);
}
"""


def test_a_c_program_uses_the_header_with_the_users_own_compiler(tmp_path):
    need(shutil.which("gcc") and sys.platform == "linux", "needs gcc")
    graph, feeds = network(), random_feeds(network())
    backend = backend_with(tmp_path, 'name = "lanes"\ncompiler = ["gcc"]\nisa = "portable"')
    assert built_and_checked(backend, graph, tmp_path).compiler.name == "gcc"
    (tmp_path / "main.c").write_text(PROGRAM)
    line = ["gcc", "-Wall", "-Werror", "-Isource", "main.c", "./liblanes.so", "-o", "main"]
    subprocess.run(line, cwd=tmp_path, check=True)
    printed = subprocess.check_output(["./main"], cwd=tmp_path, input=feeds["image"].tobytes())
    assert printed == reference.run(graph, feeds)["image out"].tobytes()


TWO_MODELS = """
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include "lanes/source/lanes.h"
#include "signs/source/signs.h"
static float image[3 * 9 * 8], results[2][19 * 9 * 8];
static _Alignas(64) char lanes_arena[LANES_ARENA_BYTES], signs_arena[SIGNS_ARENA_BYTES];
static const void *inputs[] = {image};
static lanes_progress progress;
static void *share(void *output) {
    return lanes_share(inputs, &output, lanes_arena, NULL, NULL, &progress) ? output : NULL;
}
int main(void) {
    pthread_t helper;
    void *output = results[1];
    if (!lanes_supported() || !signs_supported() || !fread(image, sizeof image, 1, stdin)) return 1;
    if (pthread_create(&helper, NULL, share, results[0]) || share(results[0])) return 2;
    if (pthread_join(helper, NULL) || signs_run(inputs, &output, signs_arena, NULL, NULL)) return 3;
    return !fwrite(results, sizeof results, 1, stdout);
}
"""


def test_two_static_libraries_link_together_and_threads_share_a_run(tmp_path):
    need(shutil.which("gcc") and sys.platform == "linux", "needs gcc")
    graphs, feeds, archives = [network(1), network(2)], random_feeds(network()), []
    for name, graph, isa in zip(["lanes", "signs"], graphs, host_isas() * 2, strict=False):
        (tmp_path / name).mkdir()
        backend = backend_with(tmp_path, f'name = "{name}"\nisa = "{isa.name}"')
        files = backend.compile(graph, tmp_path / name, None).files
        archives.append(f"{name}/{files['static_library']}")
    (tmp_path / "main.c").write_text(TWO_MODELS)
    line = ["gcc", "-Wall", "-Wextra", "-Werror", "-pthread", "main.c", *archives, "-o", "main"]
    subprocess.run(line, cwd=tmp_path, check=True)
    printed = subprocess.check_output(["./main"], cwd=tmp_path, input=feeds["image"].tobytes())
    assert printed == b"".join(reference.run(x, feeds)["image out"].tobytes() for x in graphs)


POOL = """
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include "model.h"
static float image[3 * 9 * 8], results[2][19 * 9 * 8];
static _Alignas(64) char arena[MODEL_ARENA_BYTES];
static model_pool pool;
static void *serve(void *unused) { return model_pool_serve(&pool), unused; }
int main(void) {
    pthread_t helpers[3];
    const void *inputs[] = {image};
    void *alone = results[0], *shared = results[1];
    if (!fread(image, sizeof image, 1, stdin) || model_run(inputs, &alone, arena, 0, 0)) return 1;
    for (int i = 0; i < 3; i++) pthread_create(helpers + i, NULL, serve, NULL);
    for (int i = 0; i < 500; i++) {
        memset(shared, 0, sizeof results[1]);
        if (model_pool_run(inputs, &shared, arena, 0, 0, &pool)) return 2;
        if (memcmp(alone, shared, sizeof results[1])) return 3;
        if (i % 50 == 0) usleep(500);
    }
    puts("idle"), fflush(stdout), getchar();
    model_pool_stop(&pool);
    for (int i = 0; i < 3; i++) pthread_join(helpers[i], NULL);
    return 0;
}
"""


def test_a_pool_shares_runs_and_sleeps_between_them(cpu, tmp_path):
    need(shutil.which("gcc") and sys.platform == "linux", "needs gcc")
    archive = cpu.compile(network(), tmp_path, None).files["static_library"]
    (tmp_path / "main.c").write_text(POOL)
    line = ["gcc", "-Wall", "-Werror", "-pthread", "-Isource", "main.c", archive, "-o", "main"]
    subprocess.run(line, cwd=tmp_path, check=True)
    with subprocess.Popen([tmp_path / "main"], stdin=PIPE, stdout=PIPE, bufsize=0) as program:
        program.stdin.write(random_feeds(network())["image"].tobytes())
        assert program.stdout.readline() == b"idle\n"
        threads = list(Path(f"/proc/{program.pid}/task").glob("*/status"))

        def asleep():
            time.sleep(0.01)
            return all("(sleeping)" in status.read_text() for status in threads)

        assert len(threads) == 4 and any(asleep() for _ in range(3000))
    assert program.returncode == 0


SANITIZED = """
#include <stdio.h>
#include <stdlib.h>
#include "model.h"
int main(void) {
    static const size_t sizes[] = {SIZES};
    void *ports[MODEL_INPUTS + MODEL_OUTPUTS], *arena = malloc(MODEL_ARENA_BYTES);
    for (int i = 0; i < MODEL_INPUTS + MODEL_OUTPUTS; i++) ports[i] = malloc(sizes[i]);
    for (int i = 0; i < MODEL_INPUTS; i++)
        if (!fread(ports[i], sizes[i], 1, stdin)) return 1;
    int status = model_run((const void **)ports, ports + MODEL_INPUTS, arena, NULL, NULL);
    for (int i = MODEL_INPUTS; i < MODEL_INPUTS + MODEL_OUTPUTS; i++)
        fwrite(ports[i], sizes[i], 1, stdout);
    return status;
}
"""


def test_the_source_is_clean_under_warnings_and_sanitizers(tmp_path):
    need(shutil.which("gcc") and sys.platform == "linux", "needs gcc")
    graph, isa = every_operator(Rounding.TFLITE), host_isas()[-2:][0]  # AVX2, if it is here
    program, feeds = lower(graph, isa, tuning=Tuning(tile_size=lambda node: 4)), random_feeds(graph)
    write_source(program, "model", tmp_path)
    sizes = [x.nbytes for x in (*graph.inputs, *graph.outputs.values())]
    (tmp_path / "main.c").write_text(SANITIZED.replace("SIZES", ",".join(map(str, sizes))))
    checks = ["-Wall", "-Wextra", "-Werror", "-fsanitize=address,undefined", "-O0"]
    line = [*checks, "-fno-sanitize-recover=all", "main.c", "model.c", "-o", "main"]
    Toolchain(isa, command=("gcc",)).run(line, tmp_path)
    printed = subprocess.check_output(
        [tmp_path / "main"],
        input=b"".join(value.tobytes() for value in feeds.values()),
        env={"ASAN_OPTIONS": "detect_leaks=0"},
    )
    assert printed == b"".join(value.tobytes() for value in reference.run(graph, feeds).values())


def test_weights_grow_only_within_their_spare_memory_and_the_arena_within_its_budget(tmp_path):
    graph = graph_of(rectified_conv(Maker(0, 8), 64, size=(24, 24)))
    options = 'machine = "x86_64"\nisa = "avx2"\n'
    lean = backend_with(tmp_path, options + "spare_weight_mib = 0").compile(graph, tmp_path, None)
    backend = backend_with(tmp_path, options)
    assert backend.compile(graph, tmp_path, None).memory.weight_bytes > 4 * 64 * 9 * 64
    assert lean.memory.weight_bytes < 1.1 * 64 * 9 * 64
    budget = lean.memory.sram_bytes
    assert backend.compile(graph, tmp_path, budget).memory.sram_bytes <= budget


def test_a_library_for_another_machine_is_estimated_and_its_c_is_run(tmp_path):
    made = built_and_checked(backend_for(load_target("cpu-aarch64")), network(), tmp_path)
    assert made.latency.source == "model-estimate"
    assert (tmp_path / made.files["artifact"]).read_bytes()[18:20] == b"\xb7\0"  # EM_AARCH64


@pytest.mark.parametrize("isa", ["avx512-vnni", "amx"])
def test_a_bundle_for_a_newer_processor_runs_on_an_older(isa, tmp_path, monkeypatch):
    backend = backend_with(tmp_path, f'machine = "x86_64"\nisa = "{isa}"')
    monkeypatch.setattr("camshaft.backends.library.host_isas", lambda: host_isas()[-1:])
    graph = graph_of(rectified_conv(Maker(0, 8), 64, size=(9, 21)))
    assert "rebuilt" in built_and_checked(backend, graph, tmp_path).notes[0]
    assert (".slab" in (tmp_path / "source/model.c").read_text()) == (isa == "amx")


RUN_TWICE = """
#include "model.h"
static float image[3 * 9 * 8], result[19 * 9 * 8];
static char arena[MODEL_ARENA_BYTES];
int main(void) {
    const void *inputs[] = {image};
    void *outputs[] = {result};
    int refused = 0;
    for (int i = 0; i < 2; i++)
        refused += model_run(inputs, outputs, arena, 0, 0) == MODEL_UNSUPPORTED;
    return 10 * refused + model_supported();
}
"""


@pytest.mark.parametrize(
    ("isa", "processor", "status"),
    [
        ("avx2", "Nehalem", 20),
        ("avx2", "Haswell", 1),
        ("avx512-vnni", "Haswell", 20),
        ("amx", "Haswell", 20),
    ],
)
def test_a_run_on_an_older_processor_is_refused(isa, processor, status, tmp_path):
    here = platform.machine() == "x86_64" and shutil.which("gcc")
    need(here and shutil.which("qemu-x86_64"), "needs x86-64, gcc and qemu-x86_64")
    backend = backend_with(tmp_path, f'machine = "x86_64"\nisa = "{isa}"')
    archive = backend.compile(network(), tmp_path, None).files["static_library"]
    (tmp_path / "main.c").write_text(RUN_TWICE)
    subprocess.run(["gcc", "-Isource", "main.c", archive, "-o", "main"], cwd=tmp_path, check=True)
    line = ["qemu-x86_64", "-cpu", processor, tmp_path / "main"]
    assert subprocess.run(line, check=False).returncode == status


# With no C library at hand for AArch64, it starts itself and makes its own system calls.
BARE_PROGRAM = """
#include "model.h"
static char arena[MODEL_ARENA_BYTES], data[1 << 23];
static long call(long number, long a, void *b, long c) {
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x2 __asm__("x2") = c;
    register void *x1 __asm__("x1") = b;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2) : "memory");
    return x0;
}
void _start(void) {
    static const long at[] = {OFFSETS};
    void *ports[MODEL_INPUTS + MODEL_OUTPUTS];
    for (int i = 0; i < MODEL_INPUTS + MODEL_OUTPUTS; i++) ports[i] = data + at[i];
    call(63, 0, data, at[MODEL_INPUTS]);
    long status = model_run((const void **)ports, ports + MODEL_INPUTS, arena, 0, 0);
    if (status == MODEL_UNSUPPORTED && !model_supported()) call(93, 77, 0, 0);
    call(64, 1, ports[MODEL_INPUTS], at[MODEL_INPUTS + MODEL_OUTPUTS] - at[MODEL_INPUTS]);
    call(93, status, 0, 0);
}
"""


@pytest.mark.parametrize("rounding", Rounding)
def test_every_operator_on_aarch64(rounding, tmp_path):
    need(shutil.which("qemu-aarch64"), "needs qemu-aarch64")
    graph = every_operator(rounding)
    backend, feeds = backend_for(load_target("cpu-aarch64")), random_feeds(graph)
    made = backend.compile(graph, tmp_path, None)
    offsets = np.cumsum([0, *(x.nbytes for x in (*graph.inputs, *graph.outputs.values()))])
    (tmp_path / "main.c").write_text(BARE_PROGRAM.replace("OFFSETS", ",".join(map(str, offsets))))
    files = ["main.c", made.files["static_library"]]
    flags = ["-nostdlib", "-Isource", "-o", "main"]
    backend.toolchain.run([*flags, *files], tmp_path)
    (tmp_path / "in").write_bytes(b"".join(value.tobytes() for value in feeds.values()))
    with (tmp_path / "in").open("rb") as given, (tmp_path / "out").open("wb") as taken:
        subprocess.run(["qemu-aarch64", tmp_path / "main"], stdin=given, stdout=taken, check=True)
    older = ["qemu-aarch64", "-cpu", "cortex-a53", tmp_path / "main"]
    assert subprocess.run(older, stdin=subprocess.DEVNULL, check=False).returncode == 77
    expected = b"".join(value.tobytes() for value in reference.run(graph, feeds).values())
    np.testing.assert_array_equal(
        np.fromfile(tmp_path / "out", "u1"), np.frombuffer(expected, "u1")
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ('isa = "avx3"', "Did you mean 'avx2'"),
        ('machine = "aarch64"\nisa = "avx2"', "not for aarch64"),
        ('name = "a b"', "name"),
        ('name = "kernels"', "choose another name"),
        ('compiler = ["no-such-cc"]', "no-such-cc"),
        ('isas = "avx2"', "Did you mean 'isa'"),
    ],
)
def test_bad_options(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        backend_with(tmp_path, options).require_tools()


def test_only_what_has_no_integer_form_is_refused(cpu):
    x = build.placeholder("x", (4,))
    assert cpu.check_support(build.binary("div", x, x)) == "it has no integer form"
    assert cpu.check_support(build.binary("mul", x, x)) is None
