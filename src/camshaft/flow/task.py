"""What a model's outputs mean, and the metric that follows from that and the labels."""

from collections.abc import Mapping
from contextlib import suppress
from math import prod
from pathlib import Path

from camshaft import data
from camshaft.data import Metric, Samples, postprocess
from camshaft.data.labels import label_kind
from camshaft.data.postprocess import Postprocess, Seen
from camshaft.errors import InputError
from camshaft.execute.source import Source
from camshaft.flow.recipe import Recipe
from camshaft.results.decoder import Decoder

SEEN_SAMPLES = 2
SEEN_VALUES = 16  # as two logits may well lie in 0..1, like probabilities


def with_sizes_filled(recipe: Recipe, shapes: Mapping[str, tuple[int | None, ...]]) -> Recipe:
    """The recipe, with constants for the inputs that only tell a detector about its image."""
    if not (recipe.postprocess and recipe.postprocess.kind in postprocess.DETECTORS):
        return recipe
    fill = postprocess.size_fills(shapes) | recipe.preprocess.fill
    preprocess = recipe.preprocess.model_copy(update={"fill": fill})
    return recipe.model_copy(update={"preprocess": preprocess})


def look_at(source: Source, samples: Samples) -> Seen:
    """Runs the model on a few samples, for a decoder to be worked out from."""
    single = all(prod(node.shape[1:]) == 1 for node in source.graph.outputs.values())
    feeds = [sample.feeds for sample in samples.spread(SEEN_VALUES if single else SEEN_SAMPLES)]
    elements = {name: node.element for name, node in source.graph.outputs.items()}
    sizes = postprocess.size_inputs({spec.name: spec.shape for spec in samples.inputs})
    told = {float(x) for each in feeds for name in sizes for x in each[name].flat}
    return Seen(
        [source.run(each) for each in feeds],
        samples.input_size,
        samples.image_input.shape[0] if samples.image_input else 1,
        {name: (x.tensor_scale, x.zero) for name, x in elements.items() if x.quantized},
        told.pop() if len(told) == 1 else None,
    )


def open_decoder(recipe: Recipe, source: Source, samples: Samples) -> Decoder | None:
    """That of [postprocess], which a metric or labels of depth or motion also imply."""
    metric, settings = recipe.metric, recipe.postprocess
    if not settings and not metric.decode:
        name, labels = metric.name, recipe.labels and recipe.labels.expanduser()
        if not name and labels and labels.is_dir():
            name = label_kind(labels, samples, metric.label_column)
        if name in ("depth", "disparity", "flow"):
            settings = Postprocess.model_validate({"kind": name})
    if not settings:
        return None
    update = metric.model_dump(include=postprocess.LIMITS, exclude_unset=True)
    if metric.output and not settings.outputs:
        update["outputs"] = (metric.output,)
    if (pillars := recipe.preprocess.pillars) and not settings.range:
        update["range"] = (*pillars.range[:2], *pillars.range[3:5])
    settings, seen = settings.model_copy(update=update), look_at(source, samples)
    if settings.kind == "yolov5" and source.cut and not settings.anchors:
        with suppress(InputError):  # what was cut off may be what cannot run
            whole = Source(source.path, {spec.name: spec.shape for spec in samples.inputs})
            settings = postprocess.with_anchors(settings, seen, look_at(whole, samples))
    return postprocess.resolve(settings, seen)


def open_metric(
    recipe: Recipe,
    folder: Path,
    source: Source,
    samples: Samples,
    decoder: Decoder | None,
    validating: bool,
) -> Metric | None:
    """Only validation samples can have labels, so the subfolders of others are no classes."""
    shapes = {name: node.shape for name, node in source.graph.outputs.items()}
    try:
        return data.open_metric(
            recipe.metric, recipe.labels, samples, folder, shapes, decoder, by_folder=validating
        )
    except data.NoDecoderError as error:
        kinds = postprocess.fitting_kinds(look_at(source, samples))
        hint = f'kind = "{kinds[0].kind}" fits' if kinds else "No built-in one fits"
        raise InputError(f"{error} {hint} this model's outputs.") from error
