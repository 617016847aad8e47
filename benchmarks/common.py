"""What the benchmarks share: the suite, ONNX Runtime's quantizer, measured builds and options."""

import argparse
import json
import logging
import os
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import figures
import usage

import camshaft
from camshaft.bundle.store import read_manifest
from camshaft.flow.job import open_job
from camshaft.flow.progress import Progress
from camshaft.flow.recipe import read_recipe
from camshaft.results import Manifest, Record

ROOT = Path(__file__).resolve().parents[1]
SUITE = ROOT / "benchmarks" / "suite"
RECIPES = {path.stem: path for path in sorted(SUITE.glob("*.toml"))}
SECOND_RECIPES = {path.stem: path for path in sorted(SUITE.glob("second/*.toml"))}
CORPUS = Path(os.environ.get("CAMSHAFT_CORPUS", ROOT.parent / "shared")).resolve()
os.environ["CAMSHAFT_CORPUS"] = str(CORPUS)
os.environ.setdefault("CAMSHAFT_EXPORTS", str(ROOT / "build" / "models"))
PER_CHANNEL_OPSET = 13


class BuildError(Exception):
    pass


class Code(NamedTuple):
    source: Path  # the folder that holds the package
    commit: str


_SOURCE = Path(camshaft.__file__).parents[1]
THIS = Code(_SOURCE, figures.commit_of(_SOURCE))


class Measured(Record):
    manifest: Manifest
    wall_s: float
    cpu_s: float
    peak_bytes: int  # resident, of the build and its compilers together
    commit: str = "unknown"
    machine: str = "an unknown machine"

    @property
    def figures(self):
        """What the build cost, and where: a row from a kept bundle names that bundle's commit."""
        return self.model_dump(exclude={"manifest"})


def kept_build(output):
    if not (path := Path(f"{output}.measured")).exists() or not Path(output).exists():
        return None
    return Measured(**json.loads(path.read_bytes()) | {"manifest": read_manifest(output)})


def build(source, target, output, *options, reuse=True, cache=None, code=THIS):
    """Runs `camshaft optimize`, by default with an empty cache. A missed budget is no error."""
    if reuse and (kept := kept_build(output)):
        return kept
    Path(output).parent.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-m", "camshaft", "optimize", source, "-t", target, "-o", output]
    with tempfile.TemporaryDirectory() as empty, tempfile.TemporaryFile("w+") as log:
        settings = {"CAMSHAFT_CACHE": str(cache or empty), "PYTHONPATH": str(code.source)}
        status, cost = usage.run([*map(str, (*command, *options))], os.environ | settings, log)
        log.seek(0)
        errors = log.read().strip()
    if status not in (0, 1) or "Traceback (most recent call last)" in errors:
        raise BuildError(f"the build ended with status {status}: {errors[-2000:]}")
    cost |= {"commit": code.commit, "machine": figures.machine()}
    Path(f"{output}.measured").write_text(json.dumps(cost), "utf-8")
    return kept_build(output)


def open_recipe(name):
    """A suite model, or any recipe's, with its samples and its metric."""
    path = (RECIPES | SECOND_RECIPES).get(name, name)
    return open_job(*read_recipe(path, {}), None, Progress())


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


def quantize_by_onnxruntime(model_path, samples, folder, *, every_operator, wide=False):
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
        "activation_type": quantization.QuantType["QUInt16" if wide else "QUInt8"],
        "weight_type": quantization.QuantType.QInt8,
    }
    if every_operator:
        quantization.quantize(fused, quantized, get_qnn_qdq_config(fused, Reader(), **settings))
    else:
        quantization.quantize_static(fused, quantized, Reader(), **settings)
    return quantized


def parser(description, models=None, keep=True):
    """A script's command line, with the options that the scripts share."""
    found = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    if models is not None:
        add_choices(found, "--models", models, default=list(models))
    if keep:
        found.add_argument("--keep", type=Path, metavar="DIR", help="keeps and reuses bundles")
    return found


def add_choices(parser, flag, known, **settings):
    """An option that takes some of `known`."""
    settings.setdefault("help", f"of {', '.join(known)}")
    parser.add_argument(flag, nargs="*", choices=list(known), metavar="NAME", **settings)


@contextmanager
def folder(kept):
    """The folder that --keep names, or else a temporary one."""
    with tempfile.TemporaryDirectory() as scratch:
        (found := (kept or Path(scratch)).resolve()).mkdir(parents=True, exist_ok=True)
        yield found


def show(table, key, **found):
    cells = (f"{name} {figures.short(x)}" for name, x in found.items())
    print(f"{' '.join((table, *key))}: {', '.join(cells)}", flush=True)


def record(table, key, **found):
    """Prints a row of figures, and puts it in the results file."""
    show(table, key, **found)
    figures.save(table, key, {"commit": THIS.commit, "machine": figures.machine()} | found)


def exit_with(misses):
    """Exits with 1, and says why, if anything was missed."""
    sys.exit("\n".join(misses) or None)
