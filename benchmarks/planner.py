"""The arena planner on MiniMalloc's hard instances. Exits with 1 if over 2 do not fit in 60 s each.

    python benchmarks/planner.py [--instances NAME ...] [--work N]

The sizes depend on the work alone. The times are of one core of this host.
"""

import csv
import time

import common

from camshaft.memory import Lifetime, plan_arena

INSTANCES = "[A-Z].*.csv"  # the name holds the capacity
MOST_MISSES = 2
MOST_CPU_S = 60


def read_buffers(path):
    """`upper` is exclusive: otherwise every instance's load would be over its capacity."""
    rows = csv.DictReader(path.read_text().splitlines())
    return [Lifetime(int(row["lower"]), int(row["upper"]), int(row["size"])) for row in rows]


def fits(path, work):
    name, capacity, _ = path.name.split(".")
    buffers, capacity = read_buffers(path), int(capacity)
    start = time.process_time()
    arena = plan_arena(buffers, capacity_bytes=capacity, work=work)
    cpu_s = time.process_time() - start
    common.record(
        "planner",
        (str(work), name),
        buffers=len(buffers),
        capacity_bytes=capacity,
        lower_bound_bytes=arena.lower_bound_bytes,
        first_fit_bytes=plan_arena(buffers).size_bytes,
        search_bytes=arena.size_bytes,
        cpu_s=cpu_s,
    )
    return arena.size_bytes <= capacity and cpu_s <= MOST_CPU_S


def main():
    folder = common.CORPUS / "data" / "minimalloc"
    paths = {path.name.partition(".")[0]: path for path in sorted(folder.glob(INSTANCES))}
    parser = common.parser(__doc__, keep=False)
    common.add_choices(parser, "--instances", paths, default=list(paths))
    parser.add_argument("--work", type=int, default=600_000, help="the limit for each instance")
    arguments = parser.parse_args()
    if not paths:
        common.exit_with([f"{folder} has no instances. Set CAMSHAFT_CORPUS."])
    missed = [name for name in arguments.instances if not fits(paths[name], arguments.work)]
    common.exit_with([f"{', '.join(missed)} do not fit."] if len(missed) > MOST_MISSES else [])


if __name__ == "__main__":
    main()
