"""The stages that run the float model on samples: calibration, sensitivity and equalisation.

The samples go through the whole model once, for all of a job's targets. The graphs that are made
from it inherit its statistics, and measure only the tensors that they add.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from camshaft.data.saturation import Watcher
from camshaft.flow.model import Model, stage
from camshaft.flow.simplify import common_graph
from camshaft.ir import Array, Graph, Node
from camshaft.quantize import rescales, sensitivity, statistics
from camshaft.quantize.equalise import equalise
from camshaft.quantize.quantizer import FEEDBACK_GAIN
from camshaft.quantize.sensitivity import Sensitivity
from camshaft.quantize.statistics import Statistics
from camshaft.quantize.weights import largest
from camshaft.results.saturation import Saturation

WATCHED_SAMPLES = 256


@dataclass(frozen=True, eq=False)
class Calibration:
    graph: Graph
    statistics: Mapping[Node, Statistics]
    sensitivity: Sensitivity = field(default_factory=Sensitivity)

    @cached_property
    def rescaled(self) -> Mapping[Node, Array]:
        """The activations that equalisation is to add operators for, with their channel groups."""
        return rescales.worth_building(self.graph, self.statistics, self.sensitivity)


@stage
def calibrate(model: Model) -> Calibration:
    """Measures the values of each tensor of the graph that all targets start from."""
    graph = common_graph(model)
    samples = model.job.inputs(model.effort.calibration_samples, "Calibrating")
    return Calibration(graph, statistics.calibrate(graph, samples))


@stage
def saturation(model: Model) -> tuple[Saturation, ...] | None:
    """Records how far the samples fill the range of each input that the caller gives."""
    job, samples = model.job, model.job.calibration
    if not job.calibrated:
        return None
    inputs = [x for x in samples.inputs if x.name not in job.recipe.state]
    watcher = Watcher(inputs, samples.preprocess, samples[0].placement is not None)
    count = min(model.effort.calibration_samples, WATCHED_SAMPLES)
    return watcher.calibrated(sample.feeds for sample in samples.spread(count))


@stage
def inherit(model: Model, graph: Graph, parent: Calibration, symmetric: bool) -> Calibration:
    """Carries statistics over to a graph that was made from the parent's."""
    samples = model.job.inputs(model.effort.calibration_samples, "Measuring new tensors")
    return Calibration(graph, statistics.calibrate(graph, samples, symmetric, parent.statistics))


@stage
def with_sensitivity(model: Model, found: Calibration, clipping: bool) -> Calibration:
    """Measures how much each tensor's errors matter. Choosing ranges needs that of `clipping`."""
    probes = model.effort.gradient_samples
    samples = model.job.inputs(probes, "Measuring sensitivity")
    gains = sensitivity.measure(
        found.graph, found.statistics, samples, probes // len(samples), model.parts, clipping
    )
    return replace(found, sensitivity=gains)


@stage
def equalised(
    model: Model, plain: Calibration, dropped: frozenset[Node], products: frozenset[Node]
) -> Calibration:
    """Of the rescaled activations, `dropped` get no operators and `products` only one."""
    step = FEEDBACK_GAIN**0.5 / largest(4 if model.job.recipe.precision == "w4a8" else 8)
    kept = {x: groups for x, groups in plain.rescaled.items() if x not in dropped}
    with model.job.progress.doing("Equalising channels"):
        graph, known = equalise(
            plain.graph, plain.statistics, plain.sensitivity, step, kept, products
        )
    return Calibration(graph, known)
