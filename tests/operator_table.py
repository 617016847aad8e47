"""Writes docs/operators.md from what the readers list and the real compilers do.

python -m tests.operator_table
"""

import tempfile
import textwrap
from dataclasses import replace
from pathlib import Path

from camshaft import InputError
from camshaft.backends import backend_for
from camshaft.backends.legal import legal
from camshaft.flow.plans import accepted
from camshaft.formats import onnx, tflite
from camshaft.quantize.quantizer import PrecisionPlan, Quantizer
from camshaft.quantize.sensitivity import Sensitivity
from camshaft.quantize.statistics import calibrate
from camshaft.targets import load_target
from tests import located, zoo

PAGE = Path(__file__).parents[1] / "docs/operators.md"
TARGETS = ("cpu", "ethos-u55-128", "ethos-u65-512", "ethos-u85-512", "sa8775p")
LOCATED = {
    "gather": ("take", "Take"),
    "gather elements": ("gather_elements", "GatherElements"),
    "non max suppression": ("take_kept", "NonMaxSuppression"),
    "scatter": ("none", "Scatter"),
    "scatter, adding": ("add", "Scatter"),
    "scatter, keeping the largest": ("max", "Scatter"),
    "top k": ("take_best", "TopK"),
}
IN_FLOAT = ("NonMaxSuppression", "TopK")
TEXT = """# Operators

This page lists the ONNX and TFLite operators that Camshaft reads, and where each of them runs.
For your own model, [`camshaft profile`](profile.md) shows where every layer is placed, and why.
`python -m tests.operator_table` generates the page, and a test keeps it current.

## On each target

Camshaft first rewrites every model in the operators of this table. For each row, one small case was
quantized and given to the target's real compiler. For example, `gelu` runs with 8- or 16-bit
activations on `sa8775p`, but only with 8-bit ones on Ethos-U. Larger or unusual shapes can
differ, so each build lists its own fallbacks: the nodes that run on the host CPU.

| Cell | Means |
|---|---|
| 8, 16 | It runs on the target, with activations of those widths. |
| * | It is first decomposed into other operators, each of which rounds. |
| float | It runs on the target, in floating point. |
| host | It falls back to the host. The build lists it, and counts its time. |
| no | The build stops with an error that names the node. |

{table}

## With computed indices

These operators use indices that the model computes as it runs. Each case lies between two
convolutions, and is placed by Camshaft's rules for the target, without asking its compiler.

{located}

## Read from ONNX

Camshaft reads these, and every standard operator that ONNX defines as a function of them.
[Models](models.md) says what happens to any other.

{onnx}

## Read from TFLite

{tflite}
"""


def quantizer_for(graph, backend):
    graph = legal(graph, backend)
    return Quantizer(
        graph, calibrate(graph, [zoo.feeds(graph)]), Sensitivity(), backend.target.rules
    )


def on_host(cases, backend):
    """The names of the cases that fall back."""
    graph = quantizer_for(zoo.graph_of(cases), backend).convert(PrecisionPlan(), clip=False).graph
    with tempfile.TemporaryDirectory() as folder:
        return {x.node for x in backend.compile(legal(graph, backend), Path(folder), None).fallback}


def column(target):
    backend, cells, accepted_cases = backend_for(load_target(target)), {}, {}
    cases = zoo.operators()
    for name, node in cases.items():
        node = replace(node, sources=(name,))
        graph = zoo.graph_of({name: node})
        quantizer = quantizer_for(graph, backend)
        wide = (
            accepted(PrecisionPlan(quantizer.node_set), quantizer, backend).wide
            == quantizer.node_set
        )
        cells[name] = ("8, 16" if wide else "8") + ("" if quantizer.graph is graph else " *")
        if not any(map(backend.check_support, quantizer.graph.operations)):
            if name != "transpose":  # alone, it is the caller's, and the target gets only a copy
                accepted_cases[name] = node
            continue
        try:
            beside = {"beside": cases["conv"], name: node}
            cells[name] = "host" if on_host(beside, backend) else cells[name]
        except InputError:
            cells[name] = "no"
    return cells | dict.fromkeys(on_host(accepted_cases, backend) & cells.keys(), "host")


def located_column(target):
    backend, cases, cells = backend_for(load_target(target)), located.cases(), {}
    for name, (case, kind) in LOCATED.items():
        graphs = (located.quantized(cases[case], bits, backend.target.rules) for bits in (8, 16))
        hosted = (x.op.kind for y in graphs for x in backend.predicted_placement(y).on_host)
        cells[name] = "host" if kind in hosted else "float" if kind in IN_FLOAT else "8, 16"
    return cells


def table(column):
    columns = [column(target) for target in TARGETS]
    rows = [("Operator", *TARGETS), ["---"] * (1 + len(TARGETS))]
    rows += [(name.replace("_", " "), *(x[name] for x in columns)) for name in sorted(columns[0])]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def page():
    def listed(names):
        return textwrap.fill(", ".join(sorted(x for x in names if "camshaft" not in x)), 100)

    tables = {"table": table(column), "located": table(located_column)}
    return TEXT.format(**tables, onnx=listed(onnx.OPERATORS), tflite=listed(tflite.OPERATORS))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
