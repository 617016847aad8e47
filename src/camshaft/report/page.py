"""report.html: one file that loads nothing."""

from jinja2 import Environment, PackageLoader

from camshaft.report import search, tables
from camshaft.results import Manifest

REPORT_FILE = "report.html"


def html_report(manifest: Manifest) -> str:
    environment = Environment(loader=PackageLoader("camshaft.report", "."), autoescape=True)
    shown = [
        tables.summary(manifest),
        tables.ledger(manifest, every_part=True),
        search.gains(manifest),
        search.front(manifest),
        search.rejections(manifest),
        tables.fallbacks(manifest),
        tables.sensitivity(manifest),
        tables.ports(manifest),
        tables.files(manifest),
    ]
    return environment.get_template("report.html.jinja").render(
        headline=tables.headline(manifest),
        manifest=manifest,
        tables=[table for table in shown if table.rows],
    )
