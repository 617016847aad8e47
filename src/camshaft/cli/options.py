"""The arguments that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from camshaft.cli.terminal import log_verbosely

Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
Verbose = Annotated[
    bool,
    Option("-v", "--verbose", callback=log_verbosely, help="Log each pass, and why rules decline."),
]
BundlePath = Annotated[Path, Argument(metavar="BUNDLE", help="A folder that optimize wrote.")]
