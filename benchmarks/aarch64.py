"""Instructions on qemu's AArch64, with the dot product and with i8mm.

    python benchmarks/aarch64.py [--models NAME ...] [--kernels N]

Exits with 1 if an output is not LiteRT's. The counts are exact, and repeat on any host.
"""

import subprocess
from collections import Counter

import common
import numpy as np

from camshaft.backends import backend_for
from camshaft.backends.legal import legal
from camshaft.execute.litert_process import simulate
from camshaft.formats import tflite
from camshaft.passes import simplify
from camshaft.targets import load_target

ISAS = ("neon-dotprod", "neon-i8mm")
MODELS = {
    path.stem.removesuffix("_int8"): path
    for pattern in ("mlperf_tiny/*_int8.tflite", "mobilenet_v2_int8.tflite")
    for path in sorted((common.CORPUS / "models").glob(pattern))
}
# With no C library at hand, it starts itself and makes its own system calls.
PROGRAM = """
#include "model.h"
static _Alignas(64) char arena[MODEL_ARENA_BYTES], x[X_BYTES], y[Y_BYTES];
static void call(long number, long a, void *b, long c) {
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x2 __asm__("x2") = c;
    register void *x1 __asm__("x1") = b;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2) : "memory");
}
void _start(void) {
    call(63, 0, x, sizeof x);
    long status = model_run((const void *[]){x}, (void *[]){y}, arena, 0, 0);
    call(64, 1, y, sizeof y);
    call(93, status, 0, 0);
}
"""


def counted(log):
    """By function. qemu lists a block when it translates it, and names it each time it runs."""
    sizes, runs, size = {}, Counter(), 0
    for line in log:
        if line.startswith(b"Trace"):
            runs[line] += 1
            if size:
                sizes[line], size = size, 0
        else:
            size += line.startswith(b"0x")
    found = Counter()
    for line, count in runs.items():
        found[line.partition(b"] ")[2].strip().decode()] += count * sizes[line]
    return found


def run(backend, graph, sample, folder):
    """Gives the instructions of each function, and the output's bytes."""
    archive = backend.compile(graph, folder, None).files["static_library"]
    (y,), given, taken = graph.outputs.values(), folder / "x.raw", folder / "y.raw"
    (folder / "main.c").write_text(PROGRAM)
    flags = [f"-DX_BYTES={sample.nbytes}", f"-DY_BYTES={y.nbytes}", "-nostdlib", "-Isource"]
    backend.toolchain.run([*flags, "main.c", archive, "-o", "main"], folder)
    sample.tofile(given)
    line = ["qemu-aarch64", "-d", "in_asm,exec,nochain", folder / "main"]
    with (
        given.open("rb") as x,
        taken.open("wb") as out,
        subprocess.Popen(line, stdin=x, stdout=out, stderr=subprocess.PIPE) as qemu,
    ):
        return counted(qemu.stderr), taken.read_bytes()


def backend_with(isa):
    target = load_target("cpu-aarch64")
    return backend_for(target.model_copy(update={"options": target.options | {"isa": isa}}))


def measure(name, folder, kernels):
    """Records a model's row, and gives what it missed."""
    graph = legal(simplify(tflite.read(MODELS[name])), backend_with(ISAS[0]))
    (x,) = graph.inputs
    sample = np.random.default_rng(0).integers(0, 256, x.shape).astype(x.element.dtype)
    ((expected,),) = simulate(MODELS[name], [[sample]])
    row, misses = {}, []
    for isa in ISAS:
        (built := folder / name / isa).mkdir(parents=True)
        counts, found = run(backend_with(isa), graph, sample, built)
        row[isa.removeprefix("neon-")] = counts.total()
        for function, count in counts.most_common(kernels):
            print(f"{count:12,} {function}")
        if found != expected.tobytes():
            misses.append(f"{name} differs from LiteRT's reference kernels with {isa}.")
    common.record("aarch64", (name,), macs=graph.macs, **row)
    return misses


def main():
    parser = common.parser(__doc__, MODELS, keep=False)
    parser.add_argument("--kernels", type=int, default=0, help="lists the N that take the most")
    arguments = parser.parse_args()
    with common.folder(None) as folder:
        misses = [x for name in arguments.models for x in measure(name, folder, arguments.kernels)]
    common.exit_with(misses)


if __name__ == "__main__":
    main()
