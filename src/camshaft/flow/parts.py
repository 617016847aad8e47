"""The parts of the source model's outputs, found on a job's samples."""

from camshaft.execute.parts import Part
from camshaft.flow.effort import Effort
from camshaft.flow.job import Job
from camshaft.flow.ledger import Probe
from camshaft.passes.parts import parts_of

LEAST_SAMPLES, LEAST_SLOW_SAMPLES = 16, 8  # a quantized model's reference kernels are slow


def find_parts(job: Job, effort: Effort) -> list[Part]:
    graph = job.source.graph
    samples = job.calibration if job.calibrated else job.validation or job.calibration
    count = max(effort.probe_samples, LEAST_SLOW_SAMPLES if graph.quantized else LEAST_SAMPLES)
    return parts_of(graph, Probe(job, samples, (), count).wanted)
