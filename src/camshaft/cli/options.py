"""The arguments that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from camshaft.cli.terminal import log_verbosely


def _use_libraries(context: Context, libraries: list[Path] | None) -> None:
    if libraries:
        from camshaft.formats.onnx import custom

        context.with_resource(custom.using(libraries))


_LIBRARY = "An ONNX Runtime library of custom operators; repeatable."

Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
Verbose = Annotated[
    bool,
    Option("-v", "--verbose", callback=log_verbosely, help="Log each pass, and why rules decline."),
]
Cut = Annotated[list[str] | None, Option(metavar="TENSOR", help="End the model here; repeatable.")]
CustomOps = Annotated[list[Path] | None, Option(metavar="LIBRARY", help=_LIBRARY)]
UsingCustomOps = Annotated[
    list[Path] | None,
    Option("--custom-ops", metavar="LIBRARY", callback=_use_libraries, help=_LIBRARY),
]
Key = Annotated[
    Path | None, Option(metavar="KEY.pub.pem", help="Trust only what this key's owner signed.")
]
BoardFile = Annotated[
    Path | None, Option("--board", metavar="FILE.toml", help="Run and time it on this board.")
]
BundlePath = Annotated[Path, Argument(metavar="BUNDLE", help="A folder that optimize wrote.")]
