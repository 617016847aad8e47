"""How long `camshaft profile` takes, and how near it comes to the compiler's own figures."""

import argparse
import json
import os
import subprocess
import sys
import time
from collections import Counter

from common import RECIPES, add_choices, finish, print_table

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


def row(name, target, compiled, misses):
    quick, wall_s, cpu_s = profile(name, target)
    millions = round(quick["macs"] / 1e6)
    if wall_s >= MOST_S:
        misses.append(f"{name} on {target} took {wall_s:.1f} s")
    if millions != MILLION_MACS.get(name, millions):
        misses.append(f"{name} has {MILLION_MACS[name]} M MACs, not {millions} M")
    cells = [name, target, f"{millions:,}", f"{wall_s:.1f}", f"{cpu_s:.1f}"]
    if compiled:
        real = profile(name, target, "--compile")[0]
        cells.append(f"{quick['latency']['ms'] / real['latency']['ms']:.2f}")
        if any(layer["source"] != "model-estimate" for layer in real["layers"]):
            cells.append(f"{(shares(quick) & shares(real)).total():.0%}")
    return cells


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_choices(parser, "--models", RECIPES, default=list(RECIPES))
    parser.add_argument("--targets", nargs="*", default=TARGETS)
    parser.add_argument("--compile", action="store_true", help="compare with the compiler's")
    asked, misses = parser.parse_args(), []
    heads = ("Model", "Target", "M MACs", "Time, s", "CPU, s")
    heads += ("Latency over the compiler's", "Time in the same layers") * asked.compile
    cases = ((name, target) for target in asked.targets for name in asked.models)
    print_table(heads, (row(*case, asked.compile, misses) for case in cases))
    finish(misses)


if __name__ == "__main__":
    main()
