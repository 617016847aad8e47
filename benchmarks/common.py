"""What the benchmarks share: the suite, ONNX Runtime's quantizer, measured builds and tables."""

import logging
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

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
SAMPLING_S = 0.1


class BuildError(Exception):
    pass


class Measured(Record):
    manifest: Manifest
    wall_s: float
    cpu_s: float
    peak_bytes: int  # resident, of the build and its compilers together

    @property
    def cost_cells(self):
        return f"{self.wall_s:.0f}", f"{self.cpu_s:.0f}", f"{self.peak_bytes / 1e6:,.0f}"

    @property
    def latency_cells(self):
        latency = self.manifest.latency
        return f"{latency.ms:.2f}", "" if latency.cycles is None else f"{latency.cycles:,}"


COST_HEADS = ("Time, s", "CPU, s", "Peak RSS, MB")
LATENCY_HEADS = ("Latency, ms", "Cycles")


def build(source, target, output, *options, reuse=False, cache=None):
    """Runs `camshaft optimize`, by default with an empty cache. A missed budget is no error."""
    record = Path(f"{output}.measured")
    if reuse and record.exists():
        return Measured.model_validate_json(record.read_bytes())
    command = [sys.executable, "-m", "camshaft", "optimize", source, "-t", target, "-o", output]
    with tempfile.TemporaryDirectory() as empty, tempfile.TemporaryFile("w+") as log:
        start_s, start_cpu_s, peak_bytes = time.perf_counter(), sum(os.times()[2:4]), 0
        child = psutil.Popen(
            list(map(str, [*command, *options])),
            stdout=subprocess.DEVNULL,
            stderr=log,
            env={**os.environ, "CAMSHAFT_CACHE": str(cache or empty)},
        )
        while child.poll() is None:
            with suppress(psutil.Error):  # a compiler ended meanwhile
                family = [child, *child.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(each.memory_info().rss for each in family))
            time.sleep(SAMPLING_S)
        wall_s, cpu_s = time.perf_counter() - start_s, sum(os.times()[2:4]) - start_cpu_s
        log.seek(0)
        errors = log.read().strip()
    if child.returncode not in (0, 1) or "Traceback (most recent call last)" in errors:
        raise BuildError(f"the build ended with status {child.returncode}: {errors[-2000:]}")
    measured = Measured(
        manifest=read_manifest(output), wall_s=wall_s, cpu_s=cpu_s, peak_bytes=peak_bytes
    )
    record.write_text(measured.model_dump_json(), "utf-8")
    return measured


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
