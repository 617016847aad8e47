"""`camshaft bench`."""

from typing import Annotated

from typer import Option

from camshaft import limits
from camshaft.cli.options import BundlePath, CustomOps, Json, Key
from camshaft.cli.terminal import emit, show
from camshaft.report.table import Table
from camshaft.units import format_ms


def bench(
    bundle: BundlePath,
    runs: Annotated[int, Option(min=1, help="The most runs of each stage.")] = 50,
    threads: Annotated[int, Option(min=1, max=limits.THREADS)] = 1,
    custom_ops: CustomOps = None,
    key: Key = None,
    as_json: Json = False,
) -> None:
    """Time preprocessing, inference and postprocessing."""
    from camshaft.bundle import bench, load
    from camshaft.report.tables import latency_in_words

    timings = bench.bench(load(bundle, custom_ops=custom_ops or (), key=key), runs, threads)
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
    rows.append(("Together", format_ms(timings.total_ms)))
    show(Table(f"One frame on {timings.target}", (), rows))
