"""Ethos-U's counters, as Arm's evaluation kit, ExecuTorch and Zephyr print them.

They count cycles. No log tells the clock, so there is no latency until one is given.
The kit and ExecuTorch report whole inferences. Zephyr reports from the driver's own hook, which
runs once for each NPU operator.
"""

import re
from collections import defaultdict
from pathlib import Path
from statistics import median

from camshaft.errors import InputError
from camshaft.logs import text
from camshaft.logs.text import NUMBER, Skipped
from camshaft.results.measurement import Log

MARK = re.compile(
    r"\bNPU (?:ACTIVE|IDLE|TOTAL|\w+_BEAT_\w+)(?: cycles| beats)? *:|Active NPU cycles:"
    r"|ethosu_pmu_(?:cycle_cntr|cntr\d)"
)

ALIKE = 1.1  # an NPU takes nearly the same cycles for each inference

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


def read(path: Path, form: str, operators: int | None = None) -> Log:
    """Reads an Ethos-U log. `operators` are the model's on the NPU, where that is known."""
    sections: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    section, announced, samples, most = "inference", 1, 0, 0.0
    skipped, summed, driver = Skipped(), False, False
    for number, line in enumerate(text.lines(path), 1):
        words = line[:1000]
        summed |= any(mark.search(words) for mark in (_SECTION, _COUNT, _MEAN))
        driver |= "ethosu_pmu_" in words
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
        elif MARK.search(words):
            skipped.add(number)
    # The kit can also profile the steps before and after the inference.
    wanted = [found for title, found in sections.items() if "inference" in title]
    counters = (wanted or [*sections.values(), {}])[0]
    totals = _totals(counters)
    if not any(totals):
        raise InputError(
            f"{path} holds no whole count of the NPU's cycles above 0. Capture the console to "
            "the end of the profile, and check that the model runs on the NPU."
        )
    notes, uneven = [], max(totals) > ALIKE * min(totals)
    # A lone total, or like ones that make no whole inferences, are of inferences themselves.
    in_parts = not summed and (driver or uneven or len(totals) % (operators or 1) == 0)
    if operators is None and in_parts and uneven:
        notes.append("If each report is of one NPU operator, --bundle sums them by inference.")
    elif in_parts and operators and operators > 1:
        notes.append(
            f"Each {operators} reports are summed, as the model has so many NPU operators."
        )
        if len(totals) % operators:
            notes.append("The reports do not make whole inferences, so one is cut or missing.")
        totals, most = _by_inference(path, totals, operators)
        counters = {name: _sums(x, operators)[::operators] for name, x in counters.items()}
        samples = len(totals)
    return Log(
        file=path.name,
        format=form,
        samples=samples or len(totals),
        cycles=round(median(totals)),
        max_cycles=round(max(*totals, most)),
        span="accelerator",
        method="the NPU's cycle counter",
        details={name: median(values) for name, values in counters.items() if values},
        notes=(*notes, *skipped.notes),
    )


def _by_inference(path: Path, reports: list[float], operators: int) -> tuple[list[float], float]:
    """Each inference's cycles, and the most. Any so many reports in a row hold every operator."""
    if not (sums := _sums(reports, operators)):
        raise InputError(
            f"{path} reports on {len(reports)} of the model's {operators} NPU operators. Capture "
            "the console for a whole inference."
        )
    return sums[::operators], max(sums)


def _sums(values: list[float], count: int) -> list[float]:
    return [sum(values[start : start + count]) for start in range(len(values) - count + 1)]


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
