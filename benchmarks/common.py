"""What the benchmarks share: the suite, ONNX Runtime's quantizer, measured builds and tables."""

import logging
import os
import subprocess
import sys
from pathlib import Path

from camshaft.bundle.store import read_manifest
from camshaft.flow.job import open_job
from camshaft.flow.progress import Progress
from camshaft.flow.recipe import read_recipe
from camshaft.results import Manifest, Record

SUITE = Path(__file__).resolve().parent / "suite"
RECIPES = {path.stem: path for path in sorted(SUITE.glob("*.toml"))}
CORPUS = Path(os.environ.get("CAMSHAFT_CORPUS", SUITE.parents[2] / "shared")).resolve()
os.environ["CAMSHAFT_CORPUS"] = str(CORPUS)
PER_CHANNEL_OPSET = 13

# A child's peak starts at its parent's, so a small process stands between us and the build.
METER = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(status, time.perf_counter() - start, peak * (1 if sys.platform == "darwin" else 1024))
"""


class BuildError(Exception):
    pass


class Measured(Record):
    manifest: Manifest
    wall_s: float
    peak_bytes: int  # resident, of the build's largest process

    @property
    def cost_cells(self):
        return f"{self.wall_s:.0f}", f"{self.peak_bytes / 1e6:,.0f}"

    @property
    def latency_cells(self):
        latency = self.manifest.latency
        return f"{latency.ms:.2f}", "" if latency.cycles is None else f"{latency.cycles:,}"


COST_HEADS = ("Time, s", "Peak RSS, MB")
LATENCY_HEADS = ("Latency, ms", "Cycles")


def build(source, target, output, *options):
    """Runs `camshaft optimize`. A missed budget still gives a bundle, and is no error."""
    command = [sys.executable, "-m", "camshaft", "optimize", source, "-t", target, "-o", output]
    meter = [sys.executable, "-c", METER, *map(str, [*command, *options])]
    done = subprocess.run(meter, capture_output=True, text=True, check=True)
    status, wall_s, peak_bytes = done.stdout.split()
    if status not in ("0", "1") or "Traceback (most recent call last)" in done.stderr:
        raise BuildError(f"the build ended with status {status}: {done.stderr.strip()[-2000:]}")
    return Measured(manifest=read_manifest(output), wall_s=wall_s, peak_bytes=peak_bytes)


def open_recipe(name):
    """A suite model with its samples and its metric."""
    return open_job(*read_recipe(RECIPES[name], {}), None, Progress())


def runner(session, suffix=""):
    """An ONNX Runtime session as a function like `Bundle.run`, less `suffix` on its outputs."""
    names = [output.name.removesuffix(suffix) for output in session.get_outputs()]
    return lambda feeds: dict(zip(names, session.run(None, feeds), strict=True))


def fused_by_onnxruntime(model_path, folder):
    """The float model with its constants and BatchNorms folded, as quantizers ask."""
    import onnx
    from onnxruntime.quantization.shape_inference import quant_pre_process

    model = onnx.load(model_path)
    if max(x.version for x in model.opset_import if not x.domain) < PER_CHANNEL_OPSET:
        model = onnx.version_converter.convert_version(model, PER_CHANNEL_OPSET)
    onnx.save(model, folder / "float.onnx")
    quant_pre_process(folder / "float.onnx", folder / "fused.onnx", skip_symbolic_shape=True)
    return folder / "fused.onnx"


def quantize_by_onnxruntime(model_path, samples, folder, *, every_operator):
    """Min-max ranges and per-channel weights. An NPU needs every operator quantized."""
    from onnxruntime import quantization
    from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config

    class Reader(quantization.CalibrationDataReader):
        feeds = iter(samples)

        def get_next(self):
            return next(self.feeds, None)

    logging.disable(logging.WARNING)  # it remarks on every tensor
    fused, quantized = fused_by_onnxruntime(model_path, folder), folder / "int8.onnx"
    settings = {
        "per_channel": True,
        # The types of its fastest x86 kernels, and of Hexagon.
        "activation_type": quantization.QuantType.QUInt8,
        "weight_type": quantization.QuantType.QInt8,
    }
    if every_operator:
        quantization.quantize(fused, quantized, get_qnn_qdq_config(fused, Reader(), **settings))
    else:
        quantization.quantize_static(fused, quantized, Reader(), **settings)
    return quantized


def add_choices(parser, flag, known, **settings):
    """An option that takes some of `known`."""
    settings.setdefault("help", f"of {', '.join(known)}")
    parser.add_argument(flag, nargs="*", choices=list(known), metavar="NAME", **settings)


def print_table(heads, rows):
    """Markdown, a row at a time, as `rows` may be slow to come."""
    print(f"\n| {' | '.join(heads)} |\n|{'---|' * len(heads)}", flush=True)
    for row in rows:
        cells = [*map(str, row), *[""] * (len(heads) - len(row))]
        print(f"| {' | '.join(cells)} |", flush=True)


def finish(misses):
    """Exits with 1, and says why, if anything was missed."""
    sys.exit("\n".join(misses) or None)
