"""The speed of `cpu` bundles against ONNX Runtime, OpenVINO and LiteRT.

    python benchmarks/cpu_speed.py [--models NAME ...] [--keep DIR] [--isa avx2]

Rivals take turns, and each counts by its least time, so a busy machine disturbs the ratios little.
Two threads need two idle cores, though. ONNX Runtime's INT8 is the faster of its exact mode and
its default, which may saturate. `--isa avx2` holds Camshaft and OpenVINO to AVX2; ONNX Runtime
and LiteRT cannot be held, and so are shown but not counted.
"""

import argparse
import os
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean
from time import perf_counter

import common
import numpy as np
import peers  # noqa: F401 (it turns OpenVINO's telemetry off)

import camshaft
from camshaft.backends.cpu.backend import LIBRARY_FILE
from camshaft.backends.cpu.library import Library, loaded
from camshaft.codegen import Tuning, find_isa, host_isas
from camshaft.execute.native import Native, peak_macs_per_s
from camshaft.execute.tuning import recalled, tune

CALIBRATION_SAMPLES = 2  # the peers' ranges do not change their speed
TINY = {
    path.stem: path
    for pattern in ("mlperf_tiny/*_int8.tflite", "mobilenet_v2_int8.tflite")
    for path in sorted((common.CORPUS / "models").glob(pattern))
}
THREADED, TILED = ("resnet18", "espnet"), ("espnet",)
LEAST_MEAN, LEAST_RATIO, LEAST_TINY_MEAN, LEAST_THREAD_GAIN, MOST_TILING_COST = (
    1.7,
    1.25,
    1.5,
    1.6,
    1.25,
)
PEERS = ("ORT FP32", "ORT INT8", "OpenVINO FP32", "OpenVINO INT8")
COST_HEADS = ("Share of peak", "Load, ms", "Arena, KiB", "Weights, KiB")
LEAST_TURN_S = 0.005


class Subject:
    """A bundle, built unless the folder has it, and loaded."""

    def __init__(self, source, folder, isa, *options):
        if not (folder / "manifest.json").exists():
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

    def library(self):
        """The artifact itself. `bundle.run` has the same bits, but is never tiled."""
        folder = self.bundle.path
        library = Library.model_validate_json((folder / LIBRARY_FILE).read_bytes())
        return loaded(library, folder, self.bundle._record.io)

    def cost_cells(self, ms, peak):
        sizes = self.program.arena_bytes, self.program.constants.nbytes
        share = self.graph.macs / (ms / 1e3) / peak
        return f"{share:.0%}", f"{self.load_ms:.0f}", *(f"{size / 1024:,.0f}" for size in sizes)


def by_onnxruntime(path, exact=False):
    import onnxruntime as ort  # after camshaft, which turns its telemetry off

    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.add_session_config_entry("session.x64quantprecision", str(int(exact)))
    return partial(ort.InferenceSession(path, options, ["CPUExecutionProvider"]).run, None)


def by_openvino(model, samples, folder):
    import openvino

    core, int8 = openvino.Core(), folder / "nncf.xml"
    source = core.read_model(model)
    source.reshape({name: list(value.shape) for name, value in samples[0].items()})
    if not int8.exists():
        import nncf

        quantized = nncf.quantize(source, nncf.Dataset(samples), subset_size=len(samples))
        openvino.save_model(quantized, int8, compress_to_fp16=False)
    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    for title, each in (("OpenVINO FP32", source), ("OpenVINO INT8", int8)):
        request = core.compile_model(each, "CPU", settings).create_infer_request()
        yield title, partial(request.infer, share_inputs=True, share_outputs=True)


