"""Running Vela, and reading what it did."""

import csv
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from camshaft.backends.ethosu.layers import Command, commands
from camshaft.backends.ethosu.outline import Outline, outline_of
from camshaft.errors import ToolError
from camshaft.tool import run_forked

_WARNING = re.compile(r"^Warning \(.*?\) operator: \w+, ofm: '(.*)'\nReason: (.*)$", re.MULTILINE)


@dataclass(frozen=True)
class Compiled:
    """Vela counts no cycles for the operators that it leaves to the CPU."""

    model: bytes
    cycles: int
    clock_hz: float
    sram_bytes: int
    outline: Outline
    reasons: Mapping[str, str]  # why an operator is on the CPU, by its first output
    commands: tuple[Command, ...]


def run_vela(folder: Path, model_name: str, arguments: Sequence[str]) -> Compiled:
    with TemporaryDirectory() as scratch:
        words = [model_name, *arguments, "--enable-debug-db", "--output-dir", scratch]
        done = run_forked("Vela", "ethosu.vela.vela", [words], folder, check=False)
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
    clock_hz, given = float(summary["core_clock"]), (folder / model_name).read_bytes()
    return Compiled(
        model=model,
        cycles=round(float(summary["cycles_total"])),
        clock_hz=clock_hz,
        sram_bytes=round(float(summary["sram_memory_used"]) * 1024),
        outline=outline_of(model),
        reasons=dict(_WARNING.findall(log)),
        commands=commands(database, _first_outputs(given), clock_hz),
    )


def _first_outputs(content: bytes) -> list[str]:
    from ai_edge_litert import schema_py_generated as schema

    graph = schema.Model.GetRootAs(content).Subgraphs(0)
    operators = map(graph.Operators, range(graph.OperatorsLength()))
    return [graph.Tensors(operator.Outputs(0)).Name().decode() for operator in operators]
