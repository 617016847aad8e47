"""Which tool wrote a file. Its content decides, never its name."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from camshaft.errors import InputError
from camshaft.logs import (
    ethosu,
    mlperf,
    program,
    qnn,
    qnn_summary,
    sensors,
    table,
    tegrastats,
    text,
    trtexec,
)
from camshaft.logs import trtexec_json as exports
from camshaft.results.measurement import Log


@dataclass(frozen=True)
class Format:
    name: str
    description: str
    mark: re.Pattern[str] | None
    read: Callable[[Path, str], Log]
    backend: str | None = None  # the only one whose artifacts the tool runs
    sees_host: bool = True  # whether its latency has the fallbacks in it


_trt = partial(Format, backend="nvidia")
_qnn = partial(Format, backend="hexagon", sees_host=False)
_arm = partial(Format, backend="ethosu", sees_host=False)
_METER = Format(sensors.METER, "a table of power or temperature", None, sensors.read)
FORMATS = {
    one.name: one
    for one in (
        _trt("trtexec-log", "trtexec's output", trtexec.MARK, trtexec.read),
        _trt("trtexec-profile", "--exportProfile", exports.PROFILE, exports.read_profile),
        _trt("trtexec-times", "--exportTimes", exports.TIMES, exports.read_times),
        _trt("trtexec-layers", "--exportLayerInfo", exports.LAYERS, exports.read_layers),
        _qnn("qnn-csv", "QNN's profiling events", qnn.EVENTS, qnn.read_events),
        _qnn("qnn-text", "qnn-profile-viewer's output", qnn.VIEWER, qnn.read_viewer),
        _qnn("qnn-summary", "QHAS JSON", qnn_summary.MARK, qnn_summary.read),
        _arm("ethosu-pmu", "Ethos-U's counters", ethosu.MARK, ethosu.read),
        Format(sensors.TEGRASTATS, "any Jetson's", tegrastats.START, sensors.read),
        _METER,
        Format(program.FORMAT, "a deployed program's --json", program.MARK, program.read),
        Format("mlperf-tiny", "the runner's results.txt", mlperf.MARK, mlperf.read),
    )
}


def read_log(path: Path) -> Log:
    form = _recognise(path)
    return form.read(path, form.name)


def _recognise(path: Path) -> Format:
    head = text.head(path)
    found, end = None, len(head)
    for form in FORMATS.values():
        if form.mark and (match := form.mark.search(head, 0, end)):
            found, end = form, match.end()
    if found or table.find_header(head):
        return found or _METER
    cause = "is not a log that Camshaft knows"
    if "\0" in head:
        cause = "is not UTF-8 text: unpack it, save it as UTF-8, or use qnn-profile-viewer on it"
    elif not head.strip():
        cause = "is empty"
    known = ", ".join(f"{one.name} ({one.description})" for one in FORMATS.values())
    raise InputError(f"{path} {cause}. The known formats are {known}.")
