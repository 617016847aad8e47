"""The speed of `cpu` bundles against ONNX Runtime, OpenVINO and LiteRT.

    python benchmarks/cpu_speed.py [--models NAME ...] [--keep DIR] [--isa avx2]

Runtimes take turns, and each counts by its least time, so a busy machine disturbs ratios little.
Two threads need two idle cores, though. ONNX Runtime's INT8 is its default mode, which may
saturate without VNNI. OpenVINO's is the faster with the other layers in FP32 and in its default
precision. `--isa avx2` holds Camshaft and OpenVINO to AVX2; ONNX Runtime and LiteRT cannot be held,
and so are shown but not counted.
"""

import os
from functools import partial
from importlib.util import find_spec
from statistics import geometric_mean
from time import perf_counter
from typing import NamedTuple

import common
import numpy as np
from runtimes import TITLES, by_litert, every_peer, least_times_ms, samples_of

import camshaft
from camshaft.backends.cpu.backend import LIBRARY_FILE
from camshaft.backends.library import Library, loaded
from camshaft.codegen import Tuning, find_isa, host_isas
from camshaft.execute.native import Native, peak_macs_per_s
from camshaft.execute.tuning import recalled, tune

RECIPES = common.RECIPES | common.SECOND_RECIPES
TINY = {
    path.stem: path
    for pattern in ("mlperf_tiny/*_int8.tflite", "mobilenet_v2_int8.tflite")
    for path in sorted((common.CORPUS / "models").glob(pattern))
}
THREADED, TILED = ("resnet18", "espnet"), ("espnet",)
LEAST_THREAD_GAIN, MOST_TILING_COST, MOST_LOAD_MS = 1.6, 1.25, 100


class Goal(NamedTuple):
    mean: float
    least: float


FIRST, FIRST_AVX2, SECOND, SMALL = Goal(2.8, 1.4), Goal(2.0, 1.3), Goal(1.75, 1.2), Goal(1.6, 1.0)


class Subject:
    """A bundle, built unless the folder has it, and loaded."""

    def __init__(self, source, folder, isa, *options):
        common.build(source, "cpu", folder, *options, cache=folder.parents[1] / "cache")
        # As the build did, unless the bundle was kept from before the code changed.
        tune(camshaft.load(folder)._simulator.graph, isa, Tuning())
        start = perf_counter()
        self.bundle = camshaft.load(folder)
        self.load_ms = 1e3 * (perf_counter() - start)
        self.graph, self.run = self.bundle._simulator.graph, self.bundle.run
        native = self.bundle._simulator.run.__self__
        if isa != host_isas()[0]:
            native = Native(self.graph, isa.name, recalled(isa, self.graph.rounding))
            self.run = native.run
        self.program = native.program

    @property
    def record(self):
        return Library.model_validate_json((self.bundle.path / LIBRARY_FILE).read_bytes())

    def library(self):
        """The artifact itself. `bundle.run` has the same bits, but is never tiled."""
        return loaded(self.record, self.bundle.path, self.bundle._record.io)

    def figures(self, ms, peak):
        return {
            "ms": ms,
            "share_of_peak": self.graph.macs / (ms / 1e3) / peak,
            "peak_macs_per_s": peak,
            "load_ms": self.load_ms,
            "arena_kib": self.program.arena_bytes / 1024,
            "weights_kib": self.program.constants.nbytes / 1024,
        }


