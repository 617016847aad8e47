"""Compiling the chosen graph, checking the real thing, and writing the bundle."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from camshaft.backends import Backend
from camshaft.bundle.bench import measure
from camshaft.bundle.header import HEADER_FILE, io_header
from camshaft.bundle.probe import write_probe
from camshaft.bundle.simulator import Simulator
from camshaft.bundle.store import FORMAT_VERSION, SCORED_FILE, write_manifest
from camshaft.bundle.vectors import INSTRUCTIONS
from camshaft.bundle.verify import CHECK_FILE
from camshaft.errors import InputError
from camshaft.flow.budgets import budgets
from camshaft.flow.calibrate import saturation
from camshaft.flow.camera import UNSCORED, camera_record, camera_step, with_stages
from camshaft.flow.choice import Choice
from camshaft.flow.context import Context
from camshaft.flow.deployed import with_program
from camshaft.flow.evaluator import Evaluation
from camshaft.flow.folding import with_frames
from camshaft.flow.job import Job
from camshaft.flow.origin import origin
from camshaft.flow.profile.built import profile_build
from camshaft.flow.report import REPORT_FILE, write_report
from camshaft.flow.scored import scored
from camshaft.flow.shipped import Shipped, evaluate_shipped
from camshaft.formats import onnx
from camshaft.ir import Graph
from camshaft.ir.digest import digest
from camshaft.results import Accuracy, Build, Io, Latency, Manifest, Step
from camshaft.targets import Target
from camshaft.tool import return_free_memory

QDQ_FILE, NETWORK_FILE = "model.qdq.onnx", "network.qdq.onnx"
FALLBACKS_SHOWN = 12
EXPORT_SAMPLES = 4


def refuse_fallbacks(nodes: Sequence[tuple[str, str, str]], backend: Backend) -> None:
    """Raises if there are fallbacks. Each is a name, an operator and a reason."""
    if nodes:
        listed = "; ".join(
            f"'{name}' ({op}): {reason}" for name, op, reason in nodes[:FALLBACKS_SHOWN]
        )
        more = f"; and {len(nodes) - FALLBACKS_SHOWN} more" if len(nodes) > FALLBACKS_SHOWN else ""
        raise InputError(
            f"--no-fallback is set, but {backend.target.name} cannot run {listed}{more}. Replace "
            "those in the model, or allow fallbacks."
        )


def write_bundle(context: Context, choice: Choice, folder: Path) -> Shipped:
    """Compiles the choice, evaluates the artifact and writes the bundle."""
    scoring = with_frames(context, choice.fold.framing) if choice.fold else context
    job, backend, evaluator = context.job, context.backend, scoring.evaluator
    recipe, target, result = job.recipe, backend.target, choice.quantized
    feeds = context.model.probe.feeds
    camera = camera_step(scoring, choice)
    job.source.release()
    if job.tail:
        whole = job.tail.after(choice.candidate.graph)
        choice = replace(choice, candidate=replace(choice.candidate, graph=whole))
    with job.progress.doing(f"Compiling for {target.name}"):
        build = context.compilers.build(choice.candidate, folder)
        build = choice.candidate.backend.export(result.graph, folder, build, feeds[:EXPORT_SAMPLES])
        build = choice.candidate.with_core(folder, build)
        profile = profile_build(job, choice, folder, build)
        stored = backend.simulated(result.graph)
        (folder / QDQ_FILE).write_bytes(onnx.write(stored).SerializeToString())
        if not job.tail:
            build = _with_network(build, choice.candidate.graph, stored, folder)
    # Now, before the source's other runtime is opened again, as each holds a copy of the weights.
    float_latency = _float_latency(job) if build.latency.source == "measured" else None
    header = io_header(build.io, build)
    build = _with_plugin_ports_apart(build, result.graph) if job.tail else build
    if recipe.no_fallback:
        refuse_fallbacks([(x.node, x.op, x.reason) for x in build.fallback], backend)

    # From here on it is the stored file that runs, as it will for whoever loads the bundle.
    simulator = Simulator(folder / QDQ_FILE, result.precision.name)
    searched = context.evaluate(result.graph) if choice.entry else None
    shipped = evaluate_shipped(scoring, folder, build, simulator, searched)
    build, race = with_stages(context, build, folder, simulator.graph), None
    build = with_program(context, choice, build, folder)
    if raced := choice.raced:
        race, build, shipped = raced.record(build), raced.timed(build), raced.checked(shipped)
        target = choice.candidate.backend.target  # with the options that the board chose
    evaluation, limits, overhead = shipped.evaluation, recipe.limits(target), choice.overhead(build)
    choice = choice.shipped(limits, overhead)
    held = budgets(limits, build, evaluation, (*evaluator.doubts, *shipped.doubts))
    steps = [*_scored_last(result.steps, searched if evaluator.metric else None), *shipped.steps]
    notes = [*build.notes, *result.notes, *shipped.notes]
    if camera:
        steps.insert(0, camera)
    elif job.camera:
        notes.append(UNSCORED)
    held = raced.held(held) if raced else held
    accuracy = Accuracy(
        metric=evaluator.name,
        rule=evaluator.rule,
        reference=evaluator.reference.points,
        result=evaluation.score,
        drop=evaluation.drop,
        interval=shipped.interval(evaluator),
        conclusive=not held[0].doubts,
        samples=evaluator.samples,
        executor=shipped.executor,
        exact=shipped.exact,
        steps=tuple(steps),
        sensitivity=result.sensitivity,
        expected=evaluation.expected,
        outputs=evaluation.outputs,
        labelled=not evaluator.metric or evaluator.metric.labelled,
        classes=evaluation.classes,
        slices=evaluation.slices,
        figures=evaluator.figures(shipped.measured),
    )
    missed = [budget for budget in held if budget.verdict == "missed" and not budget.slice]
    files = {"qdq": QDQ_FILE, "report": REPORT_FILE, "header": HEADER_FILE, "check": CHECK_FILE}
    files |= {} if backend.timed else {"vectors": INSTRUCTIONS}
    files |= write_probe(folder, simulator.graph, feeds)
    met = all(budget.met for budget in held) and shipped.sound
    manifest = Manifest(
        **{
            **dict(build),
            "files": build.files | files | {"scored": SCORED_FILE},
            "notes": (*notes, *choice.notes(missed)),
        },
        format_version=FORMAT_VERSION,
        camshaft_version=version("camshaft"),
        model=recipe.model.name,
        target=target.name,
        met=met,
        sound=shipped.sound,
        budgets=held,
        macs=result.graph.macs,
        float_latency=float_latency,
        precision=result.precision,
        accuracy=accuracy,
        search=choice.record(met=met, provable=not evaluator.doubts),
        race=race,
        profile=profile,
        origin=origin(job, target),
        camera=camera_record(context, choice.fold, build),
        preprocess=recipe.preprocess.model_dump(mode="json", exclude_defaults=True),
        postprocess=job.decoder,
        state=recipe.state,
        saturation=saturation(context.model),
        inputs_described=job.calibration.describe(),
        from_images=job.calibration[0].placement is not None,
        target_definition=_stored_target(target, build),
    )
    (folder / HEADER_FILE).write_text(header, encoding="utf-8")
    samples = scored(job, evaluator, shipped.measured, shipped.run)
    (folder / SCORED_FILE).write_text(samples.model_dump_json(), encoding="utf-8")
    write_manifest(folder, manifest)
    if raced:
        raced.attach(folder)
    write_report(folder)
    blamed = {x.name: overhead[x.name] for x in missed if x.name in overhead}
    return replace(shipped, overhead=blamed)


def _with_network(build: Build, compiled: Graph, stored: Graph, folder: Path) -> Build:
    """Keeps the graph that was compiled, for a plan to split. It may be the stored one."""
    name = QDQ_FILE if compiled is stored or digest(compiled) == digest(stored) else NETWORK_FILE
    if name == NETWORK_FILE:
        (folder / name).write_bytes(onnx.write(compiled).SerializeToString())
    return build.model_copy(update={"files": build.files | {"network": name}})


def _with_plugin_ports_apart(build: Build, graph: Graph) -> Build:
    """Leaves in `io` the ports of `graph`, which is all that can run here."""
    sides = (build.io.inputs, {x.name for x in graph.inputs}), (build.io.outputs, graph.outputs)

    def ports(own: bool) -> Io:
        inputs, outputs = (
            tuple(x for x in side if (x.source in names) == own) for side, names in sides
        )
        return Io(inputs=inputs, outputs=outputs)

    return build.model_copy(update={"io": ports(True), "plugin_io": ports(False)})


def _scored_last(steps: Sequence[Step], searched: Evaluation | None) -> Sequence[Step]:
    """The ledger, with the search's score on the step that made the chosen graph."""
    if not searched:
        return steps
    last = max(index for index, step in enumerate(steps) if step.kept)
    with_score = steps[last].model_copy(update={"score": searched.score})
    return [*steps[:last], with_score, *steps[last + 1 :]]


def _stored_target(target: Target, build: Build) -> dict[str, Any]:
    """An option that names a file points to the bundle's copy, which has the option's name."""
    options = {key: build.files.get(key, value) for key, value in target.options.items()}
    return target.model_copy(update={"options": options}).model_dump(
        mode="json", exclude={"folder"}
    )


def _float_latency(job: Job) -> Latency:
    """So that a build which is slower than the source model cannot hide it."""
    return_free_memory()
    source, feeds = job.source.timed(), job.calibration[0].feeds
    source.run(feeds)  # which opens the runtime
    return measure(lambda: source.run(feeds), f"{source.executor}, one thread", runs=7)
