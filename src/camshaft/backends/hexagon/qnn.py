"""Running Qualcomm's compiler and emulator, and reading what they leave."""

import csv
import re
import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field
from pathlib import Path
from subprocess import CompletedProcess
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from camshaft.backends.hexagon import worker
from camshaft.errors import ToolError
from camshaft.formats.onnx import custom
from camshaft.ir import Array
from camshaft.tool import return_free_memory, run_forked

LARGE_MODEL_BYTES = 1 << 25
PROFILE = "profile.csv"

_SIMULATED_MHZ = {52: 1497.6, 72: 1708.8}  # the compiler's cycles over its microseconds
_CYCLES_WRAP = 1 << 32

_REJECTION = re.compile(r"Validation FAILED.*\n((?:\s+Operator type.*\n)+)\s*REASON : (.*)")
_ERROR = re.compile(r"(?:<E>|ERROR:) *(.*)")
_HARMLESS = "unexpected GraphHtpSettings"  # every compile says it


@dataclass(frozen=True)
class Settings:
    soc_model: int
    vtcm_mb: int
    finalization_mode: int

    @property
    def provider_options(self) -> dict[str, str]:
        return {
            "backend_path": "libQnnHtp.so",  # the provider looks beside its own library
            "soc_model": str(self.soc_model),
            "vtcm_mb": str(self.vtcm_mb),
            "htp_graph_finalization_optimization_mode": str(self.finalization_mode),
            "offload_graph_io_quantization": "0",
            "profiling_level": "basic",
            "profiling_file_path": PROFILE,
        }


COUNTING = Settings(soc_model=52, vtcm_mb=8, finalization_mode=0)
"""Stands in for the SoCs that get no estimate, and so no count of `Missing Ops`."""


@dataclass(frozen=True)
class Estimate:
    """The compiler's own figures. `missing_ops` are kernels that it counted as free."""

    cycles: int
    missing_ops: int
    spill_bytes: int


@dataclass(frozen=True)
class Attempt:
    """One run of the compiler. Nodes go by their names in its input."""

    options: dict[str, str]
    log: str
    failed: bool = False
    files: dict[str, bytes] = field(default_factory=dict)  # none if the NPU got no node
    estimate: Estimate | None = None

    @property
    def left_on_cpu(self) -> dict[str, str]:
        """The type of each operator that stands beside the binary in its wrapper."""
        nodes = onnx.load_from_string(self.files.get(worker.WRAPPER, b"")).graph.node
        return {node.name: node.op_type for node in nodes if node.op_type != "EPContext"}

    @property
    def rejections(self) -> dict[str, str]:
        """The reason for each node that failed validation, if the log is verbose."""
        return {
            name: reason.strip()
            for nodes, reason in _REJECTION.findall(self.log)
            for name in re.findall(r"Node name: (\S+)", nodes)
        }

    @property
    def errors(self) -> list[str]:
        lines = [line for line in _ERROR.findall(self.log) if _HARMLESS not in line]
        lines += self.log.strip().splitlines()[-1:] if self.failed else []
        return list(dict.fromkeys(line.removesuffix("\x1b[m").strip() for line in lines))


def total(estimates: Sequence[Estimate | None]) -> Estimate | None:
    """The sum over a build's parts, if each has an estimate."""
    figures = [astuple(each) for each in estimates if each]
    whole = figures and len(figures) == len(estimates)
    return Estimate(*map(sum, zip(*figures, strict=True))) if whole else None


def compile_model(model: bytes, options: dict[str, str], *, verbose: bool = False) -> Attempt:
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / worker.SOURCE).write_bytes(model)
        if len(model) > LARGE_MODEL_BYTES:  # writing it left several copies' worth behind
            return_free_memory()
        done = _work("explain" if verbose else "compile", options, folder, check=False)
        if done.returncode:
            crash = f"\nIt ended with signal {-done.returncode}." if done.returncode < 0 else ""
            return Attempt(options, done.stdout + crash, failed=True)
        made = [name for name in (worker.BINARY, worker.WRAPPER) if (folder / name).exists()]
        files = {name: (folder / name).read_bytes() for name in made}
        if worker.WRAPPER in files:
            files[worker.WRAPPER] = for_old_runtimes(files[worker.WRAPPER])
        estimate = _estimate(folder / PROFILE, int(options["soc_model"]))
        return Attempt(options, done.stdout, files=files, estimate=estimate)


