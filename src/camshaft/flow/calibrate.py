"""The stages that run the float model on samples: calibration, and equalisation by its results."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from camshaft.flow.model import Model, stage
from camshaft.ir import Array, Graph, Node
from camshaft.quantize import sensitivity, statistics
from camshaft.quantize.equalise import equalise
from camshaft.quantize.quantizer import FEEDBACK_GAIN
from camshaft.quantize.sensitivity import Sensitivity
from camshaft.quantize.statistics import Statistics
from camshaft.quantize.weights import largest


@dataclass(frozen=True, eq=False)
class Calibration:
    graph: Graph
    statistics: Mapping[Node, Statistics]
    sensitivity: Sensitivity


@stage
def calibrate(model: Model, graph: Graph, samples: int, symmetric: bool) -> Calibration:
    """Measures each tensor's values, and how much its errors matter to the outputs."""
    job, probes = model.job, model.effort.gradient_samples
    found = statistics.calibrate(graph, job.inputs(samples, "Calibrating"), symmetric)
    inputs = job.inputs(probes, "Measuring sensitivity")
    gains = sensitivity.measure(graph, found, inputs, probes // len(inputs), model.parts)
    return Calibration(graph, found, gains)


def equalised(
    model: Model, plain: Calibration, rescaled: Mapping[Node, Array], wide: Collection[Node] = ()
) -> Graph:
    step = FEEDBACK_GAIN**0.5 / largest(4 if model.job.recipe.precision == "w4a8" else 8)
    with model.job.progress.doing("Equalising channels"):
        return equalise(plain.graph, plain.statistics, plain.sensitivity, step, rescaled, wide)[0]
