"""The energy and performance results of the MLPerf Tiny runner."""

import re
from collections import defaultdict
from pathlib import Path
from statistics import fmean, median

from camshaft.errors import InputError
from camshaft.logs import text
from camshaft.logs.text import NUMBER, Skipped
from camshaft.results.measurement import Log

MARK = re.compile(r"(?:Energy data|Performance results) for (?:trial|window)|Median energy cost is")

_TITLE = re.compile(r"\b(Elapsed time|Runtime|Inferences|Power|Energy/Inf)\.? *: *")
_FIGURE = re.compile(rf"{_TITLE.pattern}({NUMBER}) *(?:([muµμ]?)[WJ]|sec|\s*\n)")
_MEDIAN = re.compile(rf"Median energy cost is ({NUMBER}) *([muµμ]?)J")
_FACTORS = {None: 1, "": 1, "m": 1e-3}


def read(path: Path, form: str) -> Log:
    trials: dict[str, list[float]] = defaultdict(list)
    skipped = Skipped()
    for number, line in enumerate(text.lines(path), 1):
        if figure := _FIGURE.search(line[:1000]):
            trials[figure[1]].append(float(figure[2]) * _FACTORS.get(figure[3], 1e-6))
        elif stated := _MEDIAN.search(line):
            trials["median"].append(float(stated[1]) * _FACTORS.get(stated[2], 1e-6))
        elif _TITLE.search(line[:1000]):
            skipped.add(number)
    joules = trials["median"] or trials["Energy/Inf"]
    timed = zip(trials["Elapsed time"] or trials["Runtime"], trials["Inferences"], strict=False)
    # The streaming benchmark counts all of its twenty minutes as one inference.
    times_ms = [1e3 * seconds / count for seconds, count in timed if count > 1]
    if not joules and not times_ms:
        raise InputError(f"{path} holds no whole trial. Give the runner's results.txt.")
    return Log(
        file=path.name,
        format=form,
        samples=len(trials["Energy/Inf"] or times_ms) or None,
        latency_ms=median(times_ms) if times_ms else None,
        max_latency_ms=max(times_ms, default=None),
        of_means=bool(times_ms) or None,
        span="call" if times_ms else None,
        method="the median of the MLPerf Tiny runner's trials",
        mean_power_w=fmean(trials["Power"]) if trials["Power"] else None,
        energy_mj=1e3 * median(joules) if joules else None,
        notes=skipped.notes,
    )
