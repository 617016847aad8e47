"""The speed of `cpu` bundles against ONNX Runtime, on one thread.

    python benchmarks/cpu_speed.py [MODEL ...]

The peers are ONNX Runtime in FP32, and its own static INT8 with exact sums. The three take turns,
and each counts by its least time, so a busy machine disturbs the ratios little.
"""

import argparse
import logging
import os
import sys
import tempfile
import tomllib
from pathlib import Path
from time import perf_counter

import camshaft  # first, as it turns ONNX Runtime's telemetry off

# isort: split
import onnx
import onnxruntime as ort
from onnxruntime import quantization
from onnxruntime.quantization.shape_inference import quant_pre_process

from camshaft import data
from camshaft.formats.onnx import read

SUITE = Path(__file__).parent / "suite"
CALIBRATION_SAMPLES = 4  # ranges do not change the speed
PER_CHANNEL_OPSET = 13
LEAST_RATIOS = {"resnet18": 0.85}


class Reader(quantization.CalibrationDataReader):
    def __init__(self, samples):
        self.samples = iter(samples)

    def get_next(self):
        return next(self.samples, None)


def samples_for(recipe, model_path):
    specs = [data.InputSpec(x.name, x.shape, x.element.dtype) for x in read(model_path).inputs]
    folder = Path(os.path.expandvars(recipe["calibration"]))
    samples = data.open_samples(folder, specs, data.Preprocess(**recipe["preprocess"]))
    return [sample.feeds for sample in samples.spread(CALIBRATION_SAMPLES)]


def quantize_by_onnxruntime(model_path, samples, folder):
    """Unsigned activations and signed weights are the types of its fastest x86 kernels."""
    model = onnx.load(model_path)
    if max(x.version for x in model.opset_import if not x.domain) < PER_CHANNEL_OPSET:
        model = onnx.version_converter.convert_version(model, PER_CHANNEL_OPSET)
    onnx.save(model, folder / "float.onnx")
    quant_pre_process(folder / "float.onnx", folder / "fused.onnx", skip_symbolic_shape=True)
    quantization.quantize_static(
        folder / "fused.onnx",
        folder / "int8.onnx",
        Reader(samples),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
    )
    return folder / "int8.onnx"


def session(path):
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
    recipe_path = SUITE / f"{name}.toml"
    recipe = tomllib.loads(recipe_path.read_text("utf-8"))
    model_path = SUITE / os.path.expandvars(recipe["model"])
    samples = samples_for(recipe, model_path)
    bundle = camshaft.optimize(recipe_path, target="cpu", output=folder / "bundle", effort="quick")
    int8_path = quantize_by_onnxruntime(model_path, samples, folder)
    return least_times_ms([bundle.run, session(int8_path), session(model_path)], samples[0], rounds)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=sorted(x.stem for x in SUITE.glob("*.toml")))
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    os.environ.setdefault("CAMSHAFT_CORPUS", str(Path(__file__).resolve().parents[2] / "shared"))
    logging.disable(logging.WARNING)  # ONNX Runtime's quantizer remarks on every tensor

    print("| Model | Camshaft, ms | ORT INT8, ms | ORT FP32, ms | Against INT8 | Against FP32 |")
    print("|---|---|---|---|---|---|")
    too_slow = []
    for name in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            ours, int8, fp32 = compare(name, arguments.rounds, Path(folder))
        ratios = f"{int8 / ours:.2f}x | {fp32 / ours:.2f}x"
        print(f"| {name} | {ours:.1f} | {int8:.1f} | {fp32:.1f} | {ratios} |", flush=True)
        if int8 / ours < LEAST_RATIOS.get(name, 0):
            too_slow.append(f"{name} is below {LEAST_RATIOS[name]}x of ONNX Runtime's INT8.")
    sys.exit("\n".join(too_slow) or None)


if __name__ == "__main__":
    main()
