"""`camshaft measure` on a long tegrastats log. Exits with 1 if its memory is not flat.

    python benchmarks/logs.py [--megabytes 1000]

The log is generated. The peer is the loop that one would write for it: two regular expressions a
line, for the hottest sensor and the total power, with no clocks, stamps or checks.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

import common

MOST_RATIO = 1.15
SHORT_SHARE = 20
PEER = r"""
import json, re, sys
sensors, total = re.compile(r"@(-?[\d.]+)C").findall, re.compile(r"VDD_IN (\d+)").search
hottest, milliwatts, samples = -273.0, 0, 0
for line in open(sys.argv[1]):
    hottest = max(hottest, *map(float, sensors(line)))
    milliwatts, samples = milliwatts + int(total(line)[1]), samples + 1
log = {"samples": samples, "max_temperature_c": hottest, "mean_power_w": milliwatts / samples / 1e3}
print(json.dumps({"logs": [log]}))
"""


def reading(draw):
    cores = ",".join(f"{draw(0, 100)}%@{draw(729, 1728)}" for _ in range(6))
    names = ("cpu", "soc2", "soc0", "gpu", "tj", "soc1")
    sensors = " ".join(f"{name}@{draw(40_000, 90_000) / 1e3:g}C" for name in names)
    rails = (f"{name} {draw(900, 15_000)}mW/5000mW" for name in ("VDD_IN", "VDD_CV", "VDD_SOC"))
    return (
        f"RAM {draw(900, 7000)}/7620MB (lfb 112x4MB) SWAP 0/3810MB (cached 0MB) CPU [{cores}] "
        f"GR3D_FREQ {draw(0, 99)}%@[{draw(306, 1020)}] {sensors} {' '.join(rails)}\n"
    )


def write_log(path, size_bytes):
    """Ten samples a second."""
    draw = random.Random(0).randint
    readings, now = [reading(draw) for _ in range(10_000)], datetime(2025, 1, 1)
    with path.open("w") as file:
        while size_bytes > 0:
            stamp, start = f"{now:%m-%d-%Y %H:%M:%S} ", draw(0, len(readings) - 10)
            size_bytes -= file.write("".join(stamp + x for x in readings[start : start + 10]))
            now += timedelta(seconds=1)


def measured(*arguments):
    """The log's figures, the CPU seconds and the peak memory in MB."""
    child = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE)
    (log,) = json.load(child.stdout)["logs"]
    usage = os.wait4(child.pid, 0)[2]
    return log, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def main():
    parser = common.parser(__doc__, keep=False)
    parser.add_argument("--megabytes", type=int, default=1000)
    megabytes = parser.parse_args().megabytes
    peaks, misses = [], []
    with tempfile.TemporaryDirectory() as scratch:
        for size in (megabytes / SHORT_SHARE, megabytes):
            write_log(path := Path(scratch, "tegrastats.log"), size * 1e6)
            log, cpu_s, peak = measured("-m", "camshaft", "measure", path, "--json")
            wanted, peer_s, _ = measured("-c", PEER, path)
            misses += [f"{key} differs." for key in wanted if abs(log[key] - wanted[key]) > 1e-6]
            peaks.append(peak)
            found = {"samples": log["samples"], "cpu_s": cpu_s, "ratio": cpu_s / peer_s}
            common.record("logs", (f"{size:g}",), **found, peak_mb=peak)
    common.exit_with(
        [*misses, "Memory is not flat."] if peaks[1] > MOST_RATIO * peaks[0] else misses
    )


if __name__ == "__main__":
    main()
