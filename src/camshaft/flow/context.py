"""What the stages of one target's build read."""

from dataclasses import dataclass, replace

from camshaft.backends import Backend
from camshaft.board.flashed import Flashed
from camshaft.board.link import Link
from camshaft.flow.evaluator import Evaluation, Evaluator, evaluator_for
from camshaft.flow.job import Job
from camshaft.flow.model import Model, stage
from camshaft.flow.remote import runner_for
from camshaft.flow.simplify import simplify
from camshaft.ir import Graph
from camshaft.results import Step
from camshaft.search.cluster import Cluster
from camshaft.search.compilers import Compilers


@dataclass(frozen=True)
class Context:
    model: Model
    backend: Backend
    evaluator: Evaluator
    compilers: Compilers
    board: Link | Flashed | None

    @property
    def job(self) -> Job:
        return self.model.job

    @property
    def cluster(self) -> Cluster | None:
        """The cluster, if samples may be sent to it."""
        return self.compilers.cluster if self.job.recipe.share_samples else None

    def at(self, precision: str) -> "Context":
        """The same job, as if its recipe asked for this precision."""
        return self.with_recipe(precision=precision)

    def with_recipe(self, **changes: object) -> "Context":
        recipe = self.job.recipe.model_copy(update=changes)
        return replace(self, model=replace(self.model, job=replace(self.job, recipe=recipe)))

    def evaluate(self, graph: Graph) -> Evaluation:
        """Scores what the target makes of a graph, and bounds its drop."""
        return _evaluate(self.model, self.evaluator, self.backend.simulated(graph), self.cluster)

    def step(self, name: str, detail: str, graph: Graph, *, kept: bool = True) -> Step:
        """Measures a quantized graph for the ledger, and scores it if the effort allows."""
        evaluator, simulated, score = self.evaluator, self.backend.simulated(graph), None
        if evaluator.metric and len(evaluator.scored_on) <= self.model.effort.itemised_samples:
            run = runner_for(simulated, evaluator, self.cluster)
            score = evaluator.score(run, f"Scoring: {name}").points
        measured = self.model.probe.step(name, detail, simulated)
        return measured.model_copy(update={"score": score, "kept": kept})


def open_context(
    model: Model, backend: Backend, compilers: Compilers, board: Link | Flashed | None = None
) -> Context:
    """Makes a target's context. It scores the source model, unless an earlier target has."""
    rules = backend.target.rules
    requantized = rules.symmetric_8_bit or rules.requantizes_weights
    evaluator = evaluator_for(model, simplify(model).graph, requantized)
    return Context(model, backend, evaluator, compilers, board)


@stage
def _evaluate(_: Model, evaluator: Evaluator, graph: Graph, cluster: Cluster | None) -> Evaluation:
    return evaluator.evaluate(runner_for(graph, evaluator, cluster), "Scoring")
