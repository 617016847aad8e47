"""`camshaft optimize`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from camshaft.cli.options import CustomOps, Cut, Json, Verbose
from camshaft.cli.terminal import complain, emit, say, show
from camshaft.errors import InputError

FALLBACKS_SHOWN = 20
INTERRUPTED = 130  # the status that a shell gives to Ctrl-C


def optimize(
    model: Annotated[Path, Argument(metavar="MODEL|RECIPE.toml", help="ONNX, TFLite or a recipe.")],
    target: Annotated[
        list[str] | None, Option("-t", "--target", help="A name or a TOML file; repeatable.")
    ] = None,
    output: Annotated[Path | None, Option("-o", "--output", help="The bundle's folder.")] = None,
    calibration: Annotated[Path | None, Option(help="Images, arrays, video, sweeps, bags.")] = None,
    training: Annotated[
        Path | None, Option(help="Samples to learn from. Default: the calibration samples.")
    ] = None,
    validation: Annotated[Path | None, Option(help="Samples to score on.")] = None,
    labels: Annotated[Path | None, Option(help="Their classes, masks, boxes or maps.")] = None,
    metric: Annotated[str | None, Option(help="Such as top1, map or module:function.")] = None,
    max_drop: Annotated[float | None, Option(help="Points that may be lost. Default: 1.0.")] = None,
    max_latency: Annotated[str | None, Option(help="Such as 10ms.")] = None,
    sram: Annotated[str | None, Option(help="On-chip memory allowed, such as 512KiB.")] = None,
    input_shape: Annotated[list[str] | None, Option(help="NAME=1x3x640x640; repeatable.")] = None,
    encodings: Annotated[
        Path | None, Option(metavar="FILE", help="AIMET's encodings for this ONNX model.")
    ] = None,
    cut: Cut = None,
    custom_ops: CustomOps = None,
    precision: Annotated[
        str | None, Option(help="auto (default), w8a8, w8a16, w4a8 or fp16.")
    ] = None,
    sparsity: Annotated[bool, Option("--sparsity", help="Make the weights 2:4 sparse.")] = False,
    prune: Annotated[
        bool, Option("--prune", help="Let the search remove channels, heads and blocks.")
    ] = False,
    no_fallback: Annotated[
        bool, Option("--no-fallback", help="Refuse to run anything on the host.")
    ] = False,
    whole_sequences: Annotated[
        bool, Option("--whole-sequences", help="A fused LSTM starts afresh on every call.")
    ] = False,
    effort: Annotated[str | None, Option(help="quick, normal (default) or thorough.")] = None,
    fine_tune: Annotated[int | None, Option(metavar="STEPS", help="Needs the train extra.")] = None,
    pick: Annotated[
        int | None, Option(metavar="N", help="Build N of the Pareto front, not the fastest.")
    ] = None,
    cluster: Annotated[
        str | None, Option(metavar="ADDRESS", help="A Dask scheduler, to compile candidates on.")
    ] = None,
    share_samples: Annotated[
        bool, Option("--share-samples", help="Send samples to the cluster, to fit and score there.")
    ] = False,
    worst_samples: Annotated[
        int | None, Option(metavar="N", help="Samples shown in the report. Default: 4.")
    ] = None,
    board: Annotated[
        Path | None, Option(metavar="FILE.toml", help="Pick among the best builds on this board.")
    ] = None,
    as_json: Json = False,
    _: Verbose = False,
) -> None:
    """Quantize and compile a model, check the result, and write a bundle."""
    options = {
        "target": target or None,
        "output": output,
        "calibration": calibration,
        "training": training,
        "validation": validation,
        "labels": labels,
        "metric": metric,
        "max_drop": max_drop,
        "max_latency": max_latency,
        "sram": sram,
        "input_shapes": dict(map(named_shape, input_shape or ())),
        "encodings": encodings,
        "cut": cut or None,
        "custom_ops": custom_ops or None,
        "precision": precision,
        "sparsity": sparsity or None,
        "prune": prune or None,
        "no_fallback": no_fallback or None,
        "whole_sequences": whole_sequences or None,
        "effort": effort,
        "fine_tune": fine_tune,
        "pick": pick,
        "cluster": cluster,
        "share_samples": share_samples or None,
        "worst_samples": worst_samples,
        "board": board,
    }
    build(model, options, as_json)


def named_shape(text: str) -> tuple[str, str]:
    name, _, shape = text.rpartition("=")
    if not name:
        raise InputError(f"--input-shape {text} lacks the input's name. Write NAME={shape}.")
    return name, shape


def build(
    source: Path,
    options: Mapping[str, Any],
    as_json: bool,
    afterwards: Callable[[], Mapping[str, Any]] = dict,
    *,
    brief: bool = False,
) -> None:
    """Builds and prints. `afterwards` runs before the paths are printed, and adds to the JSON.

    If `brief`, the details of a build that meets its budgets are left to its report."""
    from camshaft.cli.bars import bars
    from camshaft.flow import optimize
    from camshaft.flow.recipe import read_recipe
    from camshaft.report import search, tables

    recipe, folder = read_recipe(source, options)
    with bars() as progress:
        bundles = optimize.optimize(recipe, folder, None, progress)
    asked = list(dict.fromkeys(recipe.target))
    left_out = asked[len(bundles) :]
    met = not left_out and all(bundle.met for bundle in bundles)
    for bundle in () if as_json else bundles:
        manifest = bundle._record
        say(f"\n{tables.headline(manifest)}", "bold green" if manifest.met else "bold red")
        if brief and manifest.met:
            show(search.gains(manifest))
            continue
        show(tables.ledger(manifest, every_part=False))
        show(search.gains(manifest))
        show(search.race(manifest))
        on_host = tables.fallbacks(manifest)
        if len(on_host.rows) > FALLBACKS_SHOWN:
            on_host = replace(
                on_host, rows=on_host.rows[:FALLBACKS_SHOWN], caption="The report lists them all."
            )
        show(on_host)
        show(tables.summary(manifest))
    if len(bundles) > 1 and not as_json:
        show(search.side_by_side([bundle._record for bundle in bundles]))
    more = {} if left_out else afterwards()
    if as_json:
        documents = [{"bundle": str(bundle.path), **bundle.manifest} for bundle in bundles]
        emit({**(documents[0] if len(asked) == 1 else {"met": met, "bundles": documents}), **more})
    for bundle in () if as_json else bundles:
        say(f"\nBundle: {bundle.path}\nReport: {bundle.path / bundle._record.files['report']}")
    if left_out:
        complain(f"Ctrl-C came before the build for {', '.join(left_out)}. Run it again to go on.")
        raise typer.Exit(INTERRUPTED)
    raise typer.Exit(0 if met else 1)
