"""report.html: a build's evidence, with the verdict first."""

import shlex
from collections.abc import Sequence

from camshaft.report import breakdown, tables
from camshaft.report.html import Code, Listing, Page, Section, render
from camshaft.report.pages import board, layers, samples, steps, verdict
from camshaft.report.table import Table
from camshaft.results import Manifest
from camshaft.results.evidence import Scored
from camshaft.results.measurement import Measurement


def bundle_page(
    manifest: Manifest,
    scored: Scored | None,
    measurements: Sequence[Measurement] = (),
    governing: Measurement | None = None,
) -> str:
    """A build's report. The latency of `governing` counts in place of the build's own."""
    on_board = verdict.on_the_board(manifest, governing)
    words, state = verdict.in_words(on_board, measurements)
    sections = [
        board.board(manifest, measurements, governing),
        steps.steps(manifest),
        *layers.sections(manifest),
        steps.sensitive(manifest),
        steps.front(manifest),
        _by_class(manifest),
        samples.worst(manifest, scored),
        _details(manifest),
        _reproduction(manifest),
        layers.every_layer(manifest.profile),  # last, as it may fill many pages in print
    ]
    title = f"{manifest.model} for {manifest.target}"
    tiles = verdict.tiles(on_board, manifest, governing)
    notes = tables.notes(manifest)
    return render(
        Page("Build report", title, words, state, tiles, [*filter(None, sections)], notes)
    )


def _by_class(manifest: Manifest) -> Section | None:
    found = [table for table in breakdown.tables(manifest.accuracy) if table.rows]
    source = verdict.scoring_source(manifest)
    lead = f"A mean can hide the loss of one of these. Scores are {tables.metric_name(manifest)}."
    return (
        Section("Classes and slices", lead, [Listing(x, [source]) for x in found])
        if found
        else None
    )


def _details(manifest: Manifest) -> Section:
    rows = [row for row in tables.summary(manifest).rows if row[0] not in ("Note", "Slice")]
    return Section("The build", blocks=[Table("The build", (), rows), tables.ports(manifest)])


def _reproduction(manifest: Manifest) -> Section:
    origin, compiler = manifest.origin, manifest.compiler
    options = compiler.options
    listed = options if isinstance(options, list) else [f"{k}={v}" for k, v in options.items()]
    versions = [
        (compiler.name, compiler.version),
        ("Its options", shlex.join(listed)),
        ("Runtime needed", compiler.runtime),
        *origin.versions.items(),
        ("Built on", origin.host),
    ]
    roles: dict[str, list[str]] = {}
    for role, name in manifest.files.items():
        roles.setdefault(name, []).append(role)
    hashes = [(name, "given", digest) for name, digest in origin.sha256.items()]
    hashes += [(name, ", ".join(roles.get(name, [])), x) for name, x in manifest.hashes.items()]
    return Section(
        "Reproduction",
        blocks=[
            Code("Command", origin.command, f"Run it in {origin.folder}."),
            Code("Its recipe", origin.recipe) if origin.recipe else None,
            Table("Versions", (), versions),
            Listing(
                Table(
                    "Hashes",
                    ("File", "Role", "SHA-256"),
                    hashes,
                    "A set of samples has one hash, of all their contents in order. "
                    "`camshaft verify` checks the bundle's files.",
                ),
                code_column=2,
            ),
        ],
    )
