"""QNN's profiling events, as CSV or as text."""

import csv
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from camshaft.errors import InputError
from camshaft.logs import text
from camshaft.logs.text import NUMBER, Skipped
from camshaft.logs.timings import timings
from camshaft.results.measurement import Log, MeasuredLayer, Span

EVENTS = re.compile(r"(?i)[,;\t]\W{0,8}Event Identifier|Event Identifier\W{0,8}[,;\t]")
VIEWER = re.compile(r"Execute Stats \(Average\)")
SHARED = "A layer's time is its share of the cycles of all threads."

_NET_RUN, _CALL, _ACCELERATOR = "NetRun", "QNN (execute) time", "Accelerator (execute) time"
_HOST_SIDE = (_NET_RUN, _CALL, "RPC (execute) time")
_DEVICE_SIDE = (_ACCELERATOR, "QNN accelerator (execute) time")
_NODE = re.compile(r"(.+?)[: ]OpId_[0-9]+(?: \(\w+\))?")
_COLUMNS = ("message", "time", "unit of measurement", "timing source", "event identifier")
_STATED = re.compile(r"(.+): +([0-9][0-9.,e+-]*) +(\w+)")
_US_PER_UNIT = {"ns": 1e-3, "us": 1.0, "ms": 1e3, "s": 1e6}


@dataclass
class _Events:
    """Each event's value in every inference."""

    root_us: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    cycles: list[float] = field(default_factory=list)
    nodes: dict[tuple[str, str], list[float]] = field(default_factory=lambda: defaultdict(list))

    def add(self, name: str, value: float, unit: str, is_node: bool = False) -> None:
        if unit in _US_PER_UNIT:
            value, unit = value * _US_PER_UNIT[unit], "us"
        if is_node or _NODE.fullmatch(name):
            self.nodes[name, unit].append(value)
        elif unit == "us" and name in (*_HOST_SIDE, *_DEVICE_SIDE):
            self.root_us[name].append(value)
        elif unit == "cycles" and name.startswith("Accelerator") and "execute" in name:
            self.cycles.append(value)

    def timed(self, path: Path) -> tuple[str, Span]:
        """Timing each node inflates the host's wait severalfold, as the timings are copied back."""
        sides: list[tuple[tuple[str, ...], Span]]
        sides = [(_HOST_SIDE, "call"), (_DEVICE_SIDE, "accelerator")]
        for names, span in reversed(sides) if self.nodes else sides:
            for name in names:
                if name in self.root_us:
                    return name, span
        raise InputError(
            f"{path} times no inference: a compile's profile holds only estimates. Run the "
            "context binary on the board with profiling on."
        )

    def log(self, path: Path, form: str, skipped: Skipped, **latency: Any) -> Log:
        medians_ms = {name: median(values) / 1e3 for name, values in self.root_us.items()}
        # The nodes' cycles are summed over threads, so they share the time and do not tell it.
        cycles = sum(median(values) for (_, unit), values in self.nodes.items() if unit != "us")
        whole = median(self.cycles) if self.cycles else cycles
        ms_per_cycle = latency["latency_ms"] / max(whole, cycles, 1)
        layers = tuple(
            MeasuredLayer(
                name=node[1] if (node := _NODE.fullmatch(name)) else name,
                ms=median(values) * (1e-3 if unit == "us" else ms_per_cycle),
                cycles=None if unit == "us" else round(median(values)),
            )
            for (name, unit), values in self.nodes.items()
        )
        details = {f"{name}, ms": ms for name, ms in medians_ms.items()}
        notes = []
        if cycles:
            details["cycles over all threads"] = whole
            notes.append(SHARED)
        if layers and latency["span"] == "accelerator":
            notes.append(
                "Timing each node slows the call, so the latency is the accelerator's alone. "
                "A basic profile times the whole call."
            )
        return Log(
            file=path.name,
            format=form,
            **latency,
            layers=layers or None,
            details={**details},
            notes=(*notes, *skipped.notes),
        )


