"""What all the targets of a job share: its probes, and the results of its stages."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from camshaft.execute.parts import Part
from camshaft.flow.effort import Effort, effort_for
from camshaft.flow.job import Job
from camshaft.flow.ledger import Probe
from camshaft.ir import Graph
from camshaft.ir.digest import digest
from camshaft.passes.parts import parts_of

LEAST_SAMPLES, LEAST_SLOW_SAMPLES = 16, 8  # a quantized model's reference kernels are slow
KEPT_RESULTS = 8  # of each stage; a result can hold a copy of the weights

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Model:
    job: Job
    effort: Effort
    parts: Sequence[Part]  # of the outputs, which are compared apart
    probe: Probe  # for the ledger
    steering: Probe  # of held-out calibration samples, so that the validation set steers nothing
    results: dict[object, dict[Hashable, Any]] = field(default_factory=dict)


def open_model(job: Job) -> Model:
    graph = job.source.graph
    effort = effort_for(graph, job.recipe.effort)
    samples = job.calibration if job.calibrated else job.validation or job.calibration
    count = max(effort.probe_samples, LEAST_SLOW_SAMPLES if graph.quantized else LEAST_SAMPLES)
    parts = parts_of(graph, Probe(job, samples, (), count).wanted)
    probe = Probe(job, job.validation or job.held_out, parts, 2 * effort.probe_samples)
    return Model(job, effort, parts, probe, Probe(job, job.held_out, parts, effort.probe_samples))


def stage(
    function: Callable[Concatenate[Model, Arguments], Result],
) -> Callable[Concatenate[Model, Arguments], Result]:
    """Keeps a pure function's results for all of a job's targets. Graphs go by their content.

    A result that holds nodes must hold their graph too, as it may be another call's equal one.
    """

    @wraps(function)
    def kept(model: Model, /, *arguments: Arguments.args, **named: Arguments.kwargs) -> Result:
        given = (*arguments, *named, *named.values())
        key = model.effort, *(digest(x) if isinstance(x, Graph) else x for x in given)
        results = model.results.setdefault(function, {})
        result: Result = (
            results.pop(key) if key in results else function(model, *arguments, **named)
        )
        results[key] = result
        if len(results) > KEPT_RESULTS:
            del results[next(iter(results))]
        return result

    return kept
