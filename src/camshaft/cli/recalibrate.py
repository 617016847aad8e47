"""`camshaft recalibrate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from camshaft.cli.options import Json
from camshaft.cli.terminal import emit, show


def recalibrate(
    file: Annotated[Path, Argument(metavar="TARGET.toml", help="Your board's target file.")],
    bundles: Annotated[
        list[Path], Argument(metavar="BUNDLE...", help="Bundles that were measured on it.")
    ],
    as_json: Json = False,
) -> None:
    """Fit a target file's figures to what its bundles took on the board."""
    from camshaft.flow import recalibrate as flow
    from camshaft.report.targets import recalibration_tables

    found = flow.recalibrate(file, bundles)
    if as_json:
        emit(found.model_dump(mode="json"))
    else:
        for table in recalibration_tables(found):
            show(table)
