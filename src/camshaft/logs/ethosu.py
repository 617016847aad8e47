"""Ethos-U's counters, as Arm's evaluation kit, ExecuTorch and Zephyr print them.

They count cycles. No log tells the clock, so there is no latency until one is given.
"""

import re
from collections import defaultdict
from pathlib import Path
from statistics import median

from camshaft.errors import InputError
from camshaft.logs import text
from camshaft.logs.text import NUMBER
from camshaft.results.measurement import Log

MARK = re.compile(
    r"\bNPU (?:ACTIVE|IDLE|TOTAL|\w+_BEAT_\w+)(?: cycles| beats)? *:|Active NPU cycles:"
    r"|ethosu_pmu_(?:cycle_cntr|cntr\d)"
)

_TOTAL, _ACTIVE, _IDLE = "NPU TOTAL", "NPU ACTIVE", "NPU IDLE"
_NAMES = {"Active NPU": _ACTIVE, "Idle NPU": _IDLE, "ethosu_pmu_cycle_cntr": _TOTAL}
# One figure is the mean of an inference; four are the total, the mean, the least and the most.
_COUNTER = re.compile(
    r"\b([NC]PU [A-Z][A-Z0-9_]+|(?:Active|Idle) [NC]PU|ethosu_pmu_\w+)(?: cycles| beats)? *:\s*"
    rf"({NUMBER})(?:[a-z ]*/ *({NUMBER}) */ *{NUMBER} */ *({NUMBER}))?(.*)"
)
_MEAN = re.compile(rf"\(({NUMBER}) per inference")
_COUNT = re.compile(r"(?:number of inferences|Number of samples|NPU Inferences) *: *([0-9]{1,9})\s")
_SECTION = re.compile(r"Profile for (.*?) ?:")


def read(path: Path, form: str) -> Log:
    sections: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    section, announced, samples, most = "inference", 1, 0, 0.0
    for line in text.lines(path):
        words = line[:1000]
        if heading := _SECTION.search(words):
            section = heading[1].lower()
        elif count := _COUNT.search(words):
            announced = int(count[1])
        elif (counter := _COUNTER.search(words)) and _is_whole(line, counter[5]):
            name, mean = _NAMES.get(counter[1], counter[1]), _MEAN.search(counter[5])
            values = sections[section][name]
            values.append(float(mean[1] if mean else counter[3] or counter[2]))
            if name == _TOTAL and counter[4] and "inference" in section:
                most = max(most, float(counter[4]))
            if name in (_TOTAL, _ACTIVE) and "inference" in section:
                samples, announced = samples + announced * _opens(sections[section], name), 1
    # The kit can also profile the steps before and after the inference.
    wanted = [found for title, found in sections.items() if "inference" in title]
    counters = (wanted or [*sections.values(), {}])[0]
    totals = _totals(counters)
    if not any(totals):
        raise InputError(
            f"{path} holds no whole count of the NPU's cycles above 0. Capture the console to "
            "the end of the profile, and check that the model runs on the NPU."
        )
    return Log(
        file=path.name,
        format=form,
        samples=samples or len(totals),
        cycles=round(median(totals)),
        max_cycles=round(max(*totals, most)),
        span="accelerator",
        method="the NPU's cycle counter",
        details={name: median(values) for name, values in counters.items()},
    )


def _is_whole(line: str, rest: str) -> bool:
    """A last line may have lost digits, and a list of four figures its end."""
    return (line.endswith("\n") or bool(re.search("[a-z]", rest))) and not re.match(
        r"[a-z ]*/|[,.][0-9]|.*\((?!.*\))", rest
    )


def _opens(counters: dict[str, list[float]], name: str) -> bool:
    """Whether this is the first count of cycles in its report."""
    return len(counters[name]) > len(counters.get(_ACTIVE if name == _TOTAL else _TOTAL, ()))


def _totals(counters: dict[str, list[float]]) -> list[float]:
    totals, active, idle = (counters.get(name, []) for name in (_TOTAL, _ACTIVE, _IDLE))
    summed = [a + b for a, b in zip(active, idle, strict=False)]
    return [*totals, *summed[len(totals) :]] or active
