"""The docs run, and say what the code does."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from camshaft.demo.run import write_demo
from camshaft.flow.recipe import Recipe
from tests import operator_table
from tests.needs import need_extra

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_operator_table_is_current():
    need_extra("onnxruntime_qnn", "hexagon")
    assert operator_table.PAGE.read_text(encoding="utf-8") == operator_table.page()


def test_the_readmes_commands_and_program_run(tmp_path):
    write_demo(tmp_path / "build/demo")
    text = (ROOT / "README.md").read_text(encoding="utf-8").replace("\\\n", "")
    commands = [
        shlex.split(line, comments=True) for line in re.findall(r"^camshaft .*", text, re.M)
    ]
    programs = re.findall(r"```python\n(.*?)```", text, re.S)
    assert commands and programs
    for arguments in [*(["-m", *command] for command in commands), *(["-c", x] for x in programs)]:
        done = subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True)
        assert done.returncode == 0, (arguments, done.stderr.decode())


def test_every_recipe_key_is_documented():
    text = (ROOT / "docs/recipes.md").read_text(encoding="utf-8")
    assert [key for key in Recipe.model_fields if not re.search(rf"`\[?{key}\]?`", text)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
