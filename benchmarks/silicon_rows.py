"""The published latencies, each with our estimate of it as a function of the constants."""

import csv
import re
from dataclasses import astuple, replace
from functools import partial

import common
import numpy as np
from silicon_fit import Row, changed
from silicon_networks import NVIDIA, QUALCOMM, Network, blocks, sparse
from silicon_passes import vendor_build

from camshaft.cost import Work, time_ms
from camshaft.cost.work import count_work
from camshaft.errors import ToolError
from camshaft.targets import load_target
from camshaft.tool import time_limit

PUBLISHED = common.CORPUS / "data" / "silicon_latencies.csv"
PRECISIONS = {"w8a8": "w8a8", "w8a16": "w8a16", "float": "fp16"}
DLA_CLOCKS_MHZ = {"MAXN": 1600, "50W": 1369.6, "30W": 1369.6, "15W": 614.4, "1331MHz": 1331}
MOST_COMPILE_S = 180
SPEEDS = ("w8a16", "fp16", "sparse")


def published():
    return list(csv.DictReader(PUBLISHED.read_text("utf-8").splitlines()))


def qualcomm_ms(chip):
    """By model and precision: wholly on the NPU under QNN, in the newest release that has it."""
    return {
        (row["model"], PRECISIONS[row["precision"]]): float(row["ms"])
        for row in sorted(published(), key=lambda row: row["runtime"])
        if row["chip"] == chip.upper()
        and row["kind"] in ("measured", "chip_inferred")
        and row["runtime"].startswith("qnn")
        and row["precision"] in PRECISIONS
    }


def counts(graph, target, precision):
    """A column for each layer, at the dense 8-bit speed; and which layers each speed applies to."""

    def counted(doubled=None):
        speeds = {f"speed.{name}": 1 + (name == doubled) for name in SPEEDS}
        works = count_work(graph, changed(target, speeds), (), target.sram, precision)
        return np.array([astuple(work)[:-1] for work in works.values()], float).T

    plain = counted()
    applies = counted(precision if precision in SPEEDS else "sparse")[0] < plain[0]
    return plain, {precision if precision in SPEEDS else "sparse": applies}


def predictor(target, table, applies):
    """The same sum as `camshaft.cost.estimate`, without walking the graph for each trial."""

    def predict(constants):
        engine, work = changed(target, constants).engine, Work(*table)
        for name, layers in applies.items():
            speed = np.where(layers, getattr(engine.speed, name), 1)
            work = replace(work, array_macs=work.array_macs / speed)
        return engine.call_ms + float(time_ms(work, engine).sum())

    return predict


def hexagon_rows(chips):
    rows = {chip: [] for chip in chips}
    times = {chip: qualcomm_ms(chip) for chip in chips}
    for name, network in QUALCOMM.items():
        graph = network.graph()
        for chip in chips:
            target = load_target(chip)
            for precision in PRECISIONS.values():
                if ms := times[chip].get((name, precision)):
                    predict = predictor(target, *counts(graph, target, precision))
                    rows[chip].append(Row(name, network.family, precision, ms, predict))
    return rows


def vendor_rows(chip):
    """A build's figure, as `backends/hexagon/latency.py` has it."""
    for (name, precision), ms in qualcomm_ms(chip).items():
        if not (network := QUALCOMM.get(name)):
            continue
        try:
            with time_limit(MOST_COMPILE_S):
                latency = vendor_build(network.graph(), precision).latency
        except ToolError as error:
            print(f"\n{name} at {precision} is left out. {error}", flush=True)
            continue

        def predict(constants, own_ms=latency.ms - latency.call_ms):
            return constants["vendor_step.call_ms"] + own_ms

        yield Row(name, network.family, precision, ms, predict)


def dla_rows():
    """Whole models that stay on the DLA, and single layers for the speed of FP16."""
    target, found = load_target("orin-dla"), {}
    # NVIDIA's sparse rows are the hardware's, whether or not a build asks for sparsity.
    target = target.model_copy(update={"rules": target.rules.model_copy(update={"sparsity": True})})
    for row in published():
        name, size, precision = row["model"], row["input_size"], row["precision"]
        single = precision == "fp16" and "Conv" in name
        whole = name in NVIDIA and not re.search(r"672x672 batch (?!1$)", size)
        if not row["chip"].startswith("Orin") or not (single or whole):
            continue
        if (name, precision) not in found:
            found[name, precision] = _dla_counts(name, size, precision, target)
        board = changed(target, {"clock_mhz": DLA_CLOCKS_MHZ[row["chip"].split()[-1]]})
        yield Row(
            name,
            "single layers" if single else NVIDIA[name].family,
            "fp16" if single else "sparse" if "sparse" in precision else "w8a8",
            float(row["ms"]),
            predictor(board, *found[name, precision]),
        )


def _dla_counts(name, size, precision, target):
    if precision == "fp16":
        return counts(_single_layer(name, size), target, "fp16")
    graph = NVIDIA[name].graph(batch=int(size.split()[-1]))
    table, applies = counts(sparse(graph) if "sparse" in precision else graph, target, "w8a8")
    if "fp16 heads" in precision:
        heads = np.array([node in graph.outputs.values() for node in graph.operations])
        table, applies = np.where(heads, counts(graph, target, "fp16")[0], table), {"fp16": heads}
    return table, applies


def _single_layer(name, size):
    *_, outputs, kernel, stride = map(int, re.findall(r"\d+", name))
    _, channels, *sides = map(int, size.split("x"))
    groups = channels if name.startswith("DW") else 1
    layer = partial(blocks.conv, outputs=outputs, kernel=kernel, stride=stride, groups=groups)
    return Network("", layer, sides, channels).graph()
