"""What a camera's pass does to the accuracy."""

from camshaft.execute.deviation import deviations
from camshaft.flow.context import Context
from camshaft.results import Step

UNSCORED = (
    "The scored samples are tensors, so the score leaves out the rounding of the camera's pass. "
    "Give images or frames to include it."
)


def camera_step(context: Context) -> Step | None:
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
    return Step(
        step="camera",
        detail=f"{samples.camera} frames, resized and converted in integers",
        executor=job.source.executor,
        samples=len(few),
        outputs=outputs,
        score=score,
    )
