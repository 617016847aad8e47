"""What boards and meters write, read into records."""

from camshaft.logs.readings import Readings
from camshaft.logs.series import read_series

__all__ = ["Readings", "read_series"]
