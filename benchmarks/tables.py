"""Writes the figures of the results file into the README and docs/benchmarks.md.

    python benchmarks/tables.py

It fills what lies between `<!-- figures: NAME -->` and `<!-- end -->` by the function NAME of
layouts.py, and names the commits and the machines of the rows that this read.
"""

import re
import textwrap
from pathlib import Path

import figures
import layouts

ROOT = Path(__file__).resolve().parents[1]
PAGES = (ROOT / "README.md", ROOT / "docs" / "benchmarks.md")
BLOCK = re.compile(r"(<!-- figures: (\w+) -->\n).*?(<!-- end -->)", re.S)
WIDTH = 100


def block(name, rows):
    used = []

    def find(table, *start):
        """The rows whose keys start so, by the rest of their keys."""
        found = [x for x in rows if x["table"] == table and x["key"][: len(start)] == list(start)]
        used.extend(found)
        return {" ".join(row["key"][len(start) :]): row for row in found}

    parts = [*getattr(layouts, name)(find), origin(used)]
    return "\n\n".join(x if x.startswith("|") else _wrapped(x) for x in parts)


def _wrapped(text):
    return textwrap.fill(text, WIDTH, break_on_hyphens=False)


def origin(rows):
    commits = {}
    for row in rows:
        commits.setdefault(row["machine"], set()).add(f"`{row['commit']}`")
    runs = [f"at {layouts.listed(sorted(at))} on {machine}" for machine, at in commits.items()]
    return f"Run {'; '.join(runs)}." if runs else "The results file has no figures for this yet."


def filled(text, rows):
    return BLOCK.sub(lambda found: f"{found[1]}{block(found[2], rows)}\n{found[3]}", text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled(page.read_text("utf-8"), figures.read()), "utf-8")
