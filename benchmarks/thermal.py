"""`thermal fit` on seeded networks and on real logs. Exits with 1 if a goal is missed.

python benchmarks/thermal.py [--networks N] [--branches N ...]
"""

import tempfile
from pathlib import Path

import common
import numpy as np
from scipy import signal

from camshaft.ecu.thermal.fit import fit
from camshaft.errors import InputError

SECONDS = 1200
NOISE_K = 0.1
LAGS_S = ((1.5, 4), (15, 40), (120, 300))
MOST_ERROR = 0.05
MOST_ERROR_K = 1.0


def write_log(path, random, resistances, lags_s):
    """By SciPy's simulator: six powers in turn, from a cold or a settled start."""
    power_w = np.repeat(random.permutation([4, 6, 9, 12, 16, 20]), SECONDS // 6)
    board = (np.diag(-1 / lags_s), (resistances / lags_s)[:, None], np.ones((1, len(lags_s))), 0)
    start, time_s = resistances * power_w[0] * random.integers(2), np.arange(SECONDS)
    rise_k = signal.lsim(board, power_w, time_s, start, interp=False)[1]
    rows = np.column_stack([time_s, power_w, 30 + rise_k + random.normal(0, NOISE_K, SECONDS)])
    np.savetxt(path, rows, "%.3f", ",", header="time_s,power_w,temperature_c", comments="")


def known(branches, networks, log, misses):
    totals, parts, held = [], [], 0
    for seed in range(networks):
        random = np.random.default_rng([branches, seed])
        resistances = random.uniform(0.3, 2, branches)
        lags_s = random.uniform(*np.transpose(LAGS_S[-branches:]))
        write_log(log, random, resistances, lags_s)
        result = fit(log)
        totals.append(abs(result.resistance_k_per_w / resistances.sum() - 1))
        held += result.resistance_interval[0] <= resistances.sum() <= result.resistance_interval[1]
        found = np.array([(x.resistance_k_per_w, x.time_constant_s) for x in result.branches])
        if len(found) == branches:
            parts.append(np.abs(found / np.column_stack([resistances, lags_s]) - 1).max(axis=0))
    if max(totals) > MOST_ERROR:
        misses.append(f"A resistance of {branches} branches is {max(totals):.1%} off.")
    resistance, lag = np.max(parts, axis=0)
    errors = {"total_error": max(totals), "branch_error": resistance, "time_error": lag}
    counts = {"networks": networks, "counted": len(parts), "in_interval": int(held)}
    common.record("thermal", (str(branches),), **counts, **errors)


def real(log, misses):
    try:
        result = fit(log)
    except InputError:
        common.record("thermal_logs", (log.stem,), refused=True)
        return
    if result.max_error_k > MOST_ERROR_K:
        misses.append(f"{log.name} is {result.max_error_k:.2f} K off.")
    errors = {"rms_k": result.rms_k, "max_error_k": result.max_error_k}
    common.record("thermal_logs", (log.stem,), k_per_w=result.resistance_k_per_w, **errors)


def main():
    parser = common.parser(__doc__, keep=False)
    parser.add_argument("--networks", type=int, default=20, help="for each number of branches")
    parser.add_argument("--branches", nargs="*", type=int, choices=(1, 2, 3), default=(1, 2, 3))
    arguments, misses = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        for count in arguments.branches:
            known(count, arguments.networks, Path(folder) / "log.csv", misses)
    for log in sorted(common.CORPUS.glob("logs/tegrastats/*.log")):
        real(log, misses)
    common.exit_with(misses)


if __name__ == "__main__":
    main()
