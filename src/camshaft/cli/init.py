"""`camshaft init`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from camshaft.cli.optimize import named_shape
from camshaft.cli.options import Json
from camshaft.cli.terminal import emit, say
from camshaft.errors import InputError
from camshaft.files import check_outputs, followed, write_whole


def init(
    model: Annotated[Path, Argument(metavar="MODEL", help="ONNX or TFLite.")],
    folder: Annotated[
        Path | None, Argument(metavar="[SAMPLES]", help="The same as --validation.")
    ] = None,
    validation: Annotated[Path | None, Option(help="Samples to try preprocessings on.")] = None,
    labels: Annotated[Path | None, Option(help="Their labels, if not beside them.")] = None,
    calibration: Annotated[Path | None, Option(help="Other samples, with no labels.")] = None,
    input_shape: Annotated[list[str] | None, Option(help="NAME=1x3x640x640; repeatable.")] = None,
    target: Annotated[
        list[str] | None, Option("-t", "--target", help="A name or a TOML file; repeatable.")
    ] = None,
    output: Annotated[Path, Option("-o", "--output", help="The recipe.")] = Path("recipe.toml"),
    as_json: Json = False,
) -> None:
    """Write a recipe for a model. With labels, find its preprocessing and its decoder."""
    from camshaft.cli.bars import bars
    from camshaft.flow.init import draft, outcome, recipe_text

    if folder and validation:
        raise InputError(f"{folder} and --validation both name the samples. Give one.")
    if output.suffix.lower() != ".toml":
        raise InputError(f"A recipe's name ends in .toml, and {output} does not.")
    check_outputs([output], [model, *map(Path, target or ())])
    options = {"validation": validation or folder, "labels": labels, "calibration": calibration}
    shapes = dict(map(named_shape, input_shape or ()))
    with bars() as progress:
        found = draft(
            model, {**options, "input_shapes": shapes, "target": target or None}, progress
        )
    text = recipe_text(found, output.parent)
    write_whole({followed(output): text}, lambda old, new: old.read_bytes() == new.read_bytes())
    if as_json:
        scored = {key: getattr(found, key) for key in ("score", "samples", "tried", "problem")}
        return emit(
            {"recipe": str(output), "scored_by": found.metric, **scored, **vars(found.tables)}
        )
    missing = [] if found.recipe.target else ["-t", "TARGET"]
    if not found.recipe.calibration and not found.source.graph.quantized:
        missing += ["--calibration", "SAMPLES"]
    command = shlex.join(["camshaft", "optimize", str(output), *missing, "-o", "build"])
    then = "After your edit, build" if found.problem else "Build"
    return say(f"{text}\n{outcome(found)}\nWrote {output}. {then} it with: {command}")
