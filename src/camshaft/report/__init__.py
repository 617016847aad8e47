"""Results as tables and as a page."""

from camshaft.report.page import REPORT_FILE, html_report

__all__ = ["REPORT_FILE", "html_report"]
