"""`camshaft profile`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from camshaft.cli.optimize import named_shape
from camshaft.cli.options import CustomOps, Cut, Json, Verbose
from camshaft.cli.terminal import emit, save, say, show
from camshaft.errors import InputError
from camshaft.files import check_outputs

if TYPE_CHECKING:
    from camshaft.report.table import Table

FIGURE = re.compile(r"[\d,.]*( M|%| \w*B)?")


def profile(
    model: Annotated[
        Path, Argument(metavar="MODEL|BUNDLE", help="ONNX, TFLite, a recipe or a bundle.")
    ],
    target: Annotated[
        list[str] | None,
        Option("-t", "--target", help="A name or a TOML file; repeatable. Default: cpu."),
    ] = None,
    input_shape: Annotated[list[str] | None, Option(help="NAME=1x3x640x640; repeatable.")] = None,
    cut: Cut = None,
    custom_ops: CustomOps = None,
    precision: Annotated[str | None, Option(help="w8a8 (default), w8a16, w4a8 or fp16.")] = None,
    sparsity: Annotated[bool, Option("--sparsity", help="With 2:4 sparse weights.")] = False,
    sram: Annotated[str | None, Option(help="On-chip memory allowed, such as 512KiB.")] = None,
    compiled: Annotated[
        bool, Option("--compile", help="Ask the vendor's compiler; on cpu, measure.")
    ] = False,
    top: Annotated[int | None, Option(min=1, help="List only this many, the slowest.")] = None,
    trace: Annotated[
        Path | None, Option(metavar="FILE.json", help="Write a timeline for Perfetto.")
    ] = None,
    as_json: Json = False,
    _: Verbose = False,
) -> None:
    """Show each layer's work, traffic, time and bottleneck. Needs no data."""
    from camshaft.bundle.store import paths_read
    from camshaft.cli.bars import bars
    from camshaft.flow.profile.request import profiles
    from camshaft.report import profile as report

    if trace and trace.exists() and not _is_trace(trace):
        raise InputError(f"{trace} exists and is not a trace, so it is left alone. Choose another.")
    check_outputs([trace], paths_read(model) if model.is_dir() else [model])
    options = {
        "target": target or None,
        "input_shapes": dict(map(named_shape, input_shape or ())),
        "cut": cut or None,
        "custom_ops": custom_ops or None,
        "precision": precision,
        "sparsity": sparsity or None,
        "sram": sram,
    }
    with bars() as progress:
        found = profiles(model, options, compiled, progress)
    if trace:
        save({trace: report.profile_trace(found)})
    if as_json:
        documents = [each.model_dump(mode="json") for each in found]
        emit(documents[0] if len(found) == 1 else {"macs": found[0].macs, "profiles": documents})
        return
    alone = len(found) == 1
    _show_wide(report.layers(found[0], top) if alone else report.layers_side_by_side(found, top))
    for table in (report.totals(found), *map(report.hot_spots, found), report.latencies(found)):
        show(table)
    if not compiled and not model.is_dir():
        say("\n--compile gives the compiler's own figures, where it has any.", "dim")
    if trace:
        say(f"\nTrace: {trace}")


def _is_trace(path: Path) -> bool:
    if not path.is_file():
        return not path.is_dir()  # a device or a pipe
    with path.open("rb") as file:
        return b'{"traceEvents"'.startswith(file.read(14))


def _show_wide(table: "Table") -> None:
    """A line for each row, however narrow the terminal. Rich would fold them, and take a second."""
    columns = []
    for name, *cells in zip(table.header, *table.rows, strict=True):
        width = max(map(len, (name, *cells)))
        align = str.rjust if all(map(FIGURE.fullmatch, cells)) else str.ljust
        columns.append([align(cell, width) for cell in (name, *cells)])
    header, *rows = (" " + "  ".join(cells).rstrip() for cells in zip(*columns, strict=True))
    say(f"{table.title}\n{header}", "bold")
    say("\n".join(rows))
    if table.caption:
        say(f" {table.caption}", "dim")
