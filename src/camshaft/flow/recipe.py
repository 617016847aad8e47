"""What to build, from a recipe file and the options given beside it."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from camshaft.config import Settings, read_text, read_toml, validate
from camshaft.data import MetricSettings, Preprocess, split_slice
from camshaft.data.camera.settings import Camera
from camshaft.data.postprocess import Postprocess
from camshaft.data.slices import SliceSettings
from camshaft.errors import InputError
from camshaft.results import BudgetName
from camshaft.targets import Target
from camshaft.units import parse_duration_ms, parse_shape, parse_size_bytes

PATH_KEYS = (
    "model",
    "encodings",
    "board",
    "output",
    "calibration",
    "training",
    "validation",
    "labels",
)


def _one_or_many(value: Any) -> Any:
    values = [value] if isinstance(value, str | os.PathLike) else value
    return [str(item) for item in values] if isinstance(values, list | tuple) else values


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _shape(value: Any) -> Any:
    return parse_shape(value) if isinstance(value, str) else value


Folded = BeforeValidator(_lower)
LayerPrecision = Literal["w8a8", "w7a8", "w6a8", "w5a8", "w4a8", "w8a16", "w4a16", "fp16"]


class Given(NamedTuple):
    """A model's or a recipe's path, and the options beside it, as the user wrote them."""

    source: Path
    options: Mapping[str, Any]
    text: str | None  # of the recipe, which may be edited while the build runs


class Recipe(Settings):
    version: Literal[1] = 1
    model: Path
    encodings: Path | None = None
    target: Annotated[tuple[str, ...], BeforeValidator(_one_or_many)] = ()
    output: Path | None = None
    calibration: Any = None  # a path or, from Python, the samples themselves
    training: Any = None
    validation: Any = None
    labels: Path | None = None
    max_drop: float = Field(default=1.0, ge=0, allow_inf_nan=False)
    max_latency: Annotated[float, BeforeValidator(parse_duration_ms)] | None = None
    sram: Annotated[int, BeforeValidator(parse_size_bytes)] | None = None
    input_shapes: dict[str, Annotated[tuple[PositiveInt, ...], BeforeValidator(_shape)]] = {}
    cut: Annotated[tuple[str, ...], BeforeValidator(_one_or_many)] = ()
    custom_ops: Annotated[tuple[str, ...], BeforeValidator(_one_or_many)] = ()
    precision: Annotated[Literal["auto", "w8a8", "w8a16", "w4a8", "fp16"], Folded] = "auto"
    sparsity: bool = False
    prune: bool = False
    no_fallback: bool = False
    whole_sequences: bool = False
    effort: Annotated[Literal["quick", "normal", "thorough"], Folded] = "normal"
    fine_tune: NonNegativeInt = 0
    pick: PositiveInt | None = None
    board: Path | None = None
    cluster: str | None = None
    share_samples: bool = False
    worst_samples: int = Field(default=4, ge=0, le=32)
    layers: dict[str, Annotated[LayerPrecision, Folded]] = {}
    state: dict[str, str] = {}
    camera: Camera | None = None
    preprocess: Preprocess = Preprocess()
    metric: MetricSettings = MetricSettings()
    postprocess: Postprocess | None = None
    slices: dict[Annotated[str, Field(min_length=1)], SliceSettings] = {}
    _given: Given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.postprocess:
            self.postprocess.check_against(self.metric.model_dump(exclude_unset=True))
        return self

    @property
    def given(self) -> Given:
        return self._given

    @property
    def inputs(self) -> list[Path]:
        """The files and folders that a build reads."""
        paths = (
            self.given.source,
            *(getattr(self, key) for key in PATH_KEYS if key != "output"),
            *self.custom_ops,
            *(name for name in self.target if name.lower().endswith(".toml")),
        )
        given = (Path(x).expanduser() for x in paths if isinstance(x, str | os.PathLike))
        return [split_slice(path)[0] for path in given]

    def limits(self, target: Target) -> dict[BudgetName, float]:
        found: dict[BudgetName, float | None] = {
            "max_drop": self.max_drop,
            "max_latency": self.max_latency,
            "sram": target.sram if self.sram is None else self.sram,
        }
        return {name: limit for name, limit in found.items() if limit is not None}


def read_recipe(source: str | os.PathLike[str], options: Mapping[str, Any]) -> tuple[Recipe, Path]:
    """The recipe, and the folder where its hooks are. An option that is not None wins."""
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"The model must be a path, not a {type(source).__name__}. Save it first.")
    path = Path(source).expanduser()
    if path.suffix.lower() == ".toml":
        values, folder, where = read_toml(path), path.parent, str(path)
        _anchor_paths(values, path)
    else:
        values, folder, where = {"model": path}, Path.cwd(), "The options"
    values["metric"] = _metric_table(values.get("metric", {}))
    for key, value in options.items():
        value = _metric_table(value) if key == "metric" else value
        if (
            isinstance(values.get(key), dict)
            and isinstance(value, Mapping)
            and key not in PATH_KEYS
        ):
            values[key] = {**values[key], **value}
        elif value is not None:
            values[key] = value
    recipe = validate(Recipe, values, where)
    recipe._given = Given(path, options, None if path == recipe.model else read_text(path))
    return recipe, folder


def _metric_table(value: Any) -> Any:
    return {"name": value} if isinstance(value, str) else value


def _anchor_paths(values: dict[str, Any], recipe: Path) -> None:
    """Paths start from the recipe's folder, and may hold ${VARIABLES}."""

    def anchored(key: str, text: Any) -> str:
        if not isinstance(text, str):
            raise InputError(f"{recipe}: '{key}' should be a path in quotes, but is {text}.")
        expanded = os.path.expandvars(text)
        if unset := re.search(r"\$\{(\w+)\}", expanded):
            raise InputError(f"{recipe}: '{key}' uses the variable {unset[1]}, which is not set.")
        if expanded != text and text.startswith("$"):
            return expanded
        return str(recipe.parent / Path(expanded.replace("\\", "/")).expanduser())

    for key in values.keys() & PATH_KEYS:
        values[key] = anchored(key, values[key])
    if isinstance(libraries := _one_or_many(values.get("custom_ops")), list):
        values["custom_ops"] = [anchored("custom_ops", name) for name in libraries]
    if isinstance(targets := _one_or_many(values.get("target")), list):
        values["target"] = [
            anchored("target", name) if name.lower().endswith(".toml") else name for name in targets
        ]
