"""The docs say what the code does."""

import re
from pathlib import Path

import pytest

from camshaft.flow.recipe import Recipe
from tests import operator_table
from tests.needs import need_extra

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/*.md")])


def test_the_operator_table_is_current():
    need_extra("onnxruntime_qnn", "hexagon")
    assert operator_table.PAGE.read_text(encoding="utf-8") == operator_table.page()


def test_every_recipe_key_is_documented():
    text = (ROOT / "docs/recipes.md").read_text(encoding="utf-8")
    assert [key for key in Recipe.model_fields if not re.search(rf"`\[?{key}\]?`", text)] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
        linked = page.parent / path if path else page
        assert linked.exists(), path
        assert not anchor or anchor in anchors(linked), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in text] == []
