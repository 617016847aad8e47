"""How long `camshaft profile` takes, and how near it comes to the compiler's own figures."""

import json
import os
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import common
from common import RECIPES, SECOND_RECIPES

MODELS = RECIPES | SECOND_RECIPES
TARGETS = ("cpu", "ethos-u85-512", "sa8775p")
MOST_S = 3  # for the first suite
MOST_RATIO = 2
MILLION_MACS = {"resnet18": 1814, "yolox_nano": 523}


def profile(path, target, *options):
    """The JSON document, and the whole command's seconds by the clock and of the CPU."""
    command = [sys.executable, "-m", "camshaft", "profile", path, "-t", target, "--json"]
    start_s, start_cpu_s = time.perf_counter(), sum(os.times()[2:4])
    done = subprocess.run([*command, *options], capture_output=True, check=True)
    wall_s, cpu_s = time.perf_counter() - start_s, sum(os.times()[2:4]) - start_cpu_s
    return json.loads(done.stdout), wall_s, cpu_s


def shares(document):
    times_ms = Counter()
    for layer in document["layers"]:
        times_ms[layer["sources"][0] if layer["sources"] else ""] += layer["ms"]
    return Counter({name: ms / times_ms.total() for name, ms in times_ms.items()})


def record(path, target, compiled, misses):
    name, (quick, wall_s, cpu_s) = path.stem, profile(path, target)
    millions = round(quick["macs"] / 1e6)
    if name in RECIPES and wall_s >= MOST_S:
        misses.append(f"{name} on {target} took {wall_s:.1f} s")
    if millions != MILLION_MACS.get(name, millions):
        misses.append(f"{name} has {MILLION_MACS[name]} M MACs, not {millions} M")
    found = {"million_macs": millions, "wall_s": wall_s, "cpu_s": cpu_s}
    if name in RECIPES:
        common.record("profile", (target, name), **found)
    if compiled:
        real = profile(path, target, "--compile")[0]
        found = {"ratio": quick["latency"]["ms"] / real["latency"]["ms"]}
        if any(layer["source"] != "model-estimate" for layer in real["layers"]):
            found["in_same_layers"] = (shares(quick) & shares(real)).total()
        common.record("profile_compiled", (target, name), **found)
        if not 1 / MOST_RATIO <= found["ratio"] <= MOST_RATIO:
            misses.append(f"{name} on {target} is at {found['ratio']:.2f} of the compiler's time")


def main():
    parser = common.parser(__doc__, MODELS, keep=False)
    parser.add_argument("--targets", nargs="*", default=TARGETS)
    parser.add_argument("--onnx", nargs="*", type=Path, default=[], help="further models")
    parser.add_argument("--compile", action="store_true", help="compare with the compiler's")
    asked, misses = parser.parse_args(), []
    for target in asked.targets:
        for path in (*map(MODELS.get, asked.models), *asked.onnx):
            record(path, target, asked.compile, misses)
    common.exit_with(misses)


if __name__ == "__main__":
    main()
