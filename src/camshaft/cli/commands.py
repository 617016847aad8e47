"""The commands. Each imports its own work, so that the others start quickly."""

from collections.abc import Mapping
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from camshaft.cli.terminal import bars, complain, emit, say, show
from camshaft.errors import InputError
from camshaft.report import search, tables
from camshaft.units import format_ms, format_shape

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
BundlePath = Annotated[Path, Argument(metavar="BUNDLE", help="A folder that optimize wrote.")]
FALLBACKS_SHOWN = 20
INTERRUPTED = 130  # the status that a shell gives to Ctrl-C


def _print_version(asked: bool) -> None:
    if asked:
        say(version("camshaft"))
        raise typer.Exit


@app.callback()
def camshaft(
    _: Annotated[
        bool, Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """A compiler for neural networks on automotive NPUs. Start with `camshaft demo`."""


@app.command()
def demo(
    output: Annotated[Path, Option("-o", "--output", help="Where to put it.")] = Path("build/demo"),
    as_json: Json = False,
) -> None:
    """The whole job on a small built-in example, offline."""
    from camshaft.demo.run import write_demo

    _optimize(write_demo(output), {}, as_json)


@app.command()
def targets(
    name: Annotated[str | None, Argument(help="A target, or a target's TOML file.")] = None,
    as_json: Json = False,
) -> None:
    """List the targets, or one target's capabilities and limits."""
    from camshaft.backends import backend_for
    from camshaft.report.targets import target_details, target_list
    from camshaft.targets import builtin_names, load_target

    found = (
        [backend_for(load_target(name)).target] if name else list(map(load_target, builtin_names()))
    )
    if as_json:
        documents = [target.model_dump(mode="json", exclude={"folder"}) for target in found]
        emit(documents[0] if name else {"targets": documents})
    else:
        show(target_details(found[0]) if name else target_list(found))


@app.command()
def optimize(
    model: Annotated[Path, Argument(metavar="MODEL|RECIPE.toml", help="ONNX, TFLite or a recipe.")],
    target: Annotated[
        list[str] | None, Option("-t", "--target", help="A name or a TOML file; repeatable.")
    ] = None,
    output: Annotated[Path | None, Option("-o", "--output", help="The bundle's folder.")] = None,
    calibration: Annotated[Path | None, Option(help="Sample inputs: images, .npy or .npz.")] = None,
    validation: Annotated[Path | None, Option(help="Samples to score on.")] = None,
    labels: Annotated[Path | None, Option(help="Their labels: CSV, masks or COCO JSON.")] = None,
    metric: Annotated[str | None, Option(help="top1, miou, map or module:function.")] = None,
    max_drop: Annotated[float | None, Option(help="Points that may be lost. Default: 1.0.")] = None,
    max_latency: Annotated[str | None, Option(help="Such as 10ms.")] = None,
    sram: Annotated[str | None, Option(help="On-chip memory allowed, such as 512KiB.")] = None,
    input_shape: Annotated[list[str] | None, Option(help="NAME=1x3x640x640; repeatable.")] = None,
    precision: Annotated[
        str | None, Option(help="auto (default), w8a8, w8a16, w4a8 or fp16.")
    ] = None,
    sparsity: Annotated[bool, Option("--sparsity", help="Make the weights 2:4 sparse.")] = False,
    no_fallback: Annotated[
        bool, Option("--no-fallback", help="Refuse to run anything on the host.")
    ] = False,
    effort: Annotated[str | None, Option(help="quick, normal (default) or thorough.")] = None,
    fine_tune: Annotated[int | None, Option(metavar="STEPS", help="Needs the train extra.")] = None,
    cluster: Annotated[
        str | None, Option(metavar="ADDRESS", help="A Dask scheduler, to compile candidates on.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Quantize and compile a model, check the result, and write a bundle."""
    options = {
        "target": target or None,
        "output": output,
        "calibration": calibration,
        "validation": validation,
        "labels": labels,
        "metric": metric,
        "max_drop": max_drop,
        "max_latency": max_latency,
        "sram": sram,
        "input_shapes": dict(map(_named_shape, input_shape or ())),
        "precision": precision,
        "sparsity": sparsity or None,
        "no_fallback": no_fallback or None,
        "effort": effort,
        "fine_tune": fine_tune,
        "cluster": cluster,
    }
    _optimize(model, options, as_json)


@app.command()
def run(
    bundle: BundlePath,
    samples: Annotated[Path, Argument(metavar="INPUT", help="An image, a folder, .npy or .npz.")],
    output: Annotated[Path, Option("-o", "--output", help="The .npz file to write.")],
    threads: Annotated[int, Option(min=1, max=256)] = 1,
    as_json: Json = False,
) -> None:
    """Run a bundle on this host: natively for cpu, otherwise in the simulator."""
    from camshaft.bundle import load
    from camshaft.bundle.batch import run_to_file

    with bars() as progress:
        names, shapes = run_to_file(load(bundle), samples, output, threads, progress.track)
    if as_json:
        emit({"output": str(output), "samples": names, "outputs": shapes})
    else:
        listed = ", ".join(f"{name} {format_shape(shape)}" for name, shape in shapes.items())
        say(f"Wrote {output}: {listed}")


@app.command()
def bench(
    bundle: BundlePath,
    runs: Annotated[int, Option(min=1, help="The most runs of each stage.")] = 50,
    threads: Annotated[int, Option(min=1, max=256)] = 1,
    as_json: Json = False,
) -> None:
    """Time preprocessing, inference and postprocessing."""
    from camshaft.bundle import bench, load

    timings = bench.bench(load(bundle), runs, threads)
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
        rows.append((title, tables.latency_in_words(stage)))
        if spread := [f"{rank} {format_ms(ms)}" for rank, ms in stage.percentiles_ms.items()]:
            rows.append(("", ", ".join(spread)))
    rows.append(("Together", format_ms(timings.total_ms)))
    show(tables.Table(f"One frame on {timings.target}", (), rows))


@app.command()
def verify(bundle: BundlePath, as_json: Json = False) -> None:
    """Check a bundle's hashes, then run its artifact against the stored outputs."""
    from camshaft.bundle import verify

    result = verify.verify(bundle)
    if as_json:
        emit(result.model_dump(mode="json"))
    elif result.ok:
        say(f"OK: {result.files} files match their hashes, and the outputs are as stored.", "green")
        say(" ".join(filter(None, [f"Ran {result.executor}.", result.note])))
    else:
        say(f"FAILED: {'; '.join(result.problems)}. Copy or build the bundle again.", "bold red")
    raise typer.Exit(0 if result.ok else 1)


def _named_shape(text: str) -> tuple[str, str]:
    name, _, shape = text.rpartition("=")
    if not name:
        raise InputError(f"--input-shape {text} lacks the input's name. Write NAME={shape}.")
    return name, shape


def _optimize(source: Path, options: Mapping[str, Any], as_json: bool) -> None:
    from camshaft.flow import optimize
    from camshaft.flow.recipe import read_recipe

    recipe, folder = read_recipe(source, options)
    with bars() as progress:
        bundles = optimize.optimize(recipe, folder, None, progress)
    asked = list(dict.fromkeys(recipe.target))
    left_out = asked[len(bundles) :]
    met = not left_out and all(bundle.met for bundle in bundles)
    if as_json:
        documents = [{"bundle": str(bundle.path), **bundle.manifest} for bundle in bundles]
        emit(documents[0] if len(asked) == 1 else {"met": met, "bundles": documents})
    for bundle in () if as_json else bundles:
        manifest = bundle._record
        say(f"\n{tables.headline(manifest)}", "bold green" if manifest.met else "bold red")
        show(tables.ledger(manifest, every_part=False))
        show(search.gains(manifest))
        on_host = tables.fallbacks(manifest)
        if len(on_host.rows) > FALLBACKS_SHOWN:
            on_host = replace(
                on_host, rows=on_host.rows[:FALLBACKS_SHOWN], caption="The report lists them all."
            )
        show(on_host)
        show(tables.summary(manifest))
    if len(bundles) > 1 and not as_json:
        show(search.side_by_side([bundle._record for bundle in bundles]))
    for bundle in () if as_json else bundles:
        say(f"\nBundle: {bundle.path}\nReport: {bundle.path / bundle._record.files['report']}")
    if left_out:
        complain(f"Ctrl-C came before the build for {', '.join(left_out)}. Run it again to go on.")
        raise typer.Exit(INTERRUPTED)
    raise typer.Exit(0 if met else 1)
