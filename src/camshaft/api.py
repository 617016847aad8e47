"""The Python face of the main job."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any

from camshaft.bundle import Bundle
from camshaft.errors import InputError
from camshaft.flow import optimize as flow
from camshaft.flow.progress import Progress
from camshaft.flow.recipe import read_recipe

StrPath = str | PathLike[str]


def optimize(
    model: StrPath,
    target: StrPath | None = None,
    output: StrPath | None = None,
    *,
    calibration: Any = None,
    training: Any = None,
    validation: Any = None,
    labels: StrPath | None = None,
    metric: str | Mapping[str, Any] | None = None,
    camera: Mapping[str, Any] | None = None,
    preprocess: Mapping[str, Any] | None = None,
    postprocess: Mapping[str, Any] | None = None,
    slices: Mapping[str, Mapping[str, Any]] | None = None,
    evaluate: Callable[[Callable[[Any], dict[str, Any]]], float] | None = None,
    max_drop: float | None = None,
    max_latency: str | None = None,
    sram: str | int | None = None,
    input_shapes: Mapping[str, Sequence[int] | str] | None = None,
    encodings: StrPath | None = None,
    cut: str | Sequence[str] | None = None,
    custom_ops: StrPath | Sequence[StrPath] | None = None,
    precision: str | None = None,
    sparsity: bool | None = None,
    prune: bool | None = None,
    layers: Mapping[str, str] | None = None,
    state: Mapping[str, str] | None = None,
    no_fallback: bool | None = None,
    whole_sequences: bool | None = None,
    effort: str | None = None,
    fine_tune: int | None = None,
    pick: int | None = None,
    cluster: str | None = None,
    share_samples: bool | None = None,
    worst_samples: int | None = None,
    board: StrPath | None = None,
) -> Bundle:
    """Builds a model, or a recipe, for one target, and gives the bundle that it wrote.

    The arguments are a recipe's keys. One that is left out takes the recipe's value, or else the
    default: `max_drop` 1.0, `precision` "auto", `effort` "normal". Samples are a path, stacked
    arrays, or any iterable of inputs as `Bundle.run` takes them. `evaluate(run)` gives points,
    higher being better. A missed or unproven budget gives a bundle whose `met` is False; bad
    input raises `InputError`.
    """
    options = {key: value for key, value in locals().items() if key not in ("model", "evaluate")}
    recipe, folder = read_recipe(model, options)
    if len(recipe.target) > 1:
        raise InputError("optimize() builds for one target at a time. Name one as `target`.")
    (bundle,) = flow.optimize(recipe, folder, evaluate, Progress())
    return bundle
