"""Working out a recipe's values."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from camshaft import data
from camshaft.data import Samples, postprocess
from camshaft.data.labels import Masks, folder_labels, label_kind
from camshaft.data.postprocess import Postprocess, Seen
from camshaft.data.sources import require_path
from camshaft.errors import InputError
from camshaft.execute.source import Source, declared_inputs
from camshaft.flow.evaluator.doubts import of_reference
from camshaft.flow.init import usual
from camshaft.flow.init.race import Candidate, Race
from camshaft.flow.init.usual import Table
from camshaft.flow.job import Job, fingerprint, open_job
from camshaft.flow.progress import Progress
from camshaft.flow.recipe import PATH_KEYS, Recipe, read_recipe
from camshaft.flow.task import look_at

COLOUR_SAMPLES, MOST_SAMPLES = 128, 512
LOOKED_AT = 4  # samples, by which two resizings are the same
_LABELS = r"[-_.](labels?|masks?|boxes|annotations?)(\.\w+)?"


@dataclass(frozen=True)
class Draft:
    recipe: Recipe  # with the paths that were given or found
    source: Source
    tables: Candidate
    state: dict[str, str]
    from_images: bool
    metric: str | None = None  # that the labels call for
    score: float | None = None
    samples: int = 0
    tried: int = 0
    problem: str = ""  # why the recipe needs its user's edit


def draft(model: Path, options: Mapping[str, Any], progress: Progress) -> Draft:
    if model.suffix.lower() == ".toml":
        raise InputError(f"{model} is a recipe already. Name the ONNX or TFLite model.")
    recipe = read_recipe(model, _with_neighbours(dict(options)))[0]
    if recipe.labels and not recipe.validation:
        raise InputError(f"{recipe.labels}: labels need their samples. Add --validation PATH.")
    for given in filter(None, (recipe.validation, recipe.calibration)):
        data.hold(given)  # a mistyped path is an error
    try:
        job = _opened(recipe, progress)
    except InputError as error:  # a rig or a lidar needs settings that only its user knows
        if not (recipe.validation or recipe.calibration):
            raise
        alone = {key: value for key, value in options.items() if key not in PATH_KEYS}
        return replace(draft(model, alone, progress), recipe=recipe, problem=str(error))
    samples, source = job.validation or job.calibration, job.source
    if source.graph.quantized:  # its reference kernels are slow
        source = source.timed()
    routing = job.recipe.preprocess.model_dump(exclude_defaults=True)
    if "fill" in routing:
        routing["fill"] |= postprocess.size_fills({x.name: x.shape for x in samples.inputs})
        samples = replace(samples, preprocess=data.Preprocess(**routing))
    seen = look_at(source, samples)
    from_images = bool(samples[0].placement if job.validation else samples.image_input)
    plain = Candidate(routing, {}, {})
    given = recipe.validation or recipe.calibration
    unfed = routing.get("fill", ()) if given else [x.name for x in samples.inputs[1:]]
    found = Draft(recipe, source, plain, _state(source, unfed), from_images)
    metric = _metric_of(recipe, samples, seen) if recipe.validation else None
    if not metric:
        kinds = usual.readings("map", seen) if seen.size else []
        return replace(found, tables=Candidate(routing, *kinds[0]) if kinds else plain)
    race = Race(source, samples, recipe.labels, seen, progress)
    if not (readings := _readings(metric, race)):
        return replace(found, metric=metric)
    best = _best(race, metric, routing, readings, from_images)
    score, count = race.score(best, MOST_SAMPLES)
    found = replace(found, metric=metric, score=score, samples=count, tried=len(race.tried))
    chance, spread = race.guessed(best)
    if not of_reference(job, score, chance, spread):
        return replace(found, tables=best)
    problem = (
        f"None of the {found.tried} settings that were tried is shown to work: the best scores "
        f"{score:.2f} on {count} samples, and guesses score {chance:.2f}. So the tables are only "
        "defaults. Write [preprocess] as the model was trained, and check the labels."
    )
    return replace(found, tables=Candidate(routing, *readings[0]), problem=problem)


def _best(
    race: Race, metric: str, routing: Table, readings: list[usual.Reading], from_images: bool
) -> Candidate:
    """One choice after another, from that which matters most."""
    spec, size = race.samples.image_input, race.samples.input_size
    if not (from_images and spec and size):
        return race.winner([Candidate(routing, *x) for x in readings], MOST_SAMPLES)
    resizes = usual.resizes(metric, size)
    channels = spec.shape[race.samples.preprocess.channel_axis(spec.name, spec.shape) or 0]
    colours = usual.colours(spec, channels)
    firsts = [Candidate(routing | resizes[0] | x, *y) for x in colours for y in readings]
    best = race.winner(firsts, COLOUR_SAMPLES)
    for choices in (resizes, usual.INTERPOLATIONS):
        kept = {key: x for key, x in best.preprocess.items() if key not in choices[0]}
        distinct: dict[bytes, Table] = {}
        for choice in choices:
            samples = race.prepared(kept | choice).spread(LOOKED_AT)
            distinct.setdefault(b"".join(fingerprint(x.feeds) for x in samples), kept | choice)
        best = race.winner([replace(best, preprocess=x) for x in distinct.values()], MOST_SAMPLES)
    return best


def _with_neighbours(options: dict[str, Any]) -> dict[str, Any]:
    """Adds the labels and the calibration samples that lie beside the validation samples."""
    if not options.get("validation"):
        return options
    samples = data.split_slice(Path(options["validation"]).expanduser())[0].absolute()
    require_path(samples)
    beside = sorted(samples.parent.iterdir())
    labels = [x for x in beside if re.fullmatch(re.escape(samples.stem) + _LABELS, x.name)]
    if "images" in samples.parts[-2:]:  # as YOLO's sets have it
        ends = ("labels" if part == "images" else part for part in samples.parts[-2:])
        labels += [x for x in [Path(*samples.parts[:-2], *ends)] if x.is_dir()]
    fitted = [x for x in beside if x.stem.lower() in ("calibration", "calib") and x != samples]
    found = {"labels": labels, "calibration": fitted}
    return options | {k: v[0] for k, v in found.items() if len(v) == 1 and not options.get(k)}


def _opened(recipe: Recipe, progress: Progress) -> Job:
    """With the first way of feeding the inputs that works for the samples."""
    declared, samples = declared_inputs(recipe.model), recipe.validation or recipe.calibration
    ends = {name: (shape[-3], shape[-1]) for name, shape in declared.items() if len(shape) > 2}
    images = [name for name, sizes in ends.items() if 3 in sizes]
    images = images or [name for name in ends if len(declared[name]) == 4 and 1 in ends[name]][:1]
    fill = {name: 0.0 for name in declared if name not in (images or [*declared][:1])}
    ways = [data.Preprocess()] if samples or not images else []
    ways += [data.Preprocess(fill=fill, frames=count) for count in (1, len(images) or 1)]
    bare = {"calibration": None, "labels": None, "validation": samples, "precision": "fp16"}
    bare["metric"] = data.MetricSettings(name="agreement") if samples else recipe.metric
    faults = []
    for way in (x for i, x in enumerate(ways) if x not in ways[:i]):
        update = bare | {"preprocess": way}
        try:
            return open_job(recipe.model_copy(update=update), Path.cwd(), None, progress)
        except InputError as error:
            faults.append(error)
    raise faults[-1 if images else 0]


def _state(source: Source, unfed: Collection[str]) -> dict[str, str]:
    """Each input that no sample feeds, and that only one output has the shape of."""
    outputs = source.graph.outputs.items()
    alike = {
        x.name: [name for name, y in outputs if (y.shape, y.element) == (x.shape, x.element)]
        for x in source.graph.inputs
        if x.name in unfed
    }
    return {name: found[0] for name, found in alike.items() if len(found) == 1}


def _metric_of(recipe: Recipe, samples: Samples, seen: Seen) -> str | None:
    if recipe.labels and recipe.labels.resolve() != Path(samples.source_name).resolve():
        require_path(recipe.labels)
        return label_kind(recipe.labels, samples, None)
    shapes = {name: value.shape for name, value in seen.examples[0].items()}
    metric = folder_labels(samples) and data.open_metric(recipe.metric, None, samples, None, shapes)
    return "top1" if metric else None


def _readings(metric: str, race: Race) -> list[usual.Reading]:
    """Those that the model's outputs allow."""
    found, labels = [], dict[bool, set[int]]()
    for decoding, settings in usual.readings(metric, race.seen):
        with suppress(InputError):
            classes = postprocess.resolve(Postprocess(**decoding), race.seen).class_count
            found.append((decoding, settings, classes))
    if metric != "miou" or not race.labels:
        return [(decoding, settings) for decoding, settings, _ in found]
    for mapped in {classes == 2 for *_, classes in found}:
        masks = Masks(race.labels, race.samples, None, as_stored=mapped)
        own = (np.unique(masks.read(x.index)) for x in race.samples.spread(MOST_SAMPLES).entries)
        labels[mapped] = {label for each in own for label in each.tolist()}
    return [(x, y) for x, _, n in found for y in usual.mask_settings(labels[n == 2], n)]
