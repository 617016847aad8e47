"""The cost model against each compiler's own figures, and this CPU's times, on generated networks.

    python benchmarks/compilers.py [--targets NAME ...] [--keep DIR] [--write]

With --write it first fits the figures, and writes them into the built-in target files. Run
silicon.py with --write after a new fit for Hexagon.
"""

import pickle
import tempfile
from itertools import product
from pathlib import Path
from typing import NamedTuple

import common
import numpy as np
from generated_layers import KINDS, generate

from camshaft.backends import backend_for
from camshaft.backends.cpu.host import least_ms
from camshaft.backends.legal import legal
from camshaft.cost.fit import Table, changed, demands, figure, fit, rounded
from camshaft.errors import ToolError
from camshaft.partition import Placement
from camshaft.passes import simplify
from camshaft.quantize.draft import draft, draft_quantizer
from camshaft.quantize.quantizer import PrecisionPlan
from camshaft.targets import BUILTIN, load_target
from camshaft.targets.edit import write_figures
from camshaft.tool import time_limit


class Family(NamedTuple):
    file: str
    rates: tuple[str, ...]  # those that are fitted besides the factors
    fixed: tuple[str, ...] = ()


_FIXED_COSTS = "layer_cycles", "group_cycles"
# A rate is fitted, or else the factors on it: together they would be undetermined.
FAMILIES = {
    "ethos-u55-128": Family("_ethos-u55", _FIXED_COSTS),
    "ethos-u65-512": Family("_ethos-u65", _FIXED_COSTS),
    "ethos-u85-512": Family("_ethos-u85", _FIXED_COSTS),
    "sa8775p": Family(
        "_hexagon",
        (*_FIXED_COSTS, "macs_per_cycle", "bandwidth_gb_s", "call_ms"),
        ("transfers.read", "transfers.wide_stride", "speed.matmul"),
    ),
    "cpu": Family(
        "cpu",
        ("layer_cycles", "macs_per_cycle", "depthwise_macs_per_cycle", "call_ms"),
        ("transfers.wide_stride", "passes.softmax_row"),
    ),
}
# The networks are at 8 bits but for a few nodes, which must not decide these.
OF_OTHER_WIDTHS = {"conversion_passes", "passes.wide", "passes.wide_lookup", "passes.floats"}
OF_OTHER_WIDTHS |= {"speed.w8a16", "speed.fp16", "speed.sparse"}
EACH, MOST_COMPILE_S = 4, 60
PULL, LEAST_FACTOR = 0.03, 0.05
SLIGHT = 0.05  # of a network's time: a layer's error counts against its own time and this


class Reference(NamedTuple):
    placement: Placement  # with the layers' figures, where the compiler has any
    ms: float  # of the engine alone


def quantized(graph, backend):
    """As `camshaft profile --compile` has it."""
    quantizer = draft_quantizer(legal(graph, backend), backend.target.rules)
    return legal(draft(quantizer, PrecisionPlan(quantizer.always_wide)), backend)


def compiled(graph, backend):
    """By the option that a build tries first. None if the figure leaves some work out."""
    if backend.timed:
        return Reference(backend.predicted_placement(graph), least_ms(graph))
    backend = backend.varied(next(iter(backend.variants(graph, None).values())))
    with tempfile.TemporaryDirectory() as scratch, time_limit(MOST_COMPILE_S):
        try:
            build = backend.compile(graph, Path(scratch), None)
        except ToolError as error:
            print(f"A network is left out. {error}", flush=True)
            return None
        placement, latency = backend.reported_placement(graph, Path(scratch), build), build.latency
    ms = latency.ms - latency.call_ms - latency.fallback_ms
    return None if latency.uncosted else Reference(placement, ms)


def references(name, folder, each):
    backend = backend_for(load_target(name))
    for kind, number in product(KINDS, range(each)):
        if not (path := folder / f"{name}.{kind}.{number}.pickle").exists():
            found = compiled(quantized(simplify(generate(kind, number)), backend), backend)
            nodes = (
                found and found.placement.graph.nodes
            )  # in order, so that pickle need not recurse
            path.write_bytes(pickle.dumps((nodes, found and tuple(found))))
        if found := pickle.loads(path.read_bytes())[1]:
            yield Reference(*found)


def fitted(family, engine, table, found):
    """To each network's time, and to each layer's where there is one."""
    totals_ms = np.array([x.ms for x in found])
    layers = ((x.placement.figures, x.placement.graph.operations) for x in found)
    layers_ms = np.array([own[node].ms for own, nodes in layers for node in nodes if node in own])

    def errors(figures):
        tried = changed(engine, figures)
        of_networks = np.log(table.networks_ms(tried) / totals_ms)
        if not layers_ms.size:
            return of_networks
        whole_ms = totals_ms[table.owners]
        ratios = (table.layers_ms(tried) + SLIGHT * whole_ms) / (layers_ms + SLIGHT * whole_ms)
        weights = np.sqrt(layers_ms / whole_ms + SLIGHT**2)
        return np.concatenate([of_networks, weights * np.log(ratios)])

    keys = sorted({key for term in table.terms for key in term[1:]} - OF_OTHER_WIDTHS)
    start = {key: max(figure(engine, key) or 0, LEAST_FACTOR) for key in keys}
    start |= {key: figure(engine, key) for key in family.rates}
    return rounded(fit(errors, {k: x for k, x in start.items() if k not in family.fixed}, PULL))


def study(name, folder, each, write):
    """A family's file has the structure that its members share, and the figures of the compiler."""
    family, found = FAMILIES[name], list(references(name, folder, each))
    path = BUILTIN / f"{family.file}.toml"
    target = load_target(path if family.file == "_hexagon" else name)
    table, engine = Table(demands(x.placement, target) for x in found), target.engine
    if target.backend == "ethosu":  # Vela's cycles have no call
        engine = changed(engine, {"call_ms": 0})
    if write:
        write_figures(path, figures := fitted(family, engine, table, found))
        engine = changed(engine, figures)
    ratios = table.networks_ms(engine) / [x.ms for x in found]
    error, within = np.median(abs(ratios - 1)), np.mean(abs(np.log2(ratios)) <= 1)
    common.record("compilers", (name,), networks=len(found), error=error, within_2x=within)


def main():
    parser = common.parser(__doc__)
    common.add_choices(parser, "--targets", FAMILIES, default=list(FAMILIES))
    parser.add_argument("--each", type=int, default=EACH, help="networks of each kind")
    parser.add_argument("--write", action="store_true", help="fits the target files")
    asked = parser.parse_args()
    with common.folder(asked.keep) as folder, np.errstate(all="ignore"):
        for name in asked.targets:
            study(name, folder, asked.each, asked.write)


if __name__ == "__main__":
    main()
