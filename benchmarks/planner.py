"""The arena planner on MiniMalloc's hard instances. Exits with 1 if under 9 fit, in 60 s each.

    python benchmarks/planner.py [--work N]

The sizes depend on the work alone. The times are of one core of this host.
"""

import argparse
import csv
import time

import common

from camshaft.memory import Lifetime, plan_arena

INSTANCES = "[A-Z].*.csv"  # the name holds the capacity
LEAST_FITS = 9
MOST_CPU_S = 60
HEADS = ("Instance", "Buffers", "Capacity", "Lower bound", "Heuristic", "Search", "CPU, s", "Fits")


def read_buffers(path):
    """`upper` is exclusive: otherwise every instance's load would be over its capacity."""
    rows = csv.DictReader(path.read_text().splitlines())
    return [Lifetime(int(row["lower"]), int(row["upper"]), int(row["size"])) for row in rows]


def measure(paths, work, fitted):
    for path in paths:
        name, capacity, _ = path.name.split(".")
        buffers, capacity = read_buffers(path), int(capacity)
        start = time.process_time()
        arena = plan_arena(buffers, capacity_bytes=capacity, work=work)
        cpu_s = time.process_time() - start
        if fits := arena.size_bytes <= capacity and cpu_s <= MOST_CPU_S:
            fitted.append(name)
        quick = plan_arena(buffers)
        sizes = (capacity, arena.lower_bound_bytes, quick.size_bytes, arena.size_bytes)
        cells = (f"{size:,}" for size in sizes)
        yield name, len(buffers), *cells, f"{cpu_s:.1f}", "yes" if fits else "no"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--work", type=int, default=600_000, help="the limit for each instance")
    work = parser.parse_args().work
    folder, fitted = common.CORPUS / "data" / "minimalloc", []
    if not (paths := sorted(folder.glob(INSTANCES))):
        common.finish([f"{folder} has no instances. Set CAMSHAFT_CORPUS."])
    common.print_table(HEADS, measure(paths, work, fitted))
    print(f"\n{len(fitted)} of {len(paths)} fit. Sizes are in bytes.")
    common.finish([f"Under {LEAST_FITS} fit."] if len(fitted) < LEAST_FITS else [])


if __name__ == "__main__":
    main()
