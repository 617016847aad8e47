"""A bundle's report.html. It is drawn from the bundle's files alone, so it can be drawn again."""

from pathlib import Path

from camshaft.bundle.measured import governing, is_timed, measurements
from camshaft.bundle.store import read_manifest, read_scored
from camshaft.files import sealed, write_whole
from camshaft.report.pages.bundle import bundle_page
from camshaft.results.measurement import Measurement

REPORT_FILE = "report.html"


def report_file(folder: Path, found: tuple[Measurement, ...]) -> dict[Path, str]:
    manifest = read_manifest(folder)
    # A log of something else must not turn the build's own verdict into "met".
    measurement = governing(found) if manifest.met or is_timed(manifest, found) else None
    page = bundle_page(manifest, read_scored(folder, manifest), found, measurement)
    return {folder / REPORT_FILE: sealed(page)}


def write_report(folder: Path) -> Path:
    write_whole(report_file(folder, measurements(folder, read_manifest(folder))))
    return folder / REPORT_FILE
