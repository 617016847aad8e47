"""QNN's HTP analysis summary (QHAS)."""

import re
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import BaseModel, ConfigDict

from camshaft.errors import InputError
from camshaft.logs import text
from camshaft.logs.qnn import SHARED
from camshaft.logs.text import CUT, Amount
from camshaft.results.measurement import Log, MeasuredLayer

MARK = re.compile(r'"htp_overall_summary"\s*:')

Row = TypeVar("Row")


class _Table(BaseModel, Generic[Row]):
    data: list[Row] = []


class _Core(BaseModel):
    model_config = ConfigDict(extra="allow")

    time_us: Amount
    timeline_cycles: Amount


class _Node(BaseModel):
    qnn_op: str
    qnn_op_type: str | None = None
    cycles: Amount
    percent_active_cycles: Amount


class _Tables(BaseModel):
    htp_overall_summary: _Table[_Core]
    qnn_op_instances_nodes: _Table[_Node] = _Table[_Node]()


class _Summary(BaseModel):
    data: _Tables


def read(path: Path, form: str) -> Log:
    summary, cut = text.parse_json(path, text.whole(path), _Summary)
    if not (cores := summary.data.htp_overall_summary.data):
        raise InputError(f"{path} times no inference. Make the summary from an optrace profile.")
    core = max(cores, key=lambda core: core.time_us)
    ms = core.time_us / 1e3
    layers = tuple(
        MeasuredLayer(
            name=node.qnn_op,
            op=node.qnn_op_type,
            cycles=round(node.cycles),
            ms=ms * node.percent_active_cycles / 100,
        )
        for node in summary.data.qnn_op_instances_nodes.data
    )
    figures = (core.model_extra or {}).items()
    return Log(
        file=path.name,
        format=form,
        latency_ms=ms,
        span="accelerator",
        method="the time of QNN's HTP analysis summary",
        cycles=round(core.timeline_cycles),
        layers=layers or None,
        details={key: x for key, x in figures if isinstance(x, int | float) and abs(x) < 1e30},
        notes=(SHARED, CUT) if cut else (SHARED,),
    )