class Benchmark:
    def __init__(self, folder, isa, rounds, effort):
        self.folder, self.isa, self.rounds, self.effort = folder, isa, rounds, effort
        self.held = isa != host_isas()[0]
        self.peak = peak_macs_per_s(isa)
        self.misses = []

    def require(self, holds, miss):
        if not holds:
            self.misses.append(miss)

    def suite_model(self, name, part="bundle", *options):
        job = common.open_recipe(name)
        output = self.folder / name / f"{part}-{self.effort}"
        subject = Subject(RECIPES[name], output, self.isa, *options, "--effort", self.effort)
        return subject, job.recipe.model, samples_of(job)

    def suite_row(self, name):
        ours, model, samples = self.suite_model(name)
        runners = [("ours", ours.run), *every_peer(model, samples, self.folder / name)]
        ms = least_times_ms(runners, samples[0], self.rounds)
        counted = [title for title in TITLES if not (self.held and title.startswith("ort"))]
        self.require(ours.bundle.met, f"{name} misses its accuracy budget.")
        self.require(ours.load_ms <= MOST_LOAD_MS, f"{name} takes {ours.load_ms:.0f} ms to load.")
        ratio = min(ms[title] for title in counted) / ms["ours"]
        return ours.figures(ms.pop("ours"), self.peak) | ms | {"ratio": ratio}

    def tiny_row(self, name):
        ours = Subject(TINY[name], self.folder / name / "bundle", self.isa, "--effort", "quick")
        (x,) = ours.graph.inputs
        noise = np.random.default_rng(0).integers(0, 256, x.shape).astype(x.element.dtype)
        feeds = {x.name: noise}
        (result,) = ours.run(feeds).values()
        equal = np.array_equal(result, by_litert(TINY[name], reference=True)(feeds))
        self.require(equal, f"{name} differs from LiteRT's reference kernels.")
        runners = [("ours", ours.run), ("LiteRT", by_litert(TINY[name]))]
        ours_ms, litert_ms = least_times_ms(runners, feeds, 5 * self.rounds).values()
        peer = {"litert_ms": litert_ms, "ratio": litert_ms / ours_ms, "bit_equal": equal}
        return ours.figures(ours_ms, self.peak) | peer

    def threads_row(self, name):
        ours, _, samples = self.suite_model(name)
        runners = [(count, partial(ours.run, threads=count)) for count in (1, 2)]
        one, two = least_times_ms(runners, samples[0], 3 * self.rounds).values()
        self.require(one / two >= LEAST_THREAD_GAIN, f"{name} gains too little from two threads.")
        equal = self.same_outputs(runners, samples[0], f"{name} differs on two threads.")
        return {"ms": one, "gain": one / two, "bit_equal": equal}

    def tiling_row(self, name):
        whole, _, samples = self.suite_model(name)
        half = whole.record.arena_bytes // 2
        budget = whole.bundle.manifest["memory"]["sram_bytes"] - half  # it covers the ports too
        tiled, _, _ = self.suite_model(name, "tiled", "--sram", budget)
        arenas = [each.record.arena_bytes for each in (whole, tiled)]
        with whole.library() as run_whole, tiled.library() as run_tiled:
            runners = [("whole", run_whole), ("tiled", run_tiled)]
            before, after = least_times_ms(runners, samples[0], 3 * self.rounds).values()
            equal = self.same_outputs(runners, samples[0], f"{name} differs in half its arena.")
        self.require(arenas[1] <= half, f"{name}'s arena is not halved.")
        self.require(after <= MOST_TILING_COST * before, f"{name} is too slow in half its arena.")
        sizes = {"whole_kib": arenas[0] / 1024, "tiled_kib": arenas[1] / 1024}
        return sizes | {"ms": before, "slowing": after / before - 1, "bit_equal": equal}

    def same_outputs(self, runners, feeds, miss):
        first, second = (run(feeds) for _, run in runners)
        equal = all(np.array_equal(value, second[name]) for name, value in first.items())
        self.require(equal, miss)
        return equal

    def table(self, title, row, names, chosen, goal=None):
        """Rows at other settings have other keys, and so replace none of the usual ones."""
        isa, ratios = f"held to {self.isa.name}" if self.held else self.isa.name, []
        for name in (x for x in names if x in chosen):
            common.record(title, (isa, self.effort, name), **(found := row(name)))
            if goal:
                ratios.append(found["ratio"])
                self.require(ratios[-1] >= goal.least, f"{name} is under {goal.least}x.")
        if ratios and len(ratios) == len(names):
            mean = geometric_mean(ratios)
            self.require(mean >= goal.mean, f"A mean is {mean:.2f}x, under {goal.mean}x.")


def run_tables(benchmark, models):
    avx2 = benchmark.isa.name == "avx2"
    first, second, small = (FIRST_AVX2, None, None) if avx2 else (FIRST, SECOND, SMALL)
    benchmark.table("cpu", benchmark.suite_row, common.RECIPES, models, first)
    benchmark.table("cpu", benchmark.suite_row, common.SECOND_RECIPES, models, second)
    benchmark.table("cpu_tiny", benchmark.tiny_row, TINY, models, small)
    benchmark.table("cpu_threads", benchmark.threads_row, THREADED, models)
    benchmark.table("cpu_tiled", benchmark.tiling_row, TILED, models)


def main():
    parser = common.parser(__doc__, RECIPES | TINY)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--effort", default="normal", help="quick may miss a budget")
    parser.add_argument("--isa", choices=["avx2"], help="instead of this host's fastest")
    arguments = parser.parse_args()
    if not (find_spec("openvino") and find_spec("nncf")):
        parser.error("the peers are missing: pip install '.[bench]' in a clone")
    if arguments.isa:
        os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
    with common.folder(arguments.keep) as folder:
        os.environ["CAMSHAFT_CACHE"] = str(folder / "cache")  # it holds the builds' tuning
        isa = find_isa(arguments.isa) if arguments.isa else host_isas()[0]
        benchmark = Benchmark(folder, isa, arguments.rounds, arguments.effort)
        run_tables(benchmark, arguments.models)
    common.exit_with(benchmark.misses)


if __name__ == "__main__":
    main()
