"""What each kind of work costs on Hexagon, from Qualcomm's cycle estimates for single operators.

    python benchmarks/silicon_passes.py

No published latency enters these. Exits with 1 if the target files have other figures.
"""

import tempfile
from functools import cache, partial
from pathlib import Path
from statistics import median

import common
from silicon_fit import changed, differences
from silicon_networks import blocks, quantized
from silicon_networks.blocks import conv, width

from camshaft.backends import backend_for
from camshaft.backends.legal import legal
from camshaft.cost.work import count_work
from camshaft.ir import Graph, build, ops
from camshaft.targets import load_target

TARGET = "sa8775p"
SHAPES = (64, 64), (48, 128), (32, 256)  # the side, and the channels: each fits in the VTCM
REPEATS = 4
VECTOR_BYTES = 128  # one pass is a cycle for each of the 1024-bit vectors


def _nothing(x):
    return x


def _layer(x, **settings):
    return conv(x, width(x), 3 if settings else 1, **settings)


def _halves(join, short=0):
    return lambda x: join(*(conv(x, width(x) // 2 - short) for _ in range(2)))


def _reshaped(x):
    return build.reshape(x, (1, x.shape[1] // 2, -1, width(x)))


def _shuffled(x):
    return build.take(x, 3, [i // 2 + i % 2 * width(x) // 2 for i in range(width(x))])


# What is timed, and what is taken off that.
PROBES = {
    "lookup": (lambda x: build.unary("silu", x), _nothing),
    "pool": (lambda x: blocks.pool(x, 3, 1, 1), _nothing),
    "reduce": (lambda x: blocks.mul(x, blocks.mean(x)), _nothing),
    "softmax": (lambda x: build.apply(ops.Softmax(), x), _nothing),
    "layer_norm": (lambda x: build.apply(ops.LayerNorm(1e-5), x), _nothing),
    "bilinear": (lambda x: blocks.resized(blocks.pool(x, 1, 2), x), _nothing),
    "move": (_halves(blocks.concat), _halves(blocks.add)),
    "realign": (_halves(blocks.concat, short=4), _halves(blocks.add)),
    "reshape": (_reshaped, _nothing),
    "transpose": (lambda x: build.transpose(x, (0, 2, 1, 3)), _nothing),
    "shuffle": (lambda x: build.transpose(x, (0, 3, 1, 2)), _nothing),
    "gather": (_shuffled, _nothing),
    "dilation": (partial(_layer, dilation=4), partial(_layer, dilation=1)),
}


def chain(probe, side, channels):
    """Layers between the probes keep the compiler from merging them."""
    image = build.placeholder("image", (1, side, side, channels))
    x = conv(image, channels)
    for _ in range(REPEATS):
        x = conv(probe(x), channels)
    return Graph((image,), {"y": x})


def vendor_build(graph, precision="w8a8"):
    """By the compiler's option that a build tries first."""
    backend = backend_for(load_target(TARGET))
    graph = legal(quantized(legal(graph, backend), backend.target.rules, precision), backend)
    options = next(iter(backend.variants(graph, None).values()))
    with tempfile.TemporaryDirectory() as folder:
        return backend.varied(options).compile(graph, Path(folder), None)


@cache
def chain_cycles(probe, shape):
    return vendor_build(chain(probe, *shape)).latency.cycles


def cycles(probe, rest, shape):
    return max(chain_cycles(probe, shape) - chain_cycles(rest, shape), 0) / REPEATS


def elements(probe, shape, kind, passes):
    """What the model counts for the probe's chain, if this kind takes so many passes."""
    target = changed(load_target(TARGET), {f"passes.{kind}": passes})
    works = count_work(chain(probe, *shape), target, (), 0, "w8a8")
    return sum(work.elements for work in works.values()) / REPEATS


def passes(kind, shape):
    probe, rest = PROBES[kind]
    one_pass = elements(probe, shape, kind, 1) - elements(probe, shape, kind, 0)
    return cycles(probe, rest, shape) * VECTOR_BYTES / one_pass


def constants():
    yield "layer_cycles", cycles(_layer, _nothing, (7, 64))
    grouped = [(partial(_layer, groups=n), _nothing, (14, 16 * n)) for n in (8, 16, 32)]
    yield "group_cycles", median(cycles(*x) / n for x, n in zip(grouped, (8, 16, 32), strict=True))
    for kind in PROBES:
        yield f"passes.{kind}", median(passes(kind, shape) for shape in SHAPES)


def main():
    found = {key: float(f"{value:.2g}") for key, value in constants()}
    common.record("silicon_passes", (TARGET,), **found)
    common.exit_with(differences(TARGET, found))


if __name__ == "__main__":
    main()
