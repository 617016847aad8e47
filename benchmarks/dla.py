"""The suite on Orin's DLA: NVIDIA's documented rules, the accuracy budget, and what falls back.

    python benchmarks/dla.py [--models NAME ...] [--effort LEVEL] [--keep DIR]

The rules are checked on each bundle's files, by code that shares nothing with the back end. The
drop is scored twice: by the simulator, and from those files as TensorRT is documented to round
them. Exits with 1 if a rule is broken, if a budget is missed, or if a model that should map wholly
does not.
"""

import sys
from pathlib import Path

import common
from common import RECIPES

from camshaft import load
from camshaft.backends import ports
from camshaft.backends.nvidia.emulator import Emulator

sys.path.append(str(Path(__file__).resolve().parents[1]))
from tests.backends.nvidia import documented

WHOLE = ("espnet", "resnet18", "yolox_nano")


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


def model_misses(name, effort, root):
    folder = root / name / f"orin-dla-{'auto' if effort == 'normal' else effort}"
    built = common.build(RECIPES[name], "orin-dla", folder, f"--effort={effort}")
    manifest, options = built.manifest, built.manifest.compiler.options
    faults, files = documented.dla_faults(folder, options), documented.Files(folder, options)
    on_dla = list(filter(files.on_dla, files.graph.node))
    common.record(
        "dla",
        (effort, name),
        broken_rules=len(faults),
        layers=len(files.graph.node),
        in_fp16=sum(files.precision(layer) == "fp16" for layer in on_dla),
        on_gpu=len(files.graph.node) - len(on_dla),
        subgraphs=files.subgraphs,
        drop=manifest.accuracy.drop,
        files_drop=drop_of_files(name, folder, manifest),
        ms=manifest.latency.ms,
        **built.figures,
    )
    for each in manifest.fallback:
        print(f"  On the GPU: {each.node} ({each.op}), {each.cost_ms:.3f} ms: {each.reason}")
    yield from (f"{name}: {fault}" for fault in faults)
    if name in WHOLE and manifest.fallback:
        yield f"{name} falls back"
    if not manifest.met:
        yield f"{name} misses a budget"


def main():
    parser = common.parser(__doc__, RECIPES)
    parser.add_argument("--effort", choices=("quick", "normal", "thorough"), default="normal")
    arguments, misses = parser.parse_args(), []
    with common.folder(arguments.keep) as root:
        for name in arguments.models:
            misses += model_misses(name, arguments.effort, root)
    common.exit_with(misses)


if __name__ == "__main__":
    main()
