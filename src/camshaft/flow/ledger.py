"""The accuracy ledger: after each step, how far the outputs are from the source model's."""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from camshaft.backends import Tensors
from camshaft.data import Samples
from camshaft.data.grain import with_grain
from camshaft.execute.deviation import Part, deviations
from camshaft.execute.runner import runner
from camshaft.flow.job import Job
from camshaft.ir import Graph
from camshaft.results import Deviation, Step

HELD_BYTES = 1 << 27  # of inputs and outputs that a probe keeps in memory
MOST_SAMPLES = 32
PRUNE = "prune"  # the name of its step


@dataclass(frozen=True)
class Checked:
    """A graph, with the ledger of the steps that made it."""

    graph: Graph
    steps: tuple[Step, ...]

    @property
    def pruned(self) -> bool:
        return any(step.step == PRUNE for step in self.steps)

    def then(self, step: Step, graph: Graph) -> "Checked":
        """Enters a step. One that was not kept leaves the graph as it is."""
        return Checked(graph if step.kept else self.graph, (*self.steps, step))


class Probe:
    """A few samples with the source model's outputs."""

    def __init__(self, job: Job, samples: Samples, parts: Sequence[Part], most: int) -> None:
        graph = job.source.graph
        sample_bytes = sum(node.nbytes for node in (*graph.inputs, *graph.outputs.values()))
        count = min(most, MOST_SAMPLES, max(HELD_BYTES // sample_bytes, 2))
        self.feeds = [sample.feeds for sample in samples.spread(count)]
        self.wanted = [job.reference(feeds) for feeds in self.feeds]
        self.parts = parts
        self._noises: WeakKeyDictionary[Graph, float] = WeakKeyDictionary()

    def with_grain(self, job: Job) -> "Probe":
        """The same samples, with grain in their flat areas."""
        grainy = copy(self)
        grainy.feeds = [with_grain(feeds, seed) for seed, feeds in enumerate(self.feeds)]
        grainy.wanted, grainy._noises = list(map(job.reference, grainy.feeds)), WeakKeyDictionary()
        return grainy

    def compare(self, outputs: Iterable[Tensors]) -> tuple[Deviation, ...]:
        """Compares with the outputs for the first samples, as many as are given."""
        return deviations(self.parts, zip(self.wanted, outputs, strict=False))

    def noise(self, graph: Graph) -> float:
        """The error's power as a share of the signal's, averaged over the parts."""
        if graph not in self._noises:
            found = self.compare(map(runner(graph)[0], self.feeds))
            self._noises[graph] = float(np.mean([10 ** (-part.snr_db / 10) for part in found]))
        return self._noises[graph]

    def step(self, name: str, detail: str, graph: Graph, samples: int = MOST_SAMPLES) -> Step:
        """Measures a graph for the ledger."""
        run, executor = runner(graph)
        feeds = self.feeds[:samples]
        outputs = self.compare(map(run, feeds))
        return Step(
            step=name, detail=detail, executor=executor, samples=len(feeds), outputs=outputs
        )
