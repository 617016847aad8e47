"""Latency, like with like: two boards' logs, two libraries timed here, or two estimates."""

from collections.abc import Sequence
from math import sqrt
from statistics import median

from camshaft.bundle.compare.rules import Limits, Side, both, growth, unlike
from camshaft.bundle.measured import governing, measurements
from camshaft.results.comparison import Check
from camshaft.results.measurement import Measurement
from camshaft.units import format_ms

LIKE_KELVIN, LIKE_CLOCK = 10.0, 0.02
# From p99 less the median to the median's own 95% error in one run, were the times normal.
MEDIAN_ERROR = 1.96 * 1.253 / 2.326


def latency(old: Side, new: Side, limits: Limits) -> tuple[Check, list[str]]:
    """Checks the new bundle's latency against the old one's, and gives notes for the reader."""
    # A camera's pass may move between the host and the NPU, so two such builds go by whole frames.
    framed = bool(old.manifest.camera and new.manifest.camera)
    before, after = (_runs(side, framed) for side in (old, new))
    if before and after:
        return _on_boards(before, after, limits), []
    notes = [
        f"Only the {age} bundle has a measured latency ({_described(one)}). An estimate is no "
        "match for it, so both builds' own figures are compared."
        for age, found in (("old", before), ("new", after))
        if (one := governing(found))
    ]
    return _as_built(old, new, limits, framed), notes


def _runs(side: Side, framed: bool) -> tuple[Measurement, ...]:
    runs, built = measurements(side.folder, side.manifest), side.manifest.latency
    whole = (x.model_copy(update={"latency": x.of_frame(built)}) if framed else x for x in runs)
    return tuple(one for one in whole if one.latency)


def _as_built(old: Side, new: Side, limits: Limits, framed: bool) -> Check:
    before, after = old.manifest.own_latency, new.manifest.own_latency
    basis = f"Both are {after.source}s: {both(before.method, after.method)}."
    old_ms, new_ms = (
        x.own_latency.ms + sum(stage.ms for stage in x.latency.around if framed)
        for x in (old.manifest, new.manifest)
    )
    check = growth("latency", "ms", old_ms, new_ms, limits.slowdown, basis)
    if after.uncosted > before.uncosted:
        why = f"the new figure leaves out {after.uncosted} kernels, and the old {before.uncosted}"
        return unlike(check, why, limits)
    if before.source == after.source == "measured":
        from camshaft.bundle.compare.race import race

        why = "each was timed when it was built, and they cannot both be timed on this host"
        return race(old, new, limits.slowdown) or unlike(check, why, limits)
    if (before.source, old.manifest.compiler.name) != (after.source, new.manifest.compiler.name):
        origins = (f"{x.source} ({x.method})" for x in (before, after))
        return unlike(check, "the old latency is {}, the new {}".format(*origins), limits)
    return check


def _on_boards(
    before: tuple[Measurement, ...], after: tuple[Measurement, ...], limits: Limits
) -> Check:
    """In the conditions of the slowest new run that an old one can be held against."""
    matched = governing(tuple(x for x in after if any(_alike(x, other) for other in before)))
    if matched is None:
        first, second = (governing(found) or found[0] for found in (before, after))
        check = growth("latency", "ms", _ms(first), _ms(second), limits.slowdown, "")
        why = f"the old was measured as {_described(first)}, the new as {_described(second)}"
        return unlike(check, why, limits)
    olds, news = ([x for x in found if _alike(x, matched)] for found in (before, after))
    (old_low, old_high), (new_low, new_high) = _range(olds), _range(news)
    basis = (
        f"Both are measured on a board{_conditions(matched)}: the medians of {len(olds)} old and "
        f"{len(news)} new runs."
    )
    old_ms, new_ms = (median(map(_ms, runs)) for runs in (olds, news))
    check = growth("latency", "ms", old_ms, new_ms, limits.slowdown, basis, new_low > old_high)
    spread = (old_low, new_low) != (old_high, new_high) and old_low > 0
    interval = (new_low / old_high - 1, new_high / old_low - 1) if spread else None
    return check.model_copy(update={"interval": interval})


def _ms(one: Measurement) -> float:
    assert one.latency
    return one.latency.frame_ms


def _alike(a: Measurement, b: Measurement) -> bool:
    """A condition that a log does not give is taken to be the other's."""

    def near(x: float | None, y: float | None, within: float) -> bool:
        return x is None or y is None or abs(x - y) <= within

    return (
        a.span == b.span
        and near(a.temperature_c, b.temperature_c, LIKE_KELVIN)
        and near(a.clock_mhz, b.clock_mhz, LIKE_CLOCK * (a.clock_mhz or 0))
    )


def _range(runs: Sequence[Measurement]) -> tuple[float, float]:
    """Where their medians lie, each with the error that its own spread implies."""

    def error_ms(one: Measurement) -> float:
        errors = [
            MEDIAN_ERROR * (log.p99_latency_ms - log.latency_ms) / sqrt(log.samples)
            for log in one.logs
            if log.p99_latency_ms and log.latency_ms and log.samples
        ]
        return max([0.0, *errors])

    return min(_ms(x) - error_ms(x) for x in runs), max(_ms(x) + error_ms(x) for x in runs)


def _conditions(one: Measurement) -> str:
    given = ((one.temperature_c, "°C"), (one.clock_mhz, "MHz"))
    known = " and ".join(f"{value:.0f} {unit}" for value, unit in given if value is not None)
    return f" at {known}" if known else ""


def _described(one: Measurement) -> str:
    return f"{format_ms(_ms(one))} for the {one.span}{_conditions(one)}"
