"""A comparison for the terminal, as Markdown and as JUnit XML."""

import re
from collections.abc import Sequence
from xml.etree import ElementTree as Xml

from camshaft.report.table import Table
from camshaft.results.comparison import Check, Comparison
from camshaft.units import format_bytes, format_ms

OUTCOMES = {
    "ok": "ok",
    "noise": "ok: within noise",
    "regressed": "FAILED",
    "unlike": "FAILED: unlike",
}
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")  # XML 1.0 holds few
_MARKUP = re.compile(r"[\\`*_\[\]<>|~&$#@]|:(?=\S)|(?<=www)\.")


def headline(comparison: Comparison) -> str:
    def named(words: str) -> list[str]:
        names = [
            check.name for check in comparison.checks if check.failed and _fault(check) == words
        ]
        return [f"{', '.join(names)} {words}"] if names else []

    faults = [*named("regressed"), *named("did not pass"), *named("could not be compared")]
    verdict = f"FAILED: {'; '.join(faults)}" if faults else "no regression"
    return f"{comparison.new} against {comparison.old}: {verdict}"


def _fault(check: Check) -> str:
    if check.outcome == "unlike":
        return "could not be compared"
    return "did not pass" if check.unit == "faults" else "regressed"


def table(comparison: Comparison) -> Table:
    header = ("Check", "Old", "New", "Change", "95% interval", "Limit", "Result")
    return Table("Comparison", header, [_row(check) for check in comparison.checks])


def explanations(comparison: Comparison) -> list[str]:
    """Checks with the same basis share a line."""
    names: dict[str, list[str]] = {}
    for check in comparison.checks:
        names.setdefault(check.basis, []).append(check.name)
    return [*(f"{', '.join(x)}: {basis}" for basis, x in names.items()), *comparison.notes]


def _row(check: Check) -> tuple[str, ...]:
    figures = {"points": "{:.2f}".format, "ms": format_ms, "bytes": format_bytes}
    changes = {"points": "{:+z.2f}", "ms": "{:+z.1%}", "bytes": "{:+z.1%}"}
    figure, change = figures.get(check.unit, "{:.0f}".format), changes.get(check.unit, "{:+z.0f}")
    worse = -1 if check.unit == "points" else 1
    return (
        check.name,
        figure(check.old),
        figure(check.new),
        "" if check.change is None else change.format(check.change),
        " to ".join(map(change.format, check.interval or ())),
        "" if check.limit is None else change.format(worse * check.limit),
        OUTCOMES[check.outcome],
    )


def markdown(comparison: Comparison) -> str:
    def escaped(text: str) -> str:
        return _MARKUP.sub(r"\\\g<0>", _printable(text))

    def line(cells: Sequence[str]) -> str:
        marked = (f"**{x}**" if "FAILED" in x else x for x in map(escaped, cells))
        return f"| {' | '.join(marked)} |"

    shown = table(comparison)
    lines = [f"### {escaped(headline(comparison))}", "", line(shown.header)]
    lines += ["|---|--:|--:|--:|--:|--:|---|", *map(line, shown.rows), ""]
    return "\n".join([*lines, *(f"- {escaped(x)}" for x in explanations(comparison)), ""])


def junit(comparison: Comparison) -> str:
    """The comparison as JUnit XML. A regression is a failure, and unlike figures are an error."""
    outcomes = [check.outcome for check in comparison.checks]
    counts = {
        "tests": str(len(outcomes)),
        "failures": str(outcomes.count("regressed")),
        "errors": str(outcomes.count("unlike")),
    }
    root = Xml.Element("testsuites", counts)
    suite = Xml.SubElement(root, "testsuite", counts, name="camshaft compare", skipped="0")
    group = _printable(comparison.new)
    for check in comparison.checks:
        _, old, new, change, interval, limit, _ = _row(check)
        aside = filter(None, [change, interval and f"95%: {interval}", limit and f"limit {limit}"])
        figures = f"{old} to {new} ({'; '.join(aside)})"
        case = Xml.SubElement(suite, "testcase", classname=group, name=check.name)
        if check.failed:
            kind = "failure" if check.outcome == "regressed" else "error"
            fault = Xml.SubElement(case, kind, message=figures, type=check.outcome)
            fault.text = _printable(check.basis)
        Xml.SubElement(case, "system-out").text = _printable(f"{figures}. {check.basis}")
    Xml.SubElement(suite, "system-out").text = "\n".join(map(_printable, comparison.notes))
    Xml.indent(root)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + Xml.tostring(root, "unicode") + "\n"


def _printable(text: str) -> str:
    return _UNPRINTABLE.sub("?", text)
