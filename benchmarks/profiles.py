"""How long `camshaft profile` takes, and how near it comes to the compiler's own figures."""

import json
import os
import subprocess
import sys
import time
from collections import Counter

import common
from common import RECIPES

TARGETS = ("cpu", "ethos-u55-128", "ethos-u65-512", "ethos-u85-512", "sa8775p")
MOST_S = 3
MILLION_MACS = {"resnet18": 1814, "yolox_nano": 523}


def profile(name, target, *options):
    """The JSON document, and the whole command's seconds by the clock and of the CPU."""
    command = [sys.executable, "-m", "camshaft", "profile", RECIPES[name], "-t", target, "--json"]
    start_s, start_cpu_s = time.perf_counter(), sum(os.times()[2:4])
    done = subprocess.run([*command, *options], capture_output=True, check=True)
    wall_s, cpu_s = time.perf_counter() - start_s, sum(os.times()[2:4]) - start_cpu_s
    return json.loads(done.stdout), wall_s, cpu_s


def shares(document):
    times_ms = Counter()
    for layer in document["layers"]:
        times_ms[layer["sources"][0] if layer["sources"] else ""] += layer["ms"]
    return Counter({name: ms / times_ms.total() for name, ms in times_ms.items()})


def record(name, target, compiled, misses):
    quick, wall_s, cpu_s = profile(name, target)
    millions = round(quick["macs"] / 1e6)
    if wall_s >= MOST_S:
        misses.append(f"{name} on {target} took {wall_s:.1f} s")
    if millions != MILLION_MACS.get(name, millions):
        misses.append(f"{name} has {MILLION_MACS[name]} M MACs, not {millions} M")
    found = {"million_macs": millions, "wall_s": wall_s, "cpu_s": cpu_s}
    common.record("profile", (target, name), **found)
    if compiled:
        real = profile(name, target, "--compile")[0]
        found = {"ratio": quick["latency"]["ms"] / real["latency"]["ms"]}
        if any(layer["source"] != "model-estimate" for layer in real["layers"]):
            found["in_same_layers"] = (shares(quick) & shares(real)).total()
        common.record("profile_compiled", (target, name), **found)


def main():
    parser = common.parser(__doc__, RECIPES, keep=False)
    parser.add_argument("--targets", nargs="*", default=TARGETS)
    parser.add_argument("--compile", action="store_true", help="compare with the compiler's")
    asked, misses = parser.parse_args(), []
    for target in asked.targets:
        for name in asked.models:
            record(name, target, asked.compile, misses)
    common.exit_with(misses)


if __name__ == "__main__":
    main()
