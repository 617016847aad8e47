"""`camshaft bench`."""

from typing import Annotated

from typer import Option

from camshaft import limits
from camshaft.cli.board import bench_on
from camshaft.cli.options import BoardFile, BundlePath, CustomOps, Json, Key
from camshaft.cli.terminal import emit, show
from camshaft.errors import InputError
from camshaft.report.table import Table
from camshaft.units import format_ms


def bench(
    bundle: BundlePath,
    runs: Annotated[
        int | None,
        Option(min=1, help="The most runs of each stage. Default: 50; more on a board."),
    ] = None,
    threads: Annotated[int, Option(min=1, max=limits.THREADS)] = 1,
    custom_ops: CustomOps = None,
    key: Key = None,
    board: BoardFile = None,
    as_json: Json = False,
) -> None:
    """Time preprocessing, inference and postprocessing."""
    from camshaft.bundle import bench, load
    from camshaft.report.tables import latency_in_words, stage_rows

    if board and threads > 1:
        raise InputError("A deployed program runs its parts on one thread. Leave --threads out.")
    opened = load(bundle, custom_ops=custom_ops or (), key=key)
    if board:
        bench_on(board, opened, runs, as_json)
    timings = bench.bench(opened, runs or 50, threads)
    if as_json:
        emit(timings.model_dump(mode="json"))
        return
    stages = {
        "Preprocessing": timings.preprocess,
        "Inference": timings.inference,
        "Postprocessing": timings.postprocess,
    }
    rows = []
    for title, stage in stages.items():
        rows.append((title, latency_in_words(stage)))
        if spread := [f"{rank} {format_ms(ms)}" for rank, ms in stage.percentiles_ms.items()]:
            rows.append(("", ", ".join(spread)))
        if len(stage.stages) > 1:
            rows += stage_rows(stage)[1:]
    rows.append(("Together", format_ms(timings.total_ms)))
    show(Table(f"One frame on {timings.target}", (), rows))
