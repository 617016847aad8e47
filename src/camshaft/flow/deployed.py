"""A build as `deploy` would write it, and the SRAM that this needs."""

from pathlib import Path

from camshaft.aligned import ALIGNMENT
from camshaft.deployment.pipeline import Signature, pipeline
from camshaft.deployment.tables import lay_out
from camshaft.errors import InputError
from camshaft.flow.calibrate import saturation
from camshaft.flow.camera import camera_record
from camshaft.flow.choice import Choice, Fold
from camshaft.flow.context import Context
from camshaft.results import Build, Manifest
from camshaft.runtime import Request
from camshaft.units import format_bytes

RANGE_CHECK_BYTES = 2 * ALIGNMENT  # its counters, where only the written bundle tells if it has one


def as_manifest(context: Context, fold: Fold | None, build: Build) -> Manifest:
    """The part of its manifest that a whole frame's stages are made from. The rest needs scores."""
    job = context.job
    return Manifest.model_construct(
        **dict(build),
        met=True,
        budgets=(),
        camera=camera_record(context, fold, build),
        preprocess=job.recipe.preprocess.model_dump(mode="json", exclude_defaults=True),
        postprocess=job.decoder,
        state=job.recipe.state,
        saturation=saturation(context.model) or (),
    )


def counts_program(context: Context, build: Build) -> bool:
    """Whether the SRAM must hold stages that the back end's own figure leaves out."""
    job = context.job
    return context.backend.works_in_sram and bool(job.camera or job.decoder or build.fallback)


def with_program(context: Context, choice: Choice, build: Build, folder: Path) -> Build:
    """The build, whose SRAM is enough for its deployed program as well as for its artifact."""
    if not counts_program(context, build):
        return build
    request, signature = Request(folder, "sized"), Signature.of_graph(choice.quantized.graph)
    try:
        deployment = choice.candidate.backend.deployment(request, build)
        manifest = as_manifest(context, choice.fold, build)
        layout = lay_out(pipeline(request, deployment, signature, manifest))
    except InputError:  # `deploy` will refuse it too, so only the artifact can ship
        return build
    own, working_bytes = build.memory, layout.session_bytes + layout.job_bytes
    working_bytes += 0 if context.job.calibrated else RANGE_CHECK_BYTES
    sram_bytes = working_bytes + deployment.weight_sram_bytes + (own.stack_bytes or 0)
    if sram_bytes <= own.sram_bytes:
        return build
    method = (
        f"the deployed program's, with {format_bytes(working_bytes)} for its session and one job; "
        f"the artifact alone needs {format_bytes(own.sram_bytes)}: {own.method}"
    )
    changes = {"sram_bytes": sram_bytes, "lower_bound_bytes": None, "method": method}
    return build.model_copy(update={"memory": own.model_copy(update=changes)})
