"""The accuracy ledger: after each step, how far the outputs are from the source model's."""

from collections.abc import Iterable, Sequence

import numpy as np

from camshaft.backends import Tensors
from camshaft.data import Samples
from camshaft.execute.deviation import Part, deviations
from camshaft.execute.floating import Floating, has_half_layers
from camshaft.execute.native import Native
from camshaft.flow.job import Job, Run
from camshaft.ir import Graph
from camshaft.results import Deviation, Step

HELD_BYTES = 1 << 27  # of inputs and outputs that a probe keeps in memory
MOST_SAMPLES = 32
SIMULATOR = "generated C"


def runner(graph: Graph) -> tuple[Run, str]:
    """The quickest faithful way to run it, and that way's name."""
    if graph.quantized and not has_half_layers(graph):
        return Native(graph).run, SIMULATOR
    return Floating(graph).run, "ONNX Runtime"


class Probe:
    """A few samples with the source model's outputs."""

    def __init__(self, job: Job, samples: Samples, parts: Sequence[Part], most: int) -> None:
        graph = job.source.graph
        sample_bytes = sum(node.nbytes for node in (*graph.inputs, *graph.outputs.values()))
        count = min(most, MOST_SAMPLES, max(HELD_BYTES // sample_bytes, 2))
        self.feeds = [sample.feeds for sample in samples.spread(count)]
        self.wanted = [job.source.run(feeds) for feeds in self.feeds]
        self.parts = parts

    def compare(self, outputs: Iterable[Tensors]) -> tuple[Deviation, ...]:
        """With the outputs for the first samples, as many as are given."""
        return deviations(self.parts, zip(self.wanted, outputs, strict=False))

    def noise(self, graph: Graph) -> float:
        """As a share of the signal, averaged over the parts."""
        found = self.compare(map(runner(graph)[0], self.feeds))
        return float(np.mean([10 ** (-part.snr_db / 10) for part in found]))


class Ledger:
    def __init__(self, probe: Probe, steps: Iterable[Step] = ()) -> None:
        self.probe, self.steps = probe, list(steps)

    def copy(self) -> "Ledger":
        return Ledger(self.probe, self.steps)

    def measure(self, step: str, detail: str, graph: Graph, samples: int = MOST_SAMPLES) -> Step:
        run, executor = runner(graph)
        feeds = self.probe.feeds[:samples]
        outputs = self.probe.compare(map(run, feeds))
        return Step(
            step=step, detail=detail, executor=executor, samples=len(feeds), outputs=outputs
        )

    def enter(self, step: Step, *, score: float | None = None, kept: bool = True) -> None:
        self.steps.append(step.model_copy(update={"score": score, "kept": kept}))
