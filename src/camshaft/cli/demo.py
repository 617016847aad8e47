"""`camshaft demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from camshaft.cli.optimize import build
from camshaft.cli.options import Json


def demo(
    output: Annotated[Path, Option("-o", "--output", help="Where to put it.")] = Path("build/demo"),
    as_json: Json = False,
) -> None:
    """The whole job on a small built-in example, offline."""
    from camshaft.demo.run import write_demo

    build(write_demo(output), {}, as_json)
