"""Charts as inline SVG. A mark that has a name is in the legend; a `tip` shows on hovering."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, TypeAlias
from xml.etree.ElementTree import Element, SubElement, tostring

from markupsafe import Markup

from camshaft.report.html.axes import Axis, Scale, fit

# A number picks from the colours that have no meaning of their own, and wraps round.
Colour: TypeAlias = int | Literal["good", "bad", "warn", "muted", "ink"]
XY: TypeAlias = tuple[float, float]

COLOURS = 8
WIDTH, GAP, ROW_HEIGHT = 960, 24, 26
TOP, RIGHT, BOTTOM = 24, 16, 40
LETTER_WIDTH, LONGEST_NAME = 6.6, 30


@dataclass(frozen=True)
class Line:
    name: str
    points: Sequence[XY]
    colour: Colour = 0
    steps: bool = False  # each value holds until the next point
    filled: bool = False
    dashed: bool = False


@dataclass(frozen=True)
class Dot:
    x: float
    y: float
    tip: str = ""
    radius: float = 4
    text: str = ""


@dataclass(frozen=True)
class Dots:
    name: str
    dots: Sequence[Dot]
    colour: Colour = 0


@dataclass(frozen=True)
class Box:
    left: float
    right: float
    bottom: float
    top: float
    tip: str = ""
    text: str = ""  # inside it, where there is room
    spills: bool = False  # whether the text may stand beside it instead

    @classmethod
    def in_row(cls, row: int, left: float, right: float, tip: str = "", text: str = "") -> "Box":
        return cls(left, right, row - 0.35, row + 0.35, tip, text)

    @classmethod
    def bar(cls, row: int, length: float, text: str, tip: str = "") -> "Box":
        return cls(0, length, row - 0.35, row + 0.35, tip, text, spills=True)


@dataclass(frozen=True)
class Boxes:
    name: str
    boxes: Sequence[Box]
    colour: Colour = 0


@dataclass(frozen=True)
class Rule:
    """A dashed line across the chart at `x` or at `y`, with its text beside it."""

    text: str
    x: float | None = None
    y: float | None = None
    colour: Colour = "bad"
    first: bool = False  # whether the text is at the left


Mark: TypeAlias = Line | Dots | Boxes | Rule


@dataclass(frozen=True)
class Chart:
    """`sources` says where its figures come from. `across` of its kind share a line."""

    title: str
    x: Axis
    y: Axis
    marks: Sequence[Mark]
    sources: Sequence[str]
    caption: str = ""
    across: int = 1
    height: int = 280  # named rows set their own

    @property
    def legend(self) -> dict[str, str]:
        """The style of each name."""
        drawn = [x for x in self.marks if not isinstance(x, Rule) and x.name and any(_points(x))]
        return {mark.name: _style(mark.colour) for mark in drawn}

    def svg(self) -> Markup:
        plot = _Plot(self)
        for mark in self.marks:
            plot.draw(mark)
        return Markup(tostring(plot.root, encoding="unicode"))


def _style(colour: Colour) -> str:
    return f"c{colour % COLOURS}" if isinstance(colour, int) else colour


def _points(mark: Line | Dots | Boxes) -> Iterator[XY]:
    if isinstance(mark, Line):
        yield from mark.points
    elif isinstance(mark, Dots):
        yield from ((dot.x, dot.y) for dot in mark.dots)
    else:
        for box in mark.boxes:
            yield from ((box.left, box.bottom), (box.right, box.top))


def _add(parent: Element, tag: str, text: str = "", style: str = "", **values: object) -> Element:
    written = {k: f"{v:.1f}" if isinstance(v, float) else str(v) for k, v in values.items()}
    element = SubElement(parent, tag, written | ({"class": style} if style else {}))
    element.text = text
    return element


def _shortened(name: str) -> str:
    """A phrase is known by its start, and a layer's name by its end."""
    if len(name) <= LONGEST_NAME:
        return name
    return name[: LONGEST_NAME - 1] + "…" if " " in name else "…" + name[1 - LONGEST_NAME :]


