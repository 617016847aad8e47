"""The published latencies, with our estimates of them as a function of the constants."""

import csv
import re
from functools import partial

import common
import compilers
import numpy as np
from silicon_fit import Row
from silicon_networks import NVIDIA, ORIN_GPU, QUALCOMM, Network, blocks, sparse

from camshaft.backends import backend_for
from camshaft.cost.fit import Table, changed
from camshaft.cost.work import count_work
from camshaft.targets import load_target

DATA = common.CORPUS / "data"
PRECISIONS = {"w8a8": "w8a8", "w8a16": "w8a16", "float": "fp16"}
GPU_PRECISIONS = {"int8": "w8a8", "fp16": "fp16"}
DLA_CLOCKS_MHZ = {"MAXN": 1600, "50W": 1369.6, "30W": 1369.6, "15W": 614.4, "1331MHz": 1331}
MOST_COMPILED_MACS = 10e9


def published(name):
    return list(csv.DictReader((DATA / f"silicon_{name}.csv").read_text("utf-8").splitlines()))


def qualcomm_rows(chip):
    """The medians over releases, wholly on the NPU under QNN."""
    for row in published("medians"):
        name = row["model"] if row["model"] in QUALCOMM else f"{row['model']}/{row['component']}"
        ours = row["device"].startswith(chip.upper()) and row["runtime"] == "qnn_dlc"
        if ours and name in QUALCOMM and (precision := PRECISIONS.get(row["precision"])):
            yield Row(name, QUALCOMM[name].family, precision, float(row["median_ms"]))


def demands(graph, target, precision):
    return count_work(graph, target, (), target.sram or 0, precision)


def predictor(target, networks):
    """The same sum as `camshaft.cost.estimate`, without walking the graphs for each trial."""
    table = Table(networks)
    return lambda constants: table.networks_ms(changed(target.engine, constants))


def hexagon_rows(chips):
    """Each chip's rows and their predictor. The chips differ only in what no count depends on."""
    rows = {chip: list(qualcomm_rows(chip)) for chip in chips}
    wanted, counted = {(x.model, x.precision) for own in rows.values() for x in own}, {}
    for name, network in QUALCOMM.items():
        graph, target = network.graph(), load_target(chips[0])
        for precision in (x for x in PRECISIONS.values() if (name, x) in wanted):
            counted[name, precision] = list(demands(graph, target, precision).values())
    for chip, own in rows.items():
        yield chip, own, predictor(load_target(chip), (counted[x.model, x.precision] for x in own))


def vendor_rows(chip):
    """A build's figure at `w8a8`, for the networks that compile in a few seconds."""
    backend, rows, times_ms = backend_for(load_target(chip)), [], []
    for row in (x for x in qualcomm_rows(chip) if x.precision == "w8a8"):
        graph = QUALCOMM[row.model].graph(as_published=False)
        if graph.macs > MOST_COMPILED_MACS:
            continue
        if found := compilers.compiled(compilers.quantized(graph, backend), backend):
            rows.append(row)
            times_ms.append(backend.target.engine.vendor_step.call_ms + found.ms)
    return rows, lambda _: np.array(times_ms)


def gpu_rows():
    target, rows, networks = load_target("orin-gpu"), [], []
    for row in published("orin_gpu"):
        if (network := ORIN_GPU.get(row["model"])) and row["precision"] in GPU_PRECISIONS:
            precision = GPU_PRECISIONS[row["precision"]]
            rows.append(Row(row["model"], network.family, precision, float(row["ms"])))
            networks.append(demands(network.graph(), target, precision).values())
    return rows, predictor(target, networks)


def dla_rows():
    """Whole models that stay on the DLA, and single layers for the speed of FP16."""
    target, found, rows, networks, clocks_mhz = load_target("orin-dla"), {}, [], [], []
    # NVIDIA's sparse rows are the hardware's, whether or not a build asks for sparsity.
    target = changed(target, {"rules.sparsity": True})
    for row in published("latencies"):
        name, size, precision = row["model"], row["input_size"], row["precision"]
        single = precision == "fp16" and "Conv" in name
        whole = name in NVIDIA and not re.search(r"672x672 batch (?!1$)", size)
        if not row["chip"].startswith("Orin") or not (single or whole):
            continue
        if (name, precision) not in found:
            found[name, precision] = _dla_demands(name, size, precision, target)
        kind = "fp16" if single else "sparse" if "sparse" in precision else "w8a8"
        rows.append(Row(name, name if single else NVIDIA[name].family, kind, float(row["ms"])))
        networks.append(found[name, precision].values())
        clocks_mhz.append(DLA_CLOCKS_MHZ[row["chip"].split()[-1]])
    at_any_clock = predictor(target, networks)

    def predict(constants):
        at = {x: at_any_clock({**constants, "clock_mhz": x}) for x in set(clocks_mhz)}
        return np.array([at[x][index] for index, x in enumerate(clocks_mhz)])

    return rows, predict


def _dla_demands(name, size, precision, target):
    if precision == "fp16":
        return demands(_single_layer(name, size), target, "fp16")
    graph = NVIDIA[name].graph(batch=int(size.split()[-1]))
    graph = sparse(graph) if "sparse" in precision else graph
    found = demands(graph, target, "w8a8")
    if "fp16 heads" in precision:
        in_fp16 = demands(graph, target, "fp16")
        found |= {head: in_fp16[head] for head in graph.outputs.values()}
    return found


def _single_layer(name, size):
    *_, outputs, kernel, stride = map(int, re.findall(r"\d+", name))
    _, channels, *sides = map(int, size.split("x"))
    groups = channels if name.startswith("DW") else 1
    layer = partial(blocks.conv, outputs=outputs, kernel=kernel, stride=stride, groups=groups)
    return Network("", layer, sides, channels).graph()
