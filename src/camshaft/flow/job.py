"""A recipe with its model and its samples opened."""

import hashlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from camshaft import data
from camshaft.backends import Tensors
from camshaft.data import InputSpec, Sample, Samples
from camshaft.data.camera.feed import resolve
from camshaft.data.grain import with_grain
from camshaft.data.slices import Slice, open_slices
from camshaft.errors import InputError, suggest
from camshaft.execute.runner import Run
from camshaft.execute.source import Source, declared_inputs, tail_of
from camshaft.flow import task
from camshaft.flow.progress import Progress
from camshaft.flow.recipe import Recipe
from camshaft.formats.onnx.plugins import Tail
from camshaft.ir import Array, Shape
from camshaft.results.camera import CameraFeed
from camshaft.results.decoder import Decoder

RANDOM_SAMPLES = 8
LEAST_HELD_OUT = 4


def fingerprint(tensors: Tensors, left_out: Collection[str] = ()) -> bytes:
    """Tells equal samples, wherever they came from."""
    digest = hashlib.sha256()
    for name in sorted(tensors.keys() - left_out):
        digest.update(np.ascontiguousarray(tensors[name]).data)
    return digest.digest()


@dataclass(frozen=True)
class Inputs:
    """Samples as bare feeds, read one at a time."""

    samples: Samples
    label: str
    progress: Progress
    grainy: bool = False

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, position: int) -> Tensors:
        feeds = self.samples[position].feeds
        return with_grain(feeds, position) if self.grainy else feeds

    def __iter__(self) -> Iterator[Tensors]:
        for seed, sample in enumerate(self.progress.track(self.samples, self.label, len(self))):
            yield with_grain(sample.feeds, seed) if self.grainy else sample.feeds


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    source: Source
    calibration: Samples  # random, where a model that needs none was given none
    calibrated: bool
    validation: Samples | None
    metric: data.Metric | None
    decoder: Decoder | None
    evaluate: Callable[..., Any] | None
    progress: Progress
    tail: Tail | None = None  # what follows `source`, and cannot run here
    camera: CameraFeed | None = None
    slices: Sequence[Slice] = ()
    seen: Mapping[int, bytes] = field(default_factory=dict)  # each calibration sample's fingerprint
    training: Samples | None = None
    learned: frozenset[bytes] = frozenset()  # the training samples' fingerprints
    _references: data.Spill = field(default_factory=data.Spill)

    def reference(self, feeds: Tensors) -> Tensors:
        """The source model's outputs. It runs once for each sample."""
        own = {x.name: feeds[x.name] for x in self.source.graph.inputs}  # and no camera's frames
        return self._references.get(fingerprint(own), lambda: self.source.run(own))

    def inputs(self, count: int, label: str) -> Inputs:
        """At most `count` calibration samples."""
        return Inputs(self.calibration.spread(count), label, self.progress)

    def fitting(self, count: int, label: str) -> Inputs:
        """At most `count` calibration samples to which weights may be fitted."""
        held = {entry.index for entry in self._set_aside[0].entries}
        others = [entry for entry in self.calibration.entries if entry.index not in held]
        samples = replace(self.calibration, entries=others or self.calibration.entries)
        return Inputs(samples.spread(count), label, self.progress)

    @property
    def learning(self) -> Samples:
        """What pruning and training learn from: the training samples, or else those to fit to."""
        return self.training or self.fitting(len(self.calibration), "").samples

    @property
    def lessons(self) -> tuple[Inputs, Inputs]:
        """What training learns from, and what it is reviewed on."""
        return Inputs(self.learning, "", self.progress), Inputs(self.held_out, "", self.progress)

    @property
    def held_out(self) -> Samples:
        """Calibration samples to which no weight is fitted; all of them, if there are too few."""
        samples, count = self._set_aside
        return samples.spread(count)

    @property
    def scored(self) -> Samples:
        """The samples on which a verdict rests."""
        if self.validation or not self.recipe.state:
            return self.validation or self.held_out
        if self.source.graph.quantized:
            return self.calibration
        return replace(self._set_aside[0], lead_in=self.calibration.entries)

    @property
    def _set_aside(self) -> tuple[Samples, int]:
        """What is not fitted to, and how many of those samples are scored."""
        samples, count = self.calibration, len(self.calibration)
        least = self.metric.least_samples if self.metric and not self.validation else LEAST_HELD_OUT
        if self.source.graph.quantized:  # nothing is fitted, and its reference kernels are slow
            return samples.spread(max(RANDOM_SAMPLES, least)), count
        if not self.calibrated or count < 4:
            return samples, count
        if self.validation:
            return samples.spread(min(max(count // 8, 1), 16)), count
        # These decide the verdict, and a frame between two that were fitted to would flatter it.
        held = min(max(count // 4, min(count // 2, least)), 64)
        sizes = range(min(held, max(samples.independent // 4, 1)), samples.independent + 1)
        # A state's error grows along its clip.
        in_blocks = partial(samples.in_blocks, from_end=bool(self.recipe.state))
        return next(x for x in map(in_blocks, sizes) if len(x) >= held), held

    def fingerprints(self, *, held_out: bool) -> set[bytes]:
        """Of the training and calibration samples, with or without those that are held out."""
        samples = self.calibration if held_out else self.fitting(len(self.calibration), "").samples
        return {self.seen[entry.index] for entry in samples.entries} | self.learned

    def pairs(
        self, run: Run, samples: Samples, label: str
    ) -> Iterator[tuple[Sample, Tensors, Tensors]]:
        """Each sample with the source model's outputs and those of `run`, each on its own state."""
        reference, own = self._carrying(self.reference), {x.index for x in samples.entries}
        fed = samples.led_in()
        for position, (sample, found) in enumerate(self.results(run, fed, label)):
            wanted = reference(fed.for_source[position] if fed.camera else sample)[1]
            if sample.index in own:
                yield sample, wanted, found

    def results(self, run: Run, samples: Samples, label: str) -> Iterator[tuple[Sample, Tensors]]:
        """Each sample, as it was fed, with its outputs."""
        fed, own = samples.led_in(), {x.index for x in samples.entries}
        results = map(self._carrying(run), self.progress.track(fed, label, len(fed)))
        return (result for result in results if result[0].index in own)

    def _carrying(self, run: Run) -> Callable[[Sample], tuple[Sample, Tensors]]:
        """Runs samples in turn. State is carried from one to the next, within a clip."""
        state: dict[str, Array] = {}
        clip = None

        def step(sample: Sample) -> tuple[Sample, Tensors]:
            nonlocal state, clip
            fed = replace(sample, feeds={**sample.feeds, **(state if sample.clip == clip else {})})
            outputs, clip = run(fed.feeds), sample.clip
            state = {name: outputs[output] for name, output in self.recipe.state.items()}
            return fed, outputs

        return step


def open_job(
    recipe: Recipe,
    folder: Path,
    evaluate: Callable[..., Any] | None,
    progress: Progress,
    plugins: bool = False,
) -> Job:
    """`plugins` says whether custom operators may pass through to the compiler."""
    if evaluate is not None and not callable(evaluate):
        raise InputError("'evaluate' must be a function that takes `run` and gives points.")
    if recipe.labels and recipe.validation is None:
        raise InputError(f"{recipe.labels}: labels need their samples. Add --validation PATH.")
    # A built-in metric needs no labels, and so can make do with calibration samples.
    own = ":" in (recipe.metric.name or "")
    unscored = recipe.validation is None and (own or recipe.calibration is None)
    if recipe.metric.name not in (None, "agreement") and unscored and not evaluate:
        raise InputError(f"The metric '{recipe.metric.name}' needs samples. Add --validation PATH.")
    passes_through = plugins and not recipe.custom_ops
    tail = tail_of(recipe.model, recipe.input_shapes, recipe.cut) if passes_through else None
    cut = tail.cut if tail else recipe.cut
    declared = declared_inputs(recipe.model, cut)
    if cut:
        recipe = _without_inputs(recipe, declared_inputs(recipe.model).keys() - declared)
    calibration, validation = (
        None if given is None else data.hold(given, recipe.camera)
        for given in (recipe.calibration, recipe.validation)
    )
    with progress.doing(f"Reading {recipe.model.name}"):
        shapes = dict(recipe.input_shapes)
        held = validation if calibration is None else calibration
        if held is not None and shapes.keys() <= declared.keys():
            preprocess = _preprocess(task.with_sizes_filled(recipe, declared))
            shapes = _shapes_from_samples(held, declared, shapes, preprocess)
        source = Source(recipe.model, shapes, cut, recipe.encodings)
    _check_state(recipe, source)
    specs = [InputSpec(node.name, node.shape, node.element.dtype) for node in source.graph.inputs]
    recipe = task.with_sizes_filled(recipe, {spec.name: spec.shape for spec in specs})
    preprocess = _preprocess(recipe)
    camera = resolve(recipe.camera, specs, preprocess) if recipe.camera else None
    if calibration is None and not source.graph.quantized and recipe.precision != "fp16":
        raise InputError(
            f"{recipe.model} is a float model, and quantizing it needs sample inputs. Add "
            "--calibration PATH: a folder of images, or a .npy or .npz file."
        )
    opened = partial(data.open_samples, camera=recipe.camera, stateful=bool(recipe.state))
    samples = None if validation is None else opened(validation, specs, preprocess)
    given = None if calibration is None else opened(calibration, specs, preprocess)
    fitted = given or _random(specs, recipe.preprocess.fill)
    decoder = task.open_decoder(recipe, source, samples or fitted)
    scored = samples or (given if (decoder or recipe.metric.name) and not own else None)
    metric = scored and task.open_metric(recipe, folder, source, scored, decoder, bool(samples))
    job = Job(
        recipe,
        source,
        fitted,
        bool(given),
        samples,
        metric or None,
        decoder,
        evaluate,
        progress,
        tail,
        camera,
    )
    slices = open_slices(recipe.slices, None if evaluate else job.metric, recipe.labels, folder)
    job = replace(job, slices=slices)
    # Reading a sample checks it, and the later steps may use only some.
    checked = progress.track(fitted.for_source, "Checking the samples", len(fitted))
    job = replace(job, seen={x.index: fingerprint(x.feeds, recipe.state) for x in checked})
    if recipe.training is not None:
        training = opened(data.hold(recipe.training, recipe.camera), specs, preprocess)
        job = _with_training(job, training, specs)
    if recipe.state:
        job = replace(job, calibration=_with_state(job, job.calibration, specs))
    return job


def _with_training(job: Job, samples: Samples, specs: Sequence[InputSpec]) -> Job:
    """Leaves out the calibration samples that are held out, as builds are judged on those."""
    checked = job.progress.track(samples.for_source, "Checking the training samples", len(samples))
    prints = [fingerprint(x.feeds, job.recipe.state) for x in checked]
    samples = _with_state(job, samples, specs) if job.recipe.state else samples
    kept = sorted({*range(len(prints))} - _near_held_out(job, samples, prints))
    if not kept:
        raise InputError(
            "Every training sample is a calibration sample that is held out to judge the build. "
            "Give more with --training."
        )
    samples = replace(samples, entries=[samples.entries[x] for x in kept])
    return replace(job, training=samples, learned=frozenset(prints[x] for x in kept))


def _near_held_out(job: Job, samples: Samples, prints: Sequence[bytes]) -> set[int]:
    """Their positions and, in a clip, those of frames nearer to them than calibration's are."""
    known, clips = job.fingerprints(held_out=True), [x.clip for x in samples.entries]
    held = known - job.fingerprints(held_out=False)
    shared = [position for position, x in enumerate(prints) if x in known]
    stride = int(np.median(np.diff(shared))) if len(shared) > 1 else 1
    return {
        near
        for at in shared
        if prints[at] in held
        for near in range(max(at - stride + 1, 0), min(at + stride, len(prints)))
        if near == at or (clips[at] is not None and clips[near] == clips[at])
    }


def _without_inputs(recipe: Recipe, names: Collection[str]) -> Recipe:
    """Leaves out what it says of inputs that only what follows a cut reads."""
    fill = {name: x for name, x in recipe.preprocess.fill.items() if name not in names}
    shapes = {name: x for name, x in recipe.input_shapes.items() if name not in names}
    preprocess = recipe.preprocess.model_copy(update={"fill": fill})
    return recipe.model_copy(update={"preprocess": preprocess, "input_shapes": shapes})


def _with_state(job: Job, samples: Samples, specs: Sequence[InputSpec]) -> Samples:
    """The samples, each with the state that the source model has there."""
    fed = (sample.feeds for sample, _ in job.results(job.source.run, samples, "State"))
    pairs = zip(samples.entries, data.open_samples(fed, specs).entries, strict=True)
    entries = []
    for entry, kept in pairs:
        arrays = {name: x for name, x in kept.arrays.items() if name not in entry.frames}
        entries.append(replace(entry, arrays=arrays, row=None))
    return replace(samples, entries=entries)


def _preprocess(recipe: Recipe) -> data.Preprocess:
    zeroed = dict.fromkeys(recipe.state, 0) | dict(recipe.preprocess.fill)
    return recipe.preprocess.model_copy(update={"fill": zeroed})


def _shapes_from_samples(
    held: Any,
    declared: dict[str, tuple[int | None, ...]],
    given: dict[str, Shape],
    preprocess: data.Preprocess,
) -> dict[str, Shape]:
    dynamic = [name for name, shape in declared.items() if None in shape[1:] or shape == (None,)]
    if all(name in given or name in preprocess.fill for name in dynamic):
        return given
    found = data.sample_shapes(held, {**declared, **given}, preprocess)
    return {name: found[name] for name in dynamic} | given


def _check_state(recipe: Recipe, source: Source) -> None:
    inputs, outputs = {node.name: node for node in source.graph.inputs}, source.graph.outputs
    for pair in recipe.state.items():
        for name, kind, known in zip(pair, ("input", "output"), (inputs, outputs), strict=True):
            if name not in known:
                raise InputError(
                    f"[state]: the model has no {kind} '{name}'. {suggest(name, known)}"
                )
        if inputs[pair[0]].shape != outputs[pair[1]].shape:
            raise InputError(
                f"[state]: '{pair[1]}' cannot feed '{pair[0]}', as their shapes differ."
            )


def _random(specs: Sequence[InputSpec], fill: Mapping[str, float]) -> Samples:
    random = np.random.default_rng(0)

    def values(spec: InputSpec) -> Array:
        if spec.name in fill:
            return np.full(spec.shape, fill[spec.name], spec.dtype)
        if spec.dtype.kind in "iu" and spec.dtype.itemsize <= 2:
            limits = np.iinfo(spec.dtype)
            return random.integers(limits.min, limits.max, spec.shape, endpoint=True).astype(
                spec.dtype
            )
        return np.asarray(random.random(spec.shape), spec.dtype)

    feeds = [{spec.name: values(spec) for spec in specs} for _ in range(RANDOM_SAMPLES)]
    return data.open_samples(feeds, specs)
