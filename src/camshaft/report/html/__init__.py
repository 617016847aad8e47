"""One offline page, put together from tiles, tables, charts and images."""

from camshaft.report.html.axes import Axis
from camshaft.report.html.charts import Box, Boxes, Chart, Colour, Dot, Dots, Line, Mark, Rule
from camshaft.report.html.page import (
    Block,
    Code,
    Gallery,
    Listing,
    Notes,
    Page,
    Panel,
    Section,
    State,
    Strip,
    Tile,
    render,
)

__all__ = [
    "Axis",
    "Block",
    "Box",
    "Boxes",
    "Chart",
    "Code",
    "Colour",
    "Dot",
    "Dots",
    "Gallery",
    "Line",
    "Listing",
    "Mark",
    "Notes",
    "Page",
    "Panel",
    "Rule",
    "Section",
    "State",
    "Strip",
    "Tile",
    "render",
]
