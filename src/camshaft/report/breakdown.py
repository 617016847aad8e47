"""The drop for each class and slice, in words."""

from collections.abc import Sequence

from camshaft.report.table import Table
from camshaft.results import Accuracy
from camshaft.results.subscore import Subscore

WORST_CLASSES, WORST_SLICES = 3, 8
_BOUNDS = "The interval is for fresh samples, and each of its ends is a one-sided 90% bound."


def summary_rows(accuracy: Accuracy) -> list[tuple[str, str]]:
    """A class with few samples would be the worst by chance, so only the report has those."""
    classes = [x for x in _worst_first(accuracy.classes) if x.ample and x.drop > 0]
    rows = [("Worst class", _in_words(x)) for x in classes[:WORST_CLASSES]]
    rows += [("Slice", _in_words(x)) for x in _worst_first(accuracy.slices)[:WORST_SLICES]]
    if (more := len(accuracy.slices) - WORST_SLICES) > 0:
        rows.append(("Slice", f"The report has {more} more, which lose less."))
    return rows


def tables(accuracy: Accuracy) -> list[Table]:
    def row(x: Subscore) -> list[str]:
        scores = (f"{each:z.2f}" for each in (x.reference, x.result, x.drop))
        return [x.name, f"{x.cases:,}", *scores, _interval(x)]

    header = ("Cases", "Before", "After", "Drop", "Interval")
    slices = [
        [*row(x), "" if x.max_drop is None else f"{x.max_drop:.2f}"]
        for x in _worst_first(accuracy.slices)
    ]
    classes = [row(x) for x in _worst_first(accuracy.classes)]
    return [
        Table("By slice", ("Slice", *header, "Budget"), slices, _BOUNDS),
        Table("By class", ("Class", *header), classes, _BOUNDS),
    ]


def _worst_first(subscores: Sequence[Subscore]) -> list[Subscore]:
    return sorted(subscores, key=lambda x: (-x.drop, -x.cases))


def _in_words(x: Subscore) -> str:
    return (
        f"{x.name}: {x.reference:.2f} before, {x.result:.2f} after, on {x.cases:,} cases (the "
        f"drop's 90% bounds: {_interval(x)})"
    )


def _interval(x: Subscore) -> str:
    return "{:z.2f} to {:z.2f}".format(*x.interval)
