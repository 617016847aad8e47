"""What a camera adds to a bundle: a step of the ledger, and the stages of a whole frame."""

from pathlib import Path

from camshaft.bundle.frame import Frame
from camshaft.execute.deviation import deviations
from camshaft.execute.runner import runner
from camshaft.flow.choice import Choice, Fold
from camshaft.flow.context import Context
from camshaft.ir import Graph
from camshaft.results import Build, Step
from camshaft.results.camera import CameraFeed

UNSCORED = (
    "The scored samples are tensors, so the score leaves out the rounding of the camera's pass. "
    "Give images or frames to include it."
)
DECODED_SAMPLES = 4


def camera_step(context: Context, choice: Choice) -> Step | None:
    """The source model behind the integer pass, against itself behind the recipe's own steps."""
    job, evaluator, model = context.job, context.evaluator, context.model
    samples = evaluator.scored_on
    if not job.camera or job.evaluate or not samples[0].placement:
        return None
    few = samples.spread(len(model.probe.feeds))
    pairs = (x[1:] for x in job.pairs(job.reference, few, "Checking the camera's pass"))
    outputs, score = deviations(model.parts, pairs), None
    if evaluator.metric and len(samples) <= model.effort.itemised_samples:
        score = evaluator.score(job.reference, "Scoring: camera").points
    where = "by the NPU" if choice.fold else "in integers"
    return Step(
        step="camera",
        detail=f"{samples.camera} frames, resized and converted {where}",
        executor=job.source.executor,
        samples=len(few),
        outputs=outputs,
        score=score,
    )


def with_stages(context: Context, build: Build, folder: Path, graph: Graph) -> Build:
    """The build, whose latency lists each stage of a frame if it has a camera."""
    job = context.job
    if not job.camera:
        return build
    feeds, timed = context.model.probe.feeds[:DECODED_SAMPLES], context.backend.timed
    outputs = list(map(runner(graph)[0], feeds)) if timed and job.decoder else []
    given = job.camera, job.recipe.preprocess, job.decoder, outputs, job.recipe.state
    with job.progress.doing("Timing a frame's stages"):
        stages = Frame(context.backend, folder, build, graph, *given).stages()
    return build.model_copy(update={"latency": build.latency.model_copy(update={"stages": stages})})


def camera_record(context: Context, fold: Fold | None, build: Build) -> CameraFeed | None:
    """It names the ports that take frames."""
    camera = context.job.camera
    if not (camera and fold):
        return camera
    ports, names = {x.source: x.name for x in build.io.inputs}, fold.framing.names
    inputs = tuple(x.model_copy(update={"port": ports[names[x.name]]}) for x in camera.inputs)
    return camera.model_copy(update={"inputs": inputs})