class _Plot:
    def __init__(self, chart: Chart) -> None:
        self.chart = chart
        width, rows = (WIDTH + GAP) // chart.across - GAP, len(chart.y.names)
        height = TOP + BOTTOM + ROW_HEIGHT * rows if rows else chart.height
        rules = [mark for mark in chart.marks if isinstance(mark, Rule)]
        points = [xy for mark in chart.marks if not isinstance(mark, Rule) for xy in _points(mark)]
        points = [xy for xy in points if self._takes(*xy)]
        xs = [x for x, _ in points] + [rule.x for rule in rules if rule.x is not None]
        ys = [y for _, y in points] + [rule.y for rule in rules if rule.y is not None]
        self.x: Scale = fit(chart.x, xs, width // 75)
        self.y: Scale = fit(chart.y, ys, height // 45)
        longest = max((len(_shortened(text)) for _, text in self.y.ticks), default=0)
        least = width / 8 if rows else 40.0  # so that charts above each other mostly line up
        self.left, self.right = max(14 + LETTER_WIDTH * longest, least), float(width - RIGHT)
        self.top, self.bottom = float(TOP), float(height - BOTTOM)
        described = {"role": "img", "aria-label": chart.title}
        self.root = Element("svg", described, viewBox=f"0 0 {width} {height}")
        self._frame()

    def _takes(self, x: float, y: float) -> bool:
        return self.chart.x.takes(x) and self.chart.y.takes(y)

    def _across(self, x: float) -> float:
        return self.left + min(max(self.x.share(x), 0), 1) * (self.right - self.left)

    def _down(self, y: float) -> float:
        return self.bottom - min(max(self.y.share(y), 0), 1) * (self.bottom - self.top)

    def _frame(self) -> None:
        root, named = self.root, bool(self.chart.y.names)
        for value, text in self.y.ticks:
            y = self._down(value)
            if not named:
                _add(root, "line", style="grid", x1=self.left, x2=self.right, y1=y, y2=y)
            label = _add(root, "text", _shortened(text), "end", x=self.left - 8, y=y + 4)
            if _shortened(text) != text:
                _add(label, "title", text)
        for value, text in self.x.ticks:
            x = self._across(value)
            top = self.top if named or self.x.log else self.bottom
            _add(root, "line", style="grid", x1=x, x2=x, y1=top, y2=self.bottom + 4)
            _add(root, "text", text, "middle", x=x, y=self.bottom + 17)
        _add(root, "path", style="base", d=f"M{self.left:.1f} {self.bottom}H{self.right}")
        middle = (self.left + self.right) / 2
        _add(root, "text", self.chart.x.label, "middle", x=middle, y=self.bottom + 35)
        _add(root, "text", self.chart.y.label, x=0, y=11)

    def draw(self, mark: Mark) -> None:
        group = _add(self.root, "g", style=_style(mark.colour))
        if isinstance(mark, Line):
            self._line(group, mark)
        elif isinstance(mark, Rule):
            self._rule(group, mark)
        elif isinstance(mark, Dots):
            for dot in mark.dots:
                self._dot(group, dot)
        else:
            for box in mark.boxes:
                self._box(group, box)

    def _line(self, group: Element, line: Line) -> None:
        points = [(self._across(x), self._down(y)) for x, y in line.points if self._takes(x, y)]
        if not points:
            return
        if line.steps:
            points[1:] = [xy for (_, a), (x, b) in pairwise(points) for xy in ((x, a), (x, b))]
        path = "M" + "L".join(f"{x:.1f} {y:.1f}" for x, y in points)
        if line.filled:
            _add(group, "path", style="area", d=f"{path}V{self.bottom}H{points[0][0]:.1f}Z")
        _add(group, "path", style="line dashed" if line.dashed else "line", d=path)

    def _rule(self, group: Element, rule: Rule) -> None:
        if rule.y is not None and self.chart.y.takes(rule.y):
            y = self._down(rule.y)
            _add(group, "path", style="line dashed", d=f"M{self.left:.1f} {y:.1f}H{self.right}")
            style, x = ("", self.left + 4) if rule.first else ("end", self.right)
            _add(group, "text", rule.text, style, x=x, y=y - 4)
        if rule.x is not None and self.chart.x.takes(rule.x):
            x = self._across(rule.x)
            _add(group, "path", style="line dashed", d=f"M{x:.1f} {self.top}V{self.bottom}")
            cramped = x + LETTER_WIDTH * len(rule.text) / 2 > self.right + RIGHT
            style = "end" if rule.first or cramped else "middle"
            _add(group, "text", rule.text, style, x=x, y=self.top - 5)

    def _dot(self, group: Element, dot: Dot) -> None:
        if self._takes(dot.x, dot.y):
            x, y = self._across(dot.x), self._down(dot.y)
            circle = _add(group, "circle", cx=x, cy=y, r=dot.radius)
            if dot.tip:
                _add(circle, "title", dot.tip)
            if dot.text:
                self._beside(group, _shortened(dot.text), x, y, dot.radius + 5)

    def _box(self, group: Element, box: Box) -> None:
        if not (self._takes(box.left, box.bottom) and self._takes(box.right, box.top)):
            return
        left, right = sorted(map(self._across, (box.left, box.right)))
        top, bottom = sorted(map(self._down, (box.bottom, box.top)))
        width = max(right - left, 0.6)  # so that the briefest still shows
        style = "apart" if min(width, bottom - top) > 4 else ""
        rectangle = _add(
            group, "rect", style=style, x=left, y=top, width=width, height=bottom - top
        )
        if box.tip:
            _add(rectangle, "title", box.tip)
        if box.text and LETTER_WIDTH * len(box.text) + 8 < width:
            _add(group, "text", box.text, "inside", x=left + 5, y=(top + bottom) / 2 + 4)
        elif box.spills:
            self._beside(group, box.text, right, (top + bottom) / 2, 5)

    def _beside(self, group: Element, text: str, x: float, y: float, gap: float) -> None:
        fits = x + gap + LETTER_WIDTH * len(text) < self.right
        _add(group, "text", text, "" if fits else "end", x=x + (gap if fits else -gap), y=y + 4)
