"""A bundle's report.html. It is drawn from the bundle's files alone, so it can be drawn again."""

from pathlib import Path
from uuid import uuid4

from camshaft.bundle.measured import governing, measurements
from camshaft.bundle.store import read_manifest, read_scored
from camshaft.report.pages.bundle import bundle_page

REPORT_FILE = "report.html"


def write_report(folder: Path) -> Path:
    """Whole or not at all."""
    manifest = read_manifest(folder)
    found = measurements(folder, manifest)
    page = bundle_page(manifest, read_scored(folder, manifest), found, governing(found))
    partial = folder / f".{uuid4().hex}.partial"
    try:
        partial.write_text(page, encoding="utf-8")
        return partial.replace(folder / REPORT_FILE)
    finally:
        partial.unlink(missing_ok=True)
