"""The profile that a bundle keeps."""

from pathlib import Path

from camshaft.flow.choice import Choice
from camshaft.flow.job import Job
from camshaft.flow.profile.advice import BuildParameters, rewrites_for
from camshaft.flow.profile.subject import Subject
from camshaft.results import Build
from camshaft.results.profile import Profile


def profile_build(job: Job, choice: Choice, folder: Path, build: Build) -> Profile:
    recipe, source, planned = job.recipe, job.source.graph, choice.quantized.planned
    backend, graph = choice.candidate.backend, choice.candidate.graph
    searched = recipe.effort != "quick"
    floats = planned.quantizer.graph if planned else None
    rewrites = {} if searched else rewrites_for(backend, floats, graph)
    # Where 8 bits were asked for, what is wider stays so when they are asked for again.
    narrowest = recipe.precision == "w8a8" or (recipe.precision == "auto" and not searched)
    precision = "w8a8" if narrowest else choice.quantized.precision.name
    open_precision = None if source.quantized else precision
    parameters = BuildParameters(open_precision, rewrites, searched, recipe.prune)
    subject = Subject(recipe.model.name, source.macs, backend, graph, recipe.sram, parameters)
    return subject.reported(folder, build)