def by_litert(path, reference=False):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    resolver = OpResolverType.BUILTIN_REF if reference else OpResolverType.AUTO
    interpreter = Interpreter(str(path), num_threads=1, experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    first, last = interpreter.get_input_details()[0], interpreter.get_output_details()[0]
    source, result = first["index"], last["index"]

    def run(feeds):
        (value,) = feeds.values()
        interpreter.set_tensor(source, value)
        interpreter.invoke()
        return interpreter.get_tensor(result)

    return run


def least_times_ms(runners, feeds, rounds):
    """A turn is at least two runs, as the first finds the caches full of a rival's weights."""
    least_ms = {title: float("inf") for title, _ in runners}
    for title, run in runners * rounds:
        turn_s = []
        while len(turn_s) < 2 or sum(turn_s) < LEAST_TURN_S:
            start = perf_counter()
            run(feeds)
            turn_s.append(perf_counter() - start)
        least_ms[title] = min(least_ms[title], 1e3 * min(turn_s))
    return least_ms


class Benchmark:
    def __init__(self, folder, isa, rounds, effort):
        self.folder, self.isa, self.rounds, self.effort = folder, isa, rounds, effort
        self.held = isa != host_isas()[0]
        self.peak = peak_macs_per_s(isa)
        self.misses, self.ratios = [], []

    def require(self, holds, miss):
        if not holds:
            self.misses.append(miss)

    def suite_model(self, name, part="bundle", *options):
        job = common.open_recipe(name)
        samples = [dict(sample.feeds) for sample in job.calibration.spread(CALIBRATION_SAMPLES)]
        (self.folder / name).mkdir(exist_ok=True)
        options = (*options, "--effort", self.effort) if self.effort else options
        subject = Subject(common.RECIPES[name], self.folder / name / part, self.isa, *options)
        return subject, job.recipe.model, samples

    def suite_row(self, name):
        ours, model, samples = self.suite_model(name)
        int8 = self.folder / name / "int8.onnx"
        if not int8.exists():
            common.quantize_by_onnxruntime(model, samples, int8.parent, every_operator=False)
        runners = [("ours", ours.run), ("ORT FP32", by_onnxruntime(model))]
        runners += [("ORT INT8", by_onnxruntime(int8, exact)) for exact in (False, True)]
        runners += by_openvino(model, samples, int8.parent)
        ms = least_times_ms(runners, samples[0], self.rounds)
        counted = [title for title in PEERS if not (self.held and title.startswith("ORT"))]
        ratio = min(ms[title] for title in counted) / ms["ours"]
        self.ratios.append(ratio)
        self.require(ratio >= LEAST_RATIO, f"{name} is under {LEAST_RATIO}x.")
        self.require(ours.bundle.met, f"{name} misses its accuracy budget.")
        times = (f"{ms[title]:.2f}" for title in ("ours", *PEERS))
        return name, *times, f"{ratio:.2f}x", *ours.cost_cells(ms["ours"], self.peak)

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
        self.ratios.append(litert_ms / ours_ms)
        cells = f"{1e3 * ours_ms:.1f}", f"{1e3 * litert_ms:.1f}", f"{self.ratios[-1]:.2f}x"
        return name, *cells, "yes" if equal else "NO", *ours.cost_cells(ours_ms, self.peak)

    def threads_row(self, name):
        ours, _, samples = self.suite_model(name)
        runners = [(count, partial(ours.run, threads=count)) for count in (1, 2)]
        one, two = least_times_ms(runners, samples[0], 3 * self.rounds).values()
        self.require(one / two >= LEAST_THREAD_GAIN, f"{name} gains too little from two threads.")
        equal = self.same_outputs(runners, samples[0], f"{name} differs on two threads.")
        return name, f"{one:.2f}", f"{two:.2f}", f"{one / two:.2f}x", equal

    def tiling_row(self, name):
        whole, _, samples = self.suite_model(name)
        budget = whole.bundle.manifest["memory"]["sram_bytes"] // 2
        tiled, _, _ = self.suite_model(name, "tiled", "--sram", budget)
        arenas = [each.bundle.manifest["memory"]["sram_bytes"] for each in (whole, tiled)]
        with whole.library() as run_whole, tiled.library() as run_tiled:
            runners = [("whole", run_whole), ("tiled", run_tiled)]
            before, after = least_times_ms(runners, samples[0], 3 * self.rounds).values()
            equal = self.same_outputs(runners, samples[0], f"{name} differs in half its arena.")
        self.require(arenas[1] <= budget, f"{name}'s arena is not halved.")
        self.require(after <= MOST_TILING_COST * before, f"{name} is too slow in half its arena.")
        sizes = (f"{size / 1024:,.0f}" for size in arenas)
        return name, *sizes, f"{before:.2f}", f"{after:.2f}", f"{after / before - 1:+.0%}", equal

    def same_outputs(self, runners, feeds, miss):
        first, second = (run(feeds) for _, run in runners)
        equal = all(np.array_equal(value, second[name]) for name, value in first.items())
        self.require(equal, miss)
        return "yes" if equal else "NO"

    def table(self, heads, row, names, least_mean=None):
        self.ratios = []
        if names:
            common.print_table(("Model", *heads), map(row, names))
        if self.ratios:
            mean = geometric_mean(self.ratios)
            print(f"\nGeometric mean: {mean:.2f}x")
            self.require(not least_mean or mean >= least_mean, f"A mean is under {least_mean}x.")


def run_tables(benchmark, models):
    def chosen(names):
        return [name for name in names if name in models]

    print(f"{benchmark.isa.name}: one core's peak is {benchmark.peak / 1e9:.0f} GMAC/s.")
    print("Shares count the model's own products, so Winograd's algorithm can pass 100%.")
    heads = (*(f"{title}, ms" for title in ("Camshaft", *PEERS)), "Against the fastest")
    benchmark.table((*heads, *COST_HEADS), benchmark.suite_row, chosen(common.RECIPES), LEAST_MEAN)
    heads = ("Camshaft, µs", "XNNPACK, µs", "Ratio", "Bit-equal", *COST_HEADS)
    least_mean = None if benchmark.held else LEAST_TINY_MEAN
    benchmark.table(heads, benchmark.tiny_row, chosen(TINY), least_mean)
    heads = ("One thread, ms", "Two, ms", "Gain", "Same outputs")
    benchmark.table(heads, benchmark.threads_row, chosen(THREADED))
    heads = ("Arena, KiB", "With --sram", "Time, ms", "With --sram", "Change", "Same outputs")
    benchmark.table(heads, benchmark.tiling_row, chosen(TILED))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    known = [*common.RECIPES, *TINY]
    common.add_choices(parser, "--models", known, default=known)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--effort", help="of the suite's builds; quick may miss a budget")
    parser.add_argument("--keep", type=Path, help="a folder for bundles and the peers' models")
    parser.add_argument("--isa", choices=["avx2"], help="instead of this host's fastest")
    arguments = parser.parse_args()
    if not (find_spec("openvino") and find_spec("nncf")):
        parser.error("the peers are missing: pip install '.[bench]' in a clone")
    if arguments.isa:
        os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.keep or Path(scratch)).resolve()
        os.environ["CAMSHAFT_CACHE"] = str(folder / "cache")  # it holds the builds' tuning
        folder.mkdir(parents=True, exist_ok=True)
        isa = find_isa(arguments.isa) if arguments.isa else host_isas()[0]
        benchmark = Benchmark(folder, isa, arguments.rounds, arguments.effort)
        run_tables(benchmark, arguments.models)
    common.finish(benchmark.misses)


if __name__ == "__main__":
    main()
