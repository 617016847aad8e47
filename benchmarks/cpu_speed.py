"""The speed of `cpu` bundles against ONNX Runtime, on one thread.

    python benchmarks/cpu_speed.py [--models NAME ...]

The peers are ONNX Runtime in FP32, and its own static INT8 with exact sums. The three take turns,
and each counts by its least time, so a busy machine disturbs the ratios little.
"""

import argparse
import tempfile
from pathlib import Path
from time import perf_counter

import common

import camshaft

CALIBRATION_SAMPLES = 4  # ranges do not change the speed
LEAST_RATIOS = {"resnet18": 0.85}
HEADS = ("Model", "Camshaft, ms", "ORT INT8, ms", "ORT FP32, ms", "Against INT8", "Against FP32")


def session(path):
    import onnxruntime as ort  # after camshaft, which turns its telemetry off

    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.add_session_config_entry("session.x64quantprecision", "1")
    opened = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda feeds: opened.run(None, feeds)


def least_times_ms(runners, feeds, rounds):
    """Each turn is three runs, as the first finds the caches full of a rival's weights."""
    least_ms = [float("inf")] * len(runners)
    for _ in range(rounds):
        for index, run in enumerate(runners):
            for _ in range(3):
                start = perf_counter()
                run(feeds)
                least_ms[index] = min(least_ms[index], 1e3 * (perf_counter() - start))
    return least_ms


def compare(name, rounds, folder):
    job = common.open_recipe(name)
    model = job.recipe.model
    samples = [sample.feeds for sample in job.calibration.spread(CALIBRATION_SAMPLES)]
    bundle = camshaft.optimize(common.RECIPES[name], "cpu", folder / "bundle", effort="quick")
    int8 = common.quantize_by_onnxruntime(model, samples, folder, every_operator=False)
    return least_times_ms([bundle.run, session(int8), session(model)], samples[0], rounds)


def rows(names, rounds, misses):
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            ours, int8, fp32 = times_ms = compare(name, rounds, Path(folder))
        if int8 / ours < LEAST_RATIOS.get(name, 0):
            misses.append(f"{name} is below {LEAST_RATIOS[name]}x of ONNX Runtime's INT8.")
        yield name, *(f"{x:.1f}" for x in times_ms), f"{int8 / ours:.2f}x", f"{fp32 / ours:.2f}x"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    common.add_choices(parser, "--models", common.RECIPES, default=list(common.RECIPES))
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    misses = []
    common.print_table(HEADS, rows(arguments.models, arguments.rounds, misses))
    common.finish(misses)


if __name__ == "__main__":
    main()
