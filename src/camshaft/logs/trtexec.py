"""What trtexec prints, from TensorRT 7 on."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from statistics import median
from typing import Any

from camshaft.errors import InputError
from camshaft.logs import text
from camshaft.logs.dla import DLA, GPU, rebooked
from camshaft.logs.text import NUMBER
from camshaft.results.measurement import Log, MeasuredLayer

MARK = re.compile(
    r"&&&& [A-Z]+ TensorRT|\[(?:Dla|Gpu)Layer\] |=== (?:Performance summary|Profile \()"
    r"|\[I\] (?:=== Model Options|GPU Compute|Host [Ll]atency|Latency: min|Throughput: |Average on)"
)

_PREFIX = re.compile(r"(?:\[([0-9/:-]{19})\] *)?(?:\[(?:TRT|[IWEV])\] ?)+")
_SERIES = {"latency": "call", "host latency": "call", "gpu compute time": "compute"}
_SERIES |= {"gpu compute": "compute", "enqueue time": "enqueue"}
_STATISTIC = re.compile(
    rf"\b(min|max|mean|median|percentile)(?:\(({NUMBER})%\))?(?: =|:) ({NUMBER}) ?ms"
    rf"(?: at ({NUMBER})%)?"
)
_OTHER_UNIT = re.compile(rf"\b(?:max|mean|median)(?: =|:) (?!{NUMBER} ?ms)[0-9.,]+ ?[a-zµμ]*s\b")
_AVERAGE = re.compile(
    rf"Average on \d+ runs - GPU latency: {NUMBER} ms - Host latency: ({NUMBER}) m"
)
_TRACE = re.compile(rf"Timing trace has ([0-9]{{1,12}}) queries over ({NUMBER}) s")
_THROUGHPUT = re.compile(rf"[Tt]hroughput: ({NUMBER}) qps")
_PLACED = re.compile(r"\[(Dla|Gpu)Layer\] (?:([A-Z][A-Z_0-9]+): )?(.+)")
_BINDING = re.compile(r"(?:Created i|I)nput binding for (.+) with dimensions ([0-9x]+)")
_VERSION = re.compile(r"&&&& RUNNING \S+ \[TensorRT v([0-9]+)\]")
# Those that change the figures. Their defaults changed with TensorRT 11.
_SETTINGS = {"TensorRT version", "Selected Device", "Precision", "DLACore", "Data transfers"}
_SETTINGS |= {"Spin-wait", "CUDA Graph", "Inference Streams", "Streams"}


@dataclass
class _Run:
    """One start of trtexec, fed line by line."""

    series: dict[str, dict[str, float]] = field(default_factory=lambda: defaultdict(dict))
    averages: list[float] = field(default_factory=list)
    placed: dict[str, MeasuredLayer] = field(default_factory=dict)
    profile: list[tuple[str, float]] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    details: dict[str, float | str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    error: str | None = None
    failed: bool = False
    unread: str | None = None  # a line of times that are not plain milliseconds
    profile_ms: float | None = None
    _heading: str | None = None  # TensorRT 7 gives each statistic a line, under a heading
    _iterations: int = 0  # above 0 inside the profile's table
    _columns: int = 0
    _name_first: bool = False

    def feed(self, line: str) -> None:
        prefix = _PREFIX.search(line, 0, 200)
        words = line[prefix.end() if prefix else 0 :].strip()
        title, _, rest = words.partition(":")
        if words.startswith("&&&&"):
            self.failed |= words.startswith("&&&& FAILED")
            if version := _VERSION.match(words):
                self.details["TensorRT version"] = version[1]
        elif prefix and "[E]" in prefix[0]:
            self.error = self.error or words[:300]
        elif self._iterations and self._row(words):
            pass
        elif table := re.match(r"=== Profile \(([0-9]{1,12}) iterations", words):
            self._iterations, self._columns, self.profile = int(table[1]), 0, []
            self.facts.setdefault("samples", self._iterations)
        elif placed := _PLACED.match(words):
            if line.endswith("\n"):
                where = DLA if placed[1] == "Dla" else GPU
                self.placed[placed[3]] = MeasuredLayer(
                    name=placed[3], op=placed[2], placement=where
                )
        elif title in _SETTINGS and rest.strip():
            self.details[title] = rest.strip()[:200]
        elif binding := _BINDING.match(words[:1000]):
            self.details[f"Input {binding[1]}"] = binding[2]
        elif words.startswith("* ") and prefix and "[W]" in prefix[0]:
            self.notes.append(f"trtexec warns: {words[2:300]}")
        else:
            self._timing(title.lower(), words, prefix[1] if prefix else None)

    def _timing(self, title: str, words: str, stamp: str | None) -> None:
        if average := _AVERAGE.match(words):
            self.averages.append(float(average[1]))
        elif rate := _THROUGHPUT.match(words):
            self.facts["inferences_per_s"] = float(rate[1]) or None  # TensorRT 7 may say 0
        elif trace := _TRACE.match(words):
            self.facts |= {"samples": int(trace[1]) or None, "duration_s": float(trace[2])}
            with suppress(ValueError):
                end = datetime.strptime(stamp or "", "%m/%d/%Y-%H:%M:%S").replace(tzinfo=UTC)
                # The stamp is in whole seconds, so only this much is sure to be under load.
                self.facts["period"] = (end.timestamp() - float(trace[2]) + 1, end.timestamp())
        else:
            if not _STATISTIC.match(words):
                self._heading = _SERIES.get(title)
            for name, rank, ms, at in _STATISTIC.findall(words) if self._heading else ():
                key = f"p{rank or at}" if name == "percentile" else name
                found = self.series[self._heading or ""]
                found[key] = max(float(ms), found.get(key, 0)) if key == "max" else float(ms)
            if self._heading and _OTHER_UNIT.search(words):
                self.unread = self.unread or words[:200]

    def _row(self, words: str) -> bool:
        """Whether the line is in the table. Names moved from its left to its right in 8.6."""
        if not self._columns and "Layer" in words:
            self._columns = 4 if "Median" in words else 3
            self._name_first = words.startswith("Layer")
            if "(ms)" not in words and re.search(r"\(\w+\)", words):
                self.unread = self.unread or words[:200]
            return True
        count = self._columns
        cells = words.rsplit(None, count) if self._name_first else words.split(None, count)
        name = cells.pop(0 if self._name_first else -1) if cells else ""
        if not count or len(cells) != count or not all(re.fullmatch(NUMBER, x) for x in cells):
            return False
        ms = float(cells[0]) / self._iterations  # the average's own column has fewer digits
        if name == "Total":
            self.profile_ms, self._iterations = ms, 0
        else:
            self.profile.append((name, ms))
        return True

    def latency(self) -> dict[str, Any]:
        for key, span, what in (
            ("call", "call", "latency, with its transfers"),
            ("compute", "accelerator", "compute time, without transfers"),
        ):
            found = self.series[key]
            if centre := next((name for name in ("median", "mean") if name in found), None):
                return {
                    "latency_ms": found[centre],
                    "p99_latency_ms": found.get("p99"),
                    "max_latency_ms": found.get("max"),
                    "span": span,
                    "method": f"trtexec's {centre} {what}",
                }
        if self.averages:
            method = "the median of trtexec's running averages"
            figures = {"latency_ms": median(self.averages), "max_latency_ms": max(self.averages)}
            return {**figures, "of_means": True, "span": "call", "method": method}
        if self.profile_ms:
            method = "the sum of trtexec's layers"
            return {"latency_ms": self.profile_ms, "span": "layers", "method": method}
        return {}

    def layers(self) -> list[MeasuredLayer]:
        timed = [
            self.placed.get(name, MeasuredLayer(name=name)).model_copy(update={"ms": ms})
            for name, ms in self.profile
        ]
        return timed or list(self.placed.values())


def read(path: Path, form: str) -> Log:
    runs = [_Run()]
    for line in text.lines(path):
        if "&&&& RUNNING" in line:
            runs.append(_Run())
        runs[-1].feed(line)
    if unread := next((run.unread for run in runs if run.unread), None):
        raise InputError(
            f"{path}: the times in '{unread}' are not plain milliseconds. Give the log as trtexec "
            "wrote it."
        )
    timed = [run for run in runs if run.latency()]
    run = (timed or runs)[-1]
    if run.failed and not timed and not run.placed:
        raise InputError(
            f"{path}: trtexec failed before it timed anything ({run.error or 'no cause given'}). "
            "Fix that, and run it again."
        )
    latency = run.latency()
    if len(timed) > 1:
        figures = (x.latency().get(key) for x in timed for key in ("latency_ms", "max_latency_ms"))
        latency["max_latency_ms"] = max(filter(None, figures), default=None)
    layers, notes = rebooked(run.layers())
    details = dict(run.details)
    if compute := run.series["compute"].get("median"):
        details["compute_ms"] = compute
    if run.placed:
        places = [layer.placement for layer in run.placed.values()]
        details |= {"dla_subgraphs": places.count(DLA), "gpu_layers": places.count(GPU)}
    streams = details.get("Inference Streams", details.get("Streams", "1"))
    remarks = {
        f"It holds {len(timed)} timed runs. This is the last, with the slowest call of all.": len(
            timed
        )
        > 1,
        f"trtexec failed: {run.error or 'no cause given'}": run.failed,
        "It holds no latency, and throughput does not tell it: queries overlap.": not timed,
        f"{streams} streams ran at once, which lengthens each inference.": streams != "1",
        "Transfers to and from the device were off.": details.get("Data transfers") == "Disabled",
    }
    return Log(
        file=path.name,
        format=form,
        **latency,
        **run.facts,
        layers=layers or None,
        details=details,
        notes=(*(remark for remark, holds in remarks.items() if holds), *notes, *run.notes),
    )
