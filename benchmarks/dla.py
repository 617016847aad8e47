"""The suite on Orin's DLA: NVIDIA's documented rules, the accuracy budget, and what falls back.

    python benchmarks/dla.py [--models NAME ...] [--effort LEVEL] [--keep DIR [--reuse]]

The rules are checked on each bundle's files, by code that shares nothing with the back end. The
drop is scored twice: by the simulator, and from those files as TensorRT is documented to round
them. Exits with 1 if a rule is broken, if a budget is missed, or if a model that should map wholly
does not.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import common
from common import COST_HEADS, RECIPES

from camshaft import load
from camshaft.backends import ports
from camshaft.backends.nvidia.emulator import Emulator

sys.path.append(str(Path(__file__).resolve().parents[1]))
from tests.backends.nvidia import documented

WHOLE = ("espnet", "resnet18", "yolox_nano")
HEADS = (
    "Model",
    "Broken rules",
    "Layers",
    "In FP16",
    "On the GPU",
    "DLA subgraphs",
    "Drop, simulator",
    "Drop, files",
    "Estimate, ms",
)


def drop_of_files(name, folder, manifest):
    """On the whole validation set, through the ports as the manifest gives them."""
    bundle, emulator = load(folder), Emulator(folder, manifest.compiler.options)
    graph = bundle._simulator.graph

    def run(feeds):
        stored = emulator.run(manifest.io, ports.encode(manifest.io.inputs, feeds, graph))
        return ports.decode(manifest.io.outputs, stored, graph)

    job = common.open_recipe(name)
    records = [job.metric.record(*result) for result in job.results(run, job.validation, "")]
    return manifest.accuracy.reference - job.metric.score(records)


def rows(arguments, root, fallbacks, misses):
    for name in arguments.models:
        folder, effort = root / name, f"--effort={arguments.effort}"
        built = common.build(RECIPES[name], "orin-dla", folder, effort, reuse=arguments.reuse)
        manifest, options = built.manifest, built.manifest.compiler.options
        faults, files = documented.dla_faults(folder, options), documented.Files(folder, options)
        misses += [f"{name}: {fault}" for fault in faults]
        misses += [f"{name} falls back"] * bool(name in WHOLE and manifest.fallback)
        misses += [f"{name} misses a budget"] * (not manifest.met)
        fallbacks += [(name, x.node, x.op, x.reason, f"{x.cost_ms:.3f}") for x in manifest.fallback]
        on_dla = list(filter(files.on_dla, files.graph.node))
        yield (
            name,
            len(faults),
            len(files.graph.node),
            sum(files.precision(layer) == "fp16" for layer in on_dla),
            len(files.graph.node) - len(on_dla),
            files.subgraphs,
            f"{manifest.accuracy.drop:.2f}",
            f"{drop_of_files(name, folder, manifest):.2f}",
            f"{manifest.latency.ms:.2f}",
            *built.cost_cells,
        )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    common.add_choices(parser, "--models", RECIPES, default=list(RECIPES))
    parser.add_argument("--effort", choices=("quick", "normal", "thorough"), default="normal")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="for the bundles")
    parser.add_argument("--reuse", action="store_true", help="the bundles that were kept")
    arguments = parser.parse_args()

    fallbacks, misses = [], []
    with tempfile.TemporaryDirectory() as scratch:
        table = rows(arguments, arguments.keep or Path(scratch), fallbacks, misses)
        common.print_table((*HEADS, *COST_HEADS), table)
    common.print_table(("Model", "Node", "Operator", "Why it is on the GPU", "ms"), fallbacks)
    common.finish(misses)


if __name__ == "__main__":
    main()
