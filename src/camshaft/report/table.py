"""A table of words, which the terminal and the pages both draw."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

ALARM = re.compile("MISSED|FAILED")  # a cell with such a word is shown in red


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
