"""The page: a verdict, then sections. It is one file, and its policy lets it load nothing."""

import hashlib
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from importlib.resources import files
from typing import Literal, TypeAlias

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from camshaft.report.html.cells import ranks
from camshaft.report.html.charts import Chart
from camshaft.report.table import ALARM, Table
from camshaft.report.tables import SOURCES

State: TypeAlias = Literal["good", "bad", "warn", "plain"]


@dataclass(frozen=True)
class Tile:
    """One headline figure. `used` draws how much of its budget it takes, where 1 is all."""

    label: str
    value: str
    detail: str
    source: str  # a `Source`, or other words
    state: State = "plain"
    mark: str = ""  # the state in a word
    used: float | None = None


@dataclass(frozen=True)
class Listing:
    """A table that sorts and filters. `bars` has a length from 0 to 1 for each row."""

    table: Table
    sources: Sequence[str] = ()
    bars: Sequence[float] = ()
    bar_column: int = 1  # the one that they follow
    code_column: int | None = None

    @property
    def columns(self) -> list[list[int] | None]:
        if not self.table.header:
            return [None] * len(self.table.rows[0])
        return [ranks(cells) for cells in zip(*self.table.rows, strict=True)]


@dataclass(frozen=True)
class Notes:
    lines: Sequence[str]
    title: str = ""

    def __bool__(self) -> bool:
        return bool(self.lines)


@dataclass(frozen=True)
class Code:
    title: str
    text: str
    caption: str = ""


@dataclass(frozen=True)
class Panel:
    title: str
    content: bytes | Chart  # a PNG or JPEG file, or a chart
    caption: str = ""


@dataclass(frozen=True)
class Strip:
    title: str
    detail: str
    panels: Sequence[Panel]


@dataclass(frozen=True)
class Gallery:
    strips: Sequence[Strip]
    sources: Sequence[str]
    caption: str = ""


Block: TypeAlias = Chart | Listing | Notes | Code | Gallery


@dataclass(frozen=True)
class Section:
    """A table without rows is left out, and so is a section with nothing to say."""

    title: str
    lead: str = ""
    blocks: Sequence[Block | Table | None] = ()

    @property
    def shown(self) -> list[Block]:
        blocks = [Listing(x) if isinstance(x, Table) else x for x in self.blocks if x]
        return [x for x in blocks if not isinstance(x, Listing) or x.table.rows]


@dataclass(frozen=True)
class Page:
    kind: str  # such as "Build report"
    title: str
    verdict: str
    state: State
    tiles: Sequence[Tile]
    sections: Sequence[Section]
    notes: Sequence[str] = ()  # what the reader must know before trusting the verdict


def render(page: Page) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.filters["data_url"] = _data_url
    style, script = ((files(__package__) / x).read_text("utf-8") for x in ("page.css", "page.js"))
    text = environment.get_template("page.html.jinja").render(
        page=page,
        sections=[section for section in page.sections if section.lead or section.shown],
        style=Markup(style),
        script=Markup(script),
        policy=(
            f"default-src 'none'; img-src data:; style-src {_allowed(style)}; "
            f"script-src {_allowed(script)}; base-uri 'none'; form-action 'none'"
        ),
        alarm=ALARM,
        source_words=SOURCES,
        version=version("camshaft"),
    )
    return text.strip() + "\n"


def _allowed(text: str) -> str:
    return f"'sha256-{b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _data_url(image: bytes) -> str:
    kind = "png" if image.startswith(b"\x89PNG") else "jpeg"
    return f"data:image/{kind};base64,{b64encode(image).decode()}"
