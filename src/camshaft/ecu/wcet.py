"""A bundle's worst-case execution time (WCET), by the worst that is known of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from camshaft.bundle.measured import is_timed, mismatches
from camshaft.ecu.file import Margins, Placement
from camshaft.logs import FORMATS
from camshaft.report.tables import SOURCES
from camshaft.results import Latency, Manifest, Source
from camshaft.results.measurement import Log, Measurement
from camshaft.units import format_ms

# For a figure with no error band of its own. They are assumptions, and the summary says so.
ESTIMATE_MARGINS = {"vendor-estimate": 0.2, "model-estimate": 0.5}
SHORT_RUN_MARGIN = 0.2  # on a board's typical call, or on the longest of a build's own few runs
HOST_MEDIAN_MARGIN = 1.0  # caches and clocks make a CPU vary far more than an accelerator


@dataclass(frozen=True)
class Figure:
    ms: float
    source: Source
    what: str
    margin: float
    whose: str


def worst_known(
    manifest: Manifest, runs: Sequence[Measurement], placement: Placement, margins: Margins
) -> Figure:
    """The longest of all runs. The build's own figure counts until a run times an inference."""
    timed = (run for run in runs if _longest_ms(run, manifest))
    figures = [_of_run(run, manifest, placement, margins) for run in timed]
    if not is_timed(manifest, runs):
        figures.append(as_built(manifest, placement, margins))
    return max(figures, key=lambda figure: figure.ms * (1 + figure.margin))


def of_stages(
    manifest: Manifest, runs: Sequence[Measurement], placement: Placement, margins: Margins
) -> dict[str, Figure]:
    """The same for each stage of the deployed model that a board or the build timed, by name."""
    timed = (x for x in manifest.latency.around if x.source == "measured")
    built = {x.name: Latency(cycles=None, **x.model_dump(exclude={"name"})) for x in timed}
    found = {name: of_latency(latency, placement, margins) for name, latency in built.items()}
    for name in {stage.name for run in runs for stage in run.stages}:
        if longest_ms := max(sum(x.max_ms for x in run.stages if x.name == name) for run in runs):
            found[name] = _measured(longest_ms, "the longest measured", 0, placement, margins)
    return found


def as_built(manifest: Manifest, placement: Placement, margins: Margins) -> Figure:
    return of_latency(manifest.own_latency, placement, margins)


def of_latency(latency: Latency, placement: Placement, margins: Margins) -> Figure:
    if latency.source == "measured":
        ms, what, default = latency.ms, "the median on the build's host", HOST_MEDIAN_MARGIN
        if latency.max_ms:
            ms, what, default = latency.max_ms, "the longest on the build's host", SHORT_RUN_MARGIN
        return _measured(ms, f"measured, {what}", default, placement, margins)
    key = latency.source.replace("-", "_")
    margin, whose = ESTIMATE_MARGINS[latency.source], f"a default; set '{key}' under [margins]"
    if latency.band_ms and latency.ms:
        margin, whose = max(0.0, latency.band_ms[1] / latency.ms - 1), "the top of its error band"
    for given in (getattr(margins, key), placement.margin):
        if given is not None:
            margin, whose = given, "the file's"
    return Figure(latency.ms, latency.source, SOURCES[latency.source], margin, whose)


def why_unknown(manifest: Manifest, runs: Sequence[Measurement]) -> str | None:
    """Why no deadline can rest on this bundle, with the remedy."""
    if not manifest.sound:
        return "its artifact failed its check, so its time is not the model's. Build it again."
    if (uncosted := manifest.own_latency.uncosted) and not is_timed(manifest, runs):
        return (
            f"the time of {uncosted} of its kernels is unknown. Attach a board's log with "
            "`camshaft measure`, or give the stage a 'time' in place of its 'bundle'."
        )
    return None


def remarks(
    manifest: Manifest, runs: Sequence[Measurement], orphans: Sequence[Measurement], used: Figure
) -> Iterator[str]:
    if (earlier_ms := max((_longest_ms(x, manifest) for x in orphans), default=0)) > used.ms:
        yield (
            f"an earlier build was measured at {format_ms(earlier_ms)}, which is slower than the "
            "time used here. That measurement is of another artifact: measure this one again."
        )
    yield from (sign for run in runs for log in run.logs for sign in mismatches(log, manifest))
    if any(run.outputs and not run.outputs.ok for run in runs):
        yield "its outputs FAILED their check on a board."
    if manifest.verdict == "unproven":
        yield "a budget of the build's own is unproven."
    elif not manifest.met:
        yield "the build missed a budget of its own."


def _of_run(run: Measurement, manifest: Manifest, placement: Placement, margins: Margins) -> Figure:
    maxima = [log for log in run.logs if log.max_latency_ms]
    has_tail = not all(log.of_means for log in maxima) if maxima else run.max_latency_ms
    what = "the longest measured" if has_tail else "measured, a typical call"
    if run.temperature_c is not None:
        what += f" at {run.temperature_c:.0f} °C"
    if run.span == "accelerator" and manifest.latency.call_ms:
        what += ", with our estimate of the call"
    default = 0.0 if has_tail else SHORT_RUN_MARGIN
    return _measured(_longest_ms(run, manifest), what, default, placement, margins)


def _measured(
    ms: float, what: str, default: float, placement: Placement, margins: Margins
) -> Figure:
    """A `measured` margin of 0% is meant for a board's longest call, and leaves the default."""
    given = (margins.measured or None) if placement.margin is None else placement.margin
    if given is None:
        return Figure(ms, "measured", what, default, "a default; set 'measured' under [margins]")
    return Figure(ms, "measured", what, given, "the file's")


def _longest_ms(run: Measurement, manifest: Manifest) -> float:
    """By any of its logs, with the build's estimate of what that log cannot see."""
    built = manifest.latency

    def whole_ms(log: Log) -> float:
        figures = [log.latency_ms, log.p99_latency_ms, log.max_latency_ms]
        if log.format == "trtexec-log":  # its profile comes from runs of its own
            figures.append(sum(layer.ms or 0 for layer in log.layers or ()))
        unseen_ms = 0.0 if FORMATS[log.format].sees_host else built.fallback_ms
        if log.span == "accelerator":
            unseen_ms += built.call_ms
        return max(filter(None, figures)) + unseen_ms

    figures = [run.latency.ms if run.latency else 0, run.p99_latency_ms, run.max_latency_ms]
    figures += (whole_ms(log) for log in run.logs if log.latency_ms)
    return max(filter(None, figures), default=0.0)
