"""What boards and meters write, read into records."""

from camshaft.logs.formats import FORMATS, read_log
from camshaft.logs.readings import Readings
from camshaft.logs.series import read_series, read_typed

__all__ = ["FORMATS", "Readings", "read_log", "read_series", "read_typed"]
