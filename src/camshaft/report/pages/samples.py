"""The worst samples: the source model beside the build."""

from camshaft.report.html import Axis, Box, Boxes, Chart, Gallery, Line, Panel, Section, Strip
from camshaft.report.pages.verdict import scoring_source
from camshaft.report.tables import decibels, metric_name
from camshaft.results import Manifest
from camshaft.results.evidence import Scored, View, WorstSample


def worst(manifest: Manifest, scored: Scored | None) -> Section:
    if not scored or not scored.worst:
        return Section("Worst samples", "This build keeps no images of its samples.")
    strips = [_strip(sample, metric_name(manifest)) for sample in scored.worst]
    return Section("Worst samples", scored.chosen_by, [Gallery(strips, [scoring_source(manifest)])])


def _strip(sample: WorstSample, metric: str) -> Strip:
    detail = f"signal over error: {decibels(sample.snr_db)}"
    if sample.scores:
        before, after = sample.scores
        detail = f"{metric} from {before:.4g} to {after:.4g}; {detail}"
    # The source model's chart and the build's share a scale.
    values = [x for view in sample.views if view.title != "Error" for x in view.curve]
    values += [x for view in sample.views if view.bars for x in (*view.bars.values(), 0)]
    shared = Axis(low=min(values, default=0), high=max(values, default=0))
    panels = [Panel(x.title, x.picture or _chart(x, shared), x.caption) for x in sample.views]
    return Strip(sample.name, detail, panels)


def _chart(view: View, shared: Axis) -> Chart:
    if view.bars:
        bars = [Box.bar(i, x, f"{x:.3g}") for i, x in enumerate(view.bars.values())]
        return Chart(view.title, shared, Axis(names=[*view.bars]), [Boxes("", bars)], (), across=3)
    error, points = view.title == "Error", list(enumerate(view.curve))
    line = Line("", [*points, (len(points), view.curve[-1])], "bad" if error else 0, steps=True)
    across, down = Axis(low=0, high=len(points), whole=True), Axis() if error else shared
    return Chart(view.title, across, down, [line], (), across=3, height=200)
