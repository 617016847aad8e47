"""Running Vela, and reading what it did."""

import csv
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from camshaft.backends.ethosu.layers import Command, commands
from camshaft.errors import ToolError
from camshaft.tool import run_tool

NPU_OPERATOR = "ethos-u"
_WARNING = re.compile(r"^Warning \(.*?\) operator: \w+, ofm: '(.*)'\nReason: (.*)$", re.MULTILINE)


@dataclass(frozen=True)
class HostOperator:
    name: str
    outputs: tuple[str, ...]
    reason: str | None


@dataclass(frozen=True)
class Compiled:
    """Vela counts no cycles for `on_host`."""

    model: bytes
    cycles: int
    clock_hz: float
    sram_bytes: int
    dram_bytes: int
    constant_bytes: int
    on_host: tuple[HostOperator, ...]
    commands: tuple[Command, ...]


def run_vela(folder: Path, model_name: str, arguments: Sequence[str]) -> Compiled:
    with TemporaryDirectory() as scratch:
        # -P: a file in the bundle's folder must not shadow a module.
        command = [sys.executable, "-P", "-m", "ethosu.vela", model_name, *arguments]
        done = run_tool(
            "Vela", [*command, "--enable-debug-db", "--output-dir", scratch], folder, check=False
        )
        log = done.stdout
        if done.returncode:  # it gives its reason as the last line of a traceback
            reason = log.strip().rpartition("\n")[2].rpartition("Error: ")[2].strip("'\"")
            raise ToolError(f"Vela failed with status {done.returncode}: {reason[-600:]}")
        models, summaries = ([*Path(scratch).glob(kind)] for kind in ("*.tflite", "*summary*.csv"))
        if not models or not summaries:
            raise ToolError(f"Vela wrote no model: {' '.join(log.split())[-600:]}")
        model = models[0].read_bytes()
        (summary,) = csv.DictReader(summaries[0].read_text(encoding="utf-8-sig").splitlines())
        database = "".join(x.read_text("utf-8") for x in Path(scratch).glob("*debug.xml"))
    on_host, constant_bytes = _contents(model, dict(_WARNING.findall(log)))
    clock_hz, given = float(summary["core_clock"]), (folder / model_name).read_bytes()
    return Compiled(
        model=model,
        cycles=round(float(summary["cycles_total"])),
        clock_hz=clock_hz,
        sram_bytes=round(float(summary["sram_memory_used"]) * 1024),
        dram_bytes=round(float(summary["dram_memory_used"]) * 1024),
        constant_bytes=constant_bytes,
        on_host=on_host,
        commands=commands(database, _first_outputs(given), clock_hz),
    )


def _first_outputs(content: bytes) -> list[str]:
    from ai_edge_litert import schema_py_generated as schema

    graph = schema.Model.GetRootAs(content).Subgraphs(0)
    operators = map(graph.Operators, range(graph.OperatorsLength()))
    return [graph.Tensors(operator.Outputs(0)).Name().decode() for operator in operators]


def _contents(content: bytes, reasons: dict[str, str]) -> tuple[tuple[HostOperator, ...], int]:
    """The operators that Vela's output leaves to the CPU, and the size of its constants."""
    from ai_edge_litert import schema_py_generated as schema

    from camshaft.formats.tflite.flatbuffer import operator_name

    model = schema.ModelT.InitFromPackedBuf(content)
    graph = model.subgraphs[0]
    on_host = []
    for operator in graph.operators or ():
        name = operator_name(model, operator)
        if name != NPU_OPERATOR:
            outputs = tuple(graph.tensors[index].name.decode() for index in operator.outputs)
            on_host.append(HostOperator(name, outputs, reasons.get(outputs[0])))
    buffers = (model.buffers[index].data for index in {tensor.buffer for tensor in graph.tensors})
    return tuple(on_host), sum(len(data) for data in buffers if data is not None)
