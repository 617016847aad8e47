"""The three JSON files that trtexec exports."""

import json
import re
from pathlib import Path
from statistics import median

from pydantic import AliasChoices, BaseModel, Field

from camshaft.errors import InputError
from camshaft.logs import text
from camshaft.logs.dla import DLA, GPU, rebooked
from camshaft.logs.text import CUT, Amount
from camshaft.logs.timings import timings
from camshaft.results.measurement import Log, MeasuredLayer

PROFILE = re.compile(r'\A\s*\[(?s:.{0,100000}?)"(?:averageMs|timeMs)"\s*:')
TIMES = re.compile(r'\A\s*\[\s*\{[^}]{0,2000}?"latencyMs"\s*:')
LAYERS = re.compile(r'\A\s*\{(?s:.{0,100000}?)"Layers"\s*:\s*\[')

_BARE_NAME = re.compile(r'^(, \{ "name" : )"(.*)"(?=, "timeMs" : )', re.MULTILINE)


class _Row(BaseModel):
    count: int | None = Field(None, ge=0)
    name: str | None = None
    ms: Amount | None = Field(None, validation_alias="averageMs")
    percentage: Amount = 0


class _Inference(BaseModel):
    ms: Amount | None = Field(None, validation_alias="latencyMs")
    compute_ms: Amount | None = Field(None, validation_alias="computeMs")
    start_ms: Amount = Field(0, validation_alias=AliasChoices("startH2dMs", "startInMs"))
    end_ms: Amount = Field(0, validation_alias=AliasChoices("endD2hMs", "endOutMs"))


class _Layer(BaseModel):
    name: str = Field(validation_alias="Name")
    kind: str | None = Field(None, validation_alias="LayerType")
    metadata: str = Field("", validation_alias="Metadata")


class _Engine(BaseModel):
    """Without --profilingVerbosity=detailed, a layer is only its name."""

    layers: list[_Layer | str] = Field([], validation_alias="Layers")


def read_profile(path: Path, form: str) -> Log:
    # trtexec does not escape names, and writes a share of no time at all as nan.
    source = _BARE_NAME.sub(lambda found: found[1] + json.dumps(found[2]), text.whole(path))
    source = re.sub(r'(?<="percentage" : )-?nan', "0", source)
    found, cut = text.parse_json(path, source, list[_Row])
    rows = [row for row in found if row.name is not None and row.ms is not None]
    _require(rows, path, "layer")
    _require_each([(row.name is None) == (row.ms is None) for row in found], cut, path, "averageMs")
    layers, notes = rebooked(MeasuredLayer(name=row.name or "", ms=row.ms) for row in rows)
    total_ms, share = sum(row.ms or 0 for row in rows), sum(row.percentage for row in rows) / 100
    if cut:  # the shares tell what the missing rows took
        total_ms = total_ms / share if share > 1e-6 else 0
    return Log(
        file=path.name,
        format=form,
        samples=found[0].count,
        latency_ms=total_ms or None,
        span="layers" if total_ms else None,
        method="the sum of trtexec's layers",
        layers=layers,
        notes=(*notes, CUT) if cut else tuple(notes),
    )


def read_times(path: Path, form: str) -> Log:
    found, cut = text.parse_json(path, text.whole(path), list[_Inference])
    times_ms = [run.ms for run in found if run.ms is not None]
    _require(times_ms, path, "inference")
    _require_each([run.ms is not None for run in found], cut, path, "latencyMs")
    duration_s = (max(run.end_ms for run in found) - min(run.start_ms for run in found)) / 1e3
    compute_ms = [run.compute_ms for run in found if run.compute_ms is not None]
    return Log(
        file=path.name,
        format=form,
        **timings(times_ms, "call", "trtexec's latencies, with their transfers"),
        duration_s=duration_s if duration_s > 1e-9 else None,
        inferences_per_s=len(times_ms) / duration_s if duration_s > 1e-9 else None,
        details={"compute_ms": median(compute_ms)} if compute_ms else {},
        notes=(CUT,) if cut else (),
    )


def read_layers(path: Path, form: str) -> Log:
    engine, cut = text.parse_json(path, text.whole(path), _Engine)
    _require(engine.layers, path, "layer")
    layers = tuple(
        MeasuredLayer(name=layer)
        if isinstance(layer, str)
        else MeasuredLayer(
            name=layer.name,
            op=layer.kind,
            placement=layer.kind and (DLA if layer.kind.upper().startswith(DLA) else GPU),
            sources=tuple(re.findall(r"\[ONNX Layer: ([^\]\x1e\x1f]+)\]", layer.metadata)),
        )
        for layer in engine.layers
    )
    return Log(file=path.name, format=form, layers=layers, notes=(CUT,) if cut else ())


def _require_each(whole: list[bool], cut: bool, path: Path, key: str) -> None:
    """The row that lacks its time may be the slowest. A cut explains only the last."""
    if False in (whole[:-1] if cut else whole):
        raise InputError(
            f"{path}: row {whole.index(False) + 1} is not whole, with its '{key}'. Export it from "
            "trtexec again."
        )


def _require(found: object, path: Path, what: str) -> None:
    if not found:
        raise InputError(f"{path} holds no whole {what}. Export it from trtexec again.")
