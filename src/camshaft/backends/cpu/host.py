"""The rates of this machine's core, from the times of four small networks on the kernels."""

import json
import platform
from functools import partial
from time import thread_time
from timeit import repeat

import numpy as np

from camshaft import cache
from camshaft.codegen import Isa, Toolchain
from camshaft.cost.fit import Table, changed, demands, refitted, rounded, slowed
from camshaft.execute.native import Native
from camshaft.ir import Graph, Node, Window, build, ops
from camshaft.partition import Placement
from camshaft.quantize.draft import draft, draft_quantizer
from camshaft.quantize.quantizer import PrecisionPlan
from camshaft.targets import Target

CACHE = "tuning"
RUNS = 15
FITTED_LANES = 16  # of the instruction set that the target's file describes
PULL = 0.2  # four times cannot decide every rate


def on_this_host(target: Target, isa: Isa) -> Target:
    """The target with this host's rates. Measured ones are cached, so that estimates repeat.

    Compiling the kernels takes longer than a profile may, so until then their width decides.
    """
    toolchain, engine = Toolchain(isa), target.engine
    key = platform.node(), cache.code_hash(), toolchain.entry_point, engine.model_dump_json()
    if stored := cache.read(key, CACHE):
        figures = json.loads(stored)
    elif cache.holds(".so", toolchain.key):
        graphs = probes(target)
        table = Table(demands(Placement(x, {}), target) for x in graphs)
        times_ms = [least_ms(x, isa.name) for x in graphs]
        figures = rounded(refitted(engine, table.networks_ms, times_ms, PULL))
        cache.write(key, json.dumps(figures).encode(), CACHE)
    else:
        figures = slowed(engine, FITTED_LANES / isa.lanes * isa.dot4_cost)
    return changed(target, {"engine": changed(engine, figures)})


def least_ms(graph: Graph, isa: str | None = None) -> float:
    """Of CPU time, as other work may be running."""
    feeds = {x.name: np.full(x.shape, 0, x.element.dtype) for x in graph.inputs}
    run = partial(Native(graph, isa).run, feeds)
    return 1e3 * min(repeat(run, timer=thread_time, number=1, repeat=RUNS))


def probes(target: Target) -> list[Graph]:
    """Mostly matrix products; 3x3 layers; thin and depthwise layers; norms and softmax."""
    random = np.random.default_rng(0)

    def conv(x: Node, outputs: int, kernel: int = 1, groups: int = 1) -> Node:
        weights = random.standard_normal((outputs, kernel, kernel, x.shape[3] // groups))
        return build.conv(x, weights, window=Window(pads=(kernel // 2,) * 4))

    def inverted(x: Node) -> Node:
        y = build.unary("silu", conv(build.unary("silu", conv(x, 96)), 96, 3, groups=96))
        return build.binary("add", x, conv(y, x.shape[3]))

    def normalised(x: Node) -> Node:
        return build.apply(ops.Softmax(), conv(build.apply(ops.LayerNorm(1e-5), x), x.shape[3]))

    blocks = (
        (partial(conv, outputs=384), 16, 384),
        (partial(conv, outputs=64, kernel=3), 40, 64),
        (inverted, 56, 24),
        (normalised, 32, 96),
    )
    graphs = []
    for block, side, channels in blocks:
        image = build.placeholder("x", (1, side, side, 16))
        y = conv(block(block(conv(image, channels))), 16)
        quantizer = draft_quantizer(Graph((image,), {"y": y}), target.rules)
        graphs.append(draft(quantizer, PrecisionPlan(quantizer.always_wide)))
    return graphs