def read_events(path: Path, form: str) -> Log:
    """Reads the events of ONNX Runtime's provider, or of qnn-profile-viewer, with its preamble."""
    events, graphs, places, delimiter = _Events(), set(), list[int](), ","
    skipped = Skipped()
    for number, line in enumerate(text.lines(path), 1):
        if heading := EVENTS.search(line):
            delimiter = max(",;\t", key=line.count)
        row = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))
        cells = [cell.strip() for cell in row]
        if heading:
            names = [cell.lower() for cell in cells]
            if missing := [name for name in _COLUMNS if name not in names]:
                raise InputError(f"{path} has no column '{missing[0]}'. Export it again, whole.")
            places = [names.index(name) for name in _COLUMNS]
        elif places and len(cells) > max(places):
            message, value, unit, source, name = (cells[place] for place in places)
            unit, is_node = unit.lower(), message.upper() == "NODE"
            if (name, value) == ("Number of HVX threads used", "0"):
                raise InputError(
                    f"{path} is from Qualcomm's emulator, whose times mean nothing. Profile the "
                    "context binary on the board."
                )
            is_call = (message.upper(), source.upper()) == ("EXECUTE", "NETRUN")
            if not _is_time(f"{path}, line {number}", _NET_RUN if is_call else name, value, unit):
                continue
            if not line.endswith(("\n", ")")) and is_node:
                skipped.add(number)
                continue
            if is_call:
                graphs |= {name} if line.endswith("\n") else set()
                name = _NET_RUN
            events.add(name, float(value), unit, is_node)
        elif places and any(cells):
            skipped.add(number)
    _one_graph(path, graphs)
    name, span = events.timed(path)
    times_ms = [us / 1e3 for us in events.root_us[name]]
    return events.log(path, form, skipped, **timings(times_ms, span, f"QNN's '{name}'"))


def read_viewer(path: Path, form: str) -> Log:
    sections: dict[str, _Events] = defaultdict(_Events)
    section, graphs = "", set()
    for number, line in enumerate(text.lines(path), 1):
        words = line.strip()[:1000]
        if heading := re.search(r"Stats(?: \((\w+)\))?:", words):
            section = heading[1] or ""
        elif graph := re.match(r"Graph \d+ \(.*\):", words):
            graphs.add(graph[0])
        elif stated := _STATED.match(words):
            name = re.sub(r"^Backend \((.*)\)$", r"\1", stated[1])
            if _is_time(f"{path}, line {number}", name, stated[2], stated[3]):
                sections[section].add(name, float(stated[2]), stated[3])
    _one_graph(path, graphs)
    name, span = sections["Average"].timed(path)
    means_us, maxima_us = (sections[each].root_us[name] for each in ("Average", "Max"))
    longest_us = max(*means_us, *maxima_us) if maxima_us or means_us[1:] else None
    return sections["Average"].log(
        path,
        form,
        Skipped(),
        latency_ms=means_us[-1] / 1e3,
        max_latency_ms=longest_us and longest_us / 1e3,
        of_means=bool(longest_us and not maxima_us) or None,
        span=span,
        method=f"the mean of QNN's '{name}'",
    )


def _is_time(where: str, name: str, value: str, unit: str) -> bool:
    """False for an event that counts something else. A time that cannot be read is refused."""
    if unit != "cycles" and unit not in _US_PER_UNIT:
        if name not in (*_HOST_SIDE, *_DEVICE_SIDE):
            return False
        raise InputError(
            f"{where}: '{unit[:40]}' is no unit of time. Give the file as QNN wrote it."
        )
    # QNN counts whole microseconds and cycles, so there 5.200 is a spreadsheet's 5200.
    grouped = unit in ("us", "cycles") and re.fullmatch(r"[0-9]{1,3}\.[0-9]{3}", value)
    if grouped or not re.fullmatch(NUMBER, value):
        raise InputError(
            f"{where}: '{value[:40]}' is not a plain number. Give the file as QNN wrote it."
        )
    return True


def _one_graph(path: Path, graphs: set[str]) -> None:
    if len(graphs) > 1:
        raise InputError(f"{path} times {len(graphs)} graphs. Profile one at a time.")
