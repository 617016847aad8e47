"""The search's last choice: whether the NPU does the camera's pass in place of the host."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, fields, replace

from camshaft.backends.framing import Framing, framing
from camshaft.bundle.frame import host_passes
from camshaft.cost import serial_ms
from camshaft.data import Sample, Samples
from camshaft.data.camera.feed import Framed
from camshaft.data.entries import Entry
from camshaft.execute.runner import Run
from camshaft.flow.choice import Choice, Fold
from camshaft.flow.context import Context
from camshaft.flow.entrants import Entrant, timed
from camshaft.flow.job import Job
from camshaft.flow.ledger import Probe
from camshaft.flow.raced import Raced
from camshaft.results import Rejection
from camshaft.results.measurement import Measurement
from camshaft.search.trial import Trial
from camshaft.units import format_bytes, format_ms

STEP = "camera on the NPU"
BLOCKS = (64, 256)  # outputs of a layer: small NPUs gain from skipping zeros, large ones from size
WORTHWHILE = 0.9  # of the host's time, which is only our own estimate


def folded(context: Context, choice: Choice) -> Choice:
    """The choice with frames as its inputs, if the vendor's compiler finds a whole frame faster."""
    job, entry, compilers = context.job, choice.entry, context.compilers
    if not (job.camera and entry and _may_fold(context, choice)):
        return choice
    plain, samples = entry.trial, context.evaluator.scored_on
    graph, backend = plain.candidate.graph, plain.candidate.backend
    inputs = [Framed(job.camera, fed, samples.preprocess) for fed in job.camera.inputs]
    passes = host_passes(job.camera, samples.preprocess, plain.build, graph)
    if len(passes) < len(inputs):
        return choice
    host_ms = sum(serial_ms(x.work, backend.target.core) for x in passes)
    with job.progress.doing("Compiling the camera's pass"):
        framings = list(filter(None, (framing(graph, inputs, backend, x) for x in BLOCKS)))
        candidates = [replace(plain.candidate, graph=x.before(graph)) for x in framings]
        outcomes = [future.result() for future in list(map(compilers.submit, candidates))]
    folds, reasons = [], ["a port is not of integers with its channels last"]
    for made, candidate, outcome in zip(framings, candidates, outcomes, strict=True):
        if isinstance(outcome, str):
            reasons.append(outcome)
            continue
        step = f"{STEP}, which spares the host about {format_ms(host_ms)}"
        trial = replace(plain, candidate=candidate, build=outcome).after(plain.gains, step)
        if reason := _drawback(context, trial, plain, host_ms):
            reasons.append(reason)
        else:
            folds.append(Fold(made, trial))
    choice = replace(choice, compiled=choice.compiled + len(candidates))
    if not folds:
        return unfolded(choice, reasons[-1])
    best = min(folds, key=lambda fold: fold.trial.own_ms)
    if choice.raced:
        return _by_the_board(context, choice, best)
    return replace(choice, candidate=best.trial.candidate, fold=best)


def _by_the_board(context: Context, choice: Choice, fold: Fold) -> Choice:
    """Times whole frames both ways. The chosen build keeps its earlier time if it now has none."""
    assert choice.entry and choice.raced
    plain, rival = choice.entry, replace(choice.entry, trial=fold.trial)
    entrants = (
        Entrant(plain, context.model.probe.feeds[0]),
        Entrant(rival, with_frames(context, fold.framing).model.probe.feeds[0], fold),
    )
    results = timed(context, entrants, len(entrants))
    if not isinstance(results[plain], Measurement):
        results[plain] = choice.raced.results[plain]
    faster = Raced.of(choice.raced.board, results).chosen
    raced = replace(choice.raced, results=choice.raced.results | results, chosen=faster)
    if faster is plain:
        return unfolded(replace(choice, raced=raced), "it did not win on the board")
    return replace(choice, candidate=fold.trial.candidate, fold=fold, raced=raced)


def unfolded(choice: Choice, reason: str) -> Choice:
    assert choice.entry
    rejections = (*choice.rejections, Rejection(step=STEP, reason=reason))
    plain, raced = choice.entry.trial.candidate, choice.raced
    raced = raced and replace(raced, chosen=choice.entry)
    return replace(choice, candidate=plain, fold=None, rejections=rejections, raced=raced)


def _may_fold(context: Context, choice: Choice) -> bool:
    """The NPU's own rounding must be scored, which takes frames."""
    job, samples = context.job, context.evaluator.scored_on
    assert job.camera and job.recipe.camera and choice.entry
    untimed = choice.raced and not choice.raced.measurement
    searched = context.model.effort.candidates and not (choice.interrupted or untimed)
    judged = choice.entry.trial.build.latency.source == "vendor-estimate" and not job.tail
    scorable = not job.evaluate and all(samples.are_images(x.name) for x in job.camera.inputs)
    return bool(job.recipe.camera.fold and searched and judged and scorable)


def _drawback(context: Context, trial: Trial, plain: Trial, host_ms: float) -> str | None:
    added_ms, sram_bytes = trial.own_ms - plain.own_ms, trial.build.memory.sram_bytes
    limit_bytes = context.job.recipe.limits(context.backend.target).get("sram", sram_bytes)
    if sram_bytes > max(limit_bytes, plain.build.memory.sram_bytes):
        return f"it needs {format_bytes(sram_bytes)} of SRAM"
    if added_ms >= WORTHWHILE * host_ms and not context.board:
        return f"it adds {format_ms(added_ms)}, and the host takes about {format_ms(host_ms)}"
    return trial.hidden_work(plain)


@dataclass(frozen=True, kw_only=True)
class _Filmed(Samples):
    """Samples as the NPU prepares them. Each also holds its frames, which the artifact takes."""

    names: Mapping[str, str]
    prepare: Run

    def _read(self, entry: Entry) -> Sample:
        sample = super()._read(entry)
        if self.exact:
            return sample
        frames = {own: self.frames_of(entry, name) for name, own in self.names.items()}
        return replace(sample, feeds={**sample.feeds, **frames, **self.prepare(frames)})


class _FilmedProbe(Probe):
    def with_grain(self, job: Job) -> Probe:
        """The artifact would not see grain that its frames lack."""
        return self


def with_frames(context: Context, made: Framing) -> Context:
    """The context in which a build is scored that takes frames."""
    evaluator, model = copy(context.evaluator), context.model
    given = {x.name: getattr(evaluator.scored_on, x.name) for x in fields(Samples)}
    evaluator.scored_on = _Filmed(**given, names=made.names, prepare=made.runner())
    probe = _FilmedProbe(model.job, evaluator.scored_on, model.parts, len(model.probe.feeds))
    return replace(context, evaluator=evaluator, model=replace(model, probe=probe))