def emulate(
    folder: Path, options: Mapping[str, str], samples: Sequence[Sequence[Array]]
) -> list[list[Array]]:
    """The outputs of the context binary in `folder`. Tensors are in the wrapper's order."""
    with TemporaryDirectory() as scratch:
        shutil.copy(folder / worker.WRAPPER, scratch)
        shutil.copy(folder / worker.BINARY, scratch)
        for index, inputs in enumerate(samples):
            np.savez(Path(scratch, f"{index}.in.npz"), *inputs)
        _work("emulate", running_options(options), Path(scratch), check=True)
        results = []
        for index in range(len(samples)):
            with np.load(Path(scratch, f"{index}.out.npz")) as outputs:
                results.append(list(outputs.values()))
        return results


def running_options(options: Mapping[str, str]) -> dict[str, str]:
    """A bundle's options, less any that could name a library to load or a file to write."""
    numbers = {key: value for key, value in options.items() if value.isdecimal()}
    own = COUNTING.provider_options
    return {key: numbers.get(key, own[key]) for key in own} | {"profiling_level": "off"}


def containers(model: Path, options: Mapping[str, str]) -> list[bytes]:
    """What QNN's IR back end makes of each of the model's NPU graphs, in their order."""
    dumping = {"dump_qnn_ir_dlc": "1", "dump_qnn_ir_dlc_dir": ".", "profiling_level": "off"}
    with TemporaryDirectory() as scratch:
        shutil.copy(model, Path(scratch, worker.SOURCE))
        _work("serialize", {**options, **dumping}, Path(scratch), check=True)
        paths = sorted(Path(scratch).glob("*.dlc"), key=lambda path: (len(path.name), path.name))
        if not paths:
            raise ToolError("Qualcomm's IR back end wrote none.")
        return [path.read_bytes() for path in paths]


def _work(job: str, options: Mapping[str, str], folder: Path, check: bool) -> CompletedProcess[str]:
    name = "Qualcomm's emulator" if job == "emulate" else "Qualcomm's compiler"
    return run_forked(
        name, worker.__file__, [job, dict(options), custom.in_use()], folder, check=check
    )


def for_old_runtimes(wrapper: bytes) -> bytes:
    """ONNX Runtime writes its own IR version and all of its domains; an older one refuses them."""
    model = onnx.load_from_string(wrapper)
    used = {"", *_domains(model.graph)}
    opsets = [entry for entry in model.opset_import if entry.domain in used]
    model.ir_version = onnx.helper.find_min_ir_version_for(opsets, ignore_unknown=True)
    del model.opset_import[:]
    model.opset_import.extend(opsets)
    return bytes(model.SerializeToString())


def _domains(graph: onnx.GraphProto) -> set[str]:
    inner = (_domains(entry.g) for node in graph.node for entry in node.attribute)
    return {node.domain for node in graph.node}.union(*inner)


def _estimate(profile: Path, soc_model: int) -> Estimate | None:
    """The sum over the binary's graphs, of which there are several where a stray node cuts it."""
    totals: Counter[str] = Counter()
    if profile.exists():
        for row in csv.DictReader(profile.read_text(encoding="utf-8").splitlines()):
            totals[row["Event Identifier"]] += int(row["Time"]) if row["Time"].isdigit() else 0
    cycles = totals["Simulated (Accelerator exec cycles)"] % _CYCLES_WRAP  # it is sign-extended
    # The cycles wrap, after less than 3 s. The microseconds are coarser, and tell how often.
    clock_mhz = _SIMULATED_MHZ.get(soc_model, _SIMULATED_MHZ[COUNTING.soc_model])
    roughly = totals["Simulated (Accelerator exec time us)"] * clock_mhz
    cycles += _CYCLES_WRAP * max(round((roughly - cycles) / _CYCLES_WRAP), 0)
    missing_ops = totals["Missing Ops (Number of Ops with no Costs associated)"]
    return Estimate(cycles, missing_ops, totals["Intermediate Spill"]) if cycles else None
