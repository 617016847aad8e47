import math
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from camshaft.report.html import Axis, Box, Boxes, Chart, Dot, Dots, Line, Rule
from camshaft.report.html.axes import fit
from camshaft.report.html.cells import ranks

FIGURES = st.floats(-1e15, 1e15).map(lambda x: round(x, 12))
FIGURES |= st.sampled_from([math.inf, -math.inf, math.nan])


def drawn(*marks, x=None, y=None):
    return ElementTree.fromstring(Chart("", x or Axis(), y or Axis(), marks, ()).svg())


@given(st.lists(FIGURES, max_size=4), st.booleans(), st.booleans())
def test_an_axis_holds_its_values_and_has_distinct_ticks(values, log, whole):
    axis = Axis(log=log, whole=whole)
    scale = fit(axis, values, 6)
    held = [*filter(axis.takes, values), *(value for value, _ in scale.ticks)]
    assert all(-1e-5 <= scale.share(value) <= 1 + 1e-5 for value in held)
    assert 2 <= len(scale.ticks) == len({text for _, text in scale.ticks}) <= 9


def test_a_value_is_drawn_at_its_tick():
    root = drawn(Dots("", [Dot(1, 0), Dot(100, 30), Dot(1e4, 40)]), x=Axis(log=True))
    ticks = {text.text: text.attrib for text in root.iter("text")}
    dot = list(root.iter("circle"))[1].attrib
    assert dot["cx"] == ticks["100"]["x"]
    assert float(dot["cy"]) == pytest.approx(float(ticks["30"]["y"]), abs=5)


def test_what_an_axis_cannot_show_is_left_out():
    points = [(0, 1), (1, math.inf), (2, math.nan), (3, 1)]
    marks = Dots("", [Dot(*xy) for xy in points]), Line("", points), Rule("", y=math.inf)
    root = drawn(*marks, x=Axis(log=True))
    assert len(list(root.iter("circle"))) == 1
    assert b"nan" not in ElementTree.tostring(root)


def test_named_rows_run_from_the_top():
    boxes = Boxes("", [Box.in_row(0, 0, 1), Box.in_row(1, 0, 2)])
    first, second = (x.attrib for x in drawn(boxes, y=Axis(names=["a", "b"])).iter("rect"))
    assert float(first["y"]) < float(second["y"])
    assert 2 * float(first["width"]) == pytest.approx(float(second["width"]), abs=0.2)


@pytest.mark.parametrize(
    "rising",
    [
        ["", "900 B", "1.5 KiB", "384 KiB", "1 MiB"],
        ["0.0900 ms", "9.50 ms", "1,200 ms", "2 s", "unbounded"],
        ["-50.2%", "-5.0%", "+0.1%"],
        ["950", "1.2 k", "3.0 M"],
        ["-3.0 dB", "40.6 dB", "exact"],
    ],
)
def test_figures_are_ranked_by_their_size(rising):
    assert ranks(rising[::-1]) == list(range(len(rising)))[::-1]


def test_names_and_shapes_are_not_figures():
    assert ranks(["12", "conv"]) is ranks(["1x3x8"]) is ranks(["", ""]) is None
    assert ranks(["5 Conv: bound by the MAC array"]) is None
