"""The arguments that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
BundlePath = Annotated[Path, Argument(metavar="BUNDLE", help="A folder that optimize wrote.")]
