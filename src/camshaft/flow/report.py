"""A bundle's report.html. It is drawn from the bundle's files alone, so it can be drawn again."""

from pathlib import Path

from camshaft.bundle.measured import governing, measurements
from camshaft.bundle.store import read_manifest, read_scored, write_whole
from camshaft.report.pages.bundle import bundle_page

REPORT_FILE = "report.html"


def write_report(folder: Path) -> Path:
    manifest = read_manifest(folder)
    found = measurements(folder, manifest)
    page = bundle_page(manifest, read_scored(folder, manifest), found, governing(found))
    return write_whole(folder / REPORT_FILE, page)
