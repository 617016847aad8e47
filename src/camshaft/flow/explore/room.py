"""What the budgets leave for the inference, once a deployed program's other needs are met."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from camshaft.flow.camera import with_stages
from camshaft.flow.choice import Choice
from camshaft.flow.context import Context
from camshaft.flow.deployed import counts_program, with_program
from camshaft.flow.folding import folded
from camshaft.flow.front import Overhead

LEAST_ROOM = {"max_latency": 1e-6, "sram": 1}  # as none at all would read as no budget


def less(context: Context, overhead: Overhead) -> Context:
    """The same job, as if its recipe had the budgets that the overhead leaves."""
    limits = context.job.recipe.limits(context.backend.target)
    taken = (name for name in limits if overhead.get(name))
    room = {name: max(limits[name] - overhead[name], LEAST_ROOM[name]) for name in taken}
    return context.with_recipe(**room) if room else context


def overhead_of(context: Context, choice: Choice) -> Overhead:
    """Of a build that is not written yet. It is found only where a budget depends on it."""
    assert choice.entry
    job, candidate, graph = context.job, choice.candidate, choice.quantized.graph
    build, limits = choice.entry.trial.build, job.recipe.limits(context.backend.target)
    sized = "sram" in limits and counts_program(context, build)
    timed = "max_latency" in limits and job.camera
    found: Overhead = {}
    with TemporaryDirectory(prefix="camshaft-") as scratch:
        folder = Path(scratch)
        if sized or (timed and context.backend.timed):
            with job.progress.doing("Sizing the deployed program"):
                build, feeds = context.compilers.build(candidate, folder), context.model.probe.feeds
                build = candidate.backend.export(graph, folder, build, feeds[:1])
                build = with_program(context, choice, candidate.with_core(folder, build), folder)
            found["sram"] = choice.overhead(build)["sram"]
        if timed:
            choice = folded(replace(less(context, found), board=None), choice)  # by the estimates
            build = choice.fold.trial.build if choice.fold else build
            build = with_stages(context, build, folder, graph)
            found["max_latency"] = choice.overhead(build)["max_latency"]
    return found
