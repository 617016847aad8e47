"""Running a build's artifact, and holding it against the simulator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from camshaft.backends import Backend, Tensors
from camshaft.backends.parts import executor_of
from camshaft.bundle.bundle import run_artifact
from camshaft.bundle.simulator import Simulator
from camshaft.bundle.vectors import write_vectors
from camshaft.bundle.verify import write_check
from camshaft.execute.runner import Run
from camshaft.flow.excess import Excess, compared, excesses, snr_db
from camshaft.flow.job import Job, fingerprint
from camshaft.flow.ledger import Probe
from camshaft.flow.replay import replaying
from camshaft.results import Build, Step


@dataclass(frozen=True)
class ArtifactCheck:
    stored: Step  # the ledger's last two: the QDQ file, and the real thing
    compiled: Step
    equal: bool
    excesses: Sequence[Excess]
    real: Sequence[Tensors]  # the artifact's outputs for the probe's first samples
    run: Run  # gives the artifact's outputs for the samples that it ran on

    @property
    def sound(self) -> bool:
        return not any(part.wrong for part in self.excesses)


def check_artifact(
    job: Job,
    backend: Backend,
    folder: Path,
    build: Build,
    simulator: Simulator,
    probe: Probe,
    count: int,
    others: Mapping[bytes, Tensors],
) -> ArtifactCheck:
    """Runs it on `count` of the probe's samples and on the `others`, and stores the first run."""
    keys = list(map(fingerprint, probe.feeds[:count]))
    samples = {**dict(zip(keys, probe.feeds, strict=False)), **others}
    runs = run_artifact(backend, folder, build, simulator.graph, list(samples.values()))
    results = {key: run.outputs for key, run in zip(samples, runs, strict=True)}
    simulated, real = list(map(simulator.run, probe.feeds)), [results[key] for key in keys]
    if not backend.timed:
        inputs = runs[0].stored_inputs
        outputs = backend.expected(folder, build, inputs, runs[0].stored_outputs)
        write_vectors(folder, backend, build, inputs, outputs)
    feeds = {node.name: probe.feeds[0][node.name] for node in simulator.graph.inputs}
    write_check(folder, feeds, simulated[0], real[0])

    pairs = zip(simulated, real, strict=False)
    equal = all(np.array_equal(a[name], b[name], equal_nan=True) for a, b in pairs for name in a)
    found = excesses(probe, job.source.graph, simulated, real)
    stored = Step(
        step="store",
        detail="the QDQ file, read back",
        executor=simulator.name,
        samples=len(simulated),
        outputs=probe.compare(simulated),
    )
    compiled = Step(
        step="compile",
        detail="equal to the simulator, bit for bit"
        if equal
        else _gap(probe, simulated, real, found),
        executor=executor_of(backend, build),
        samples=len(real),
        outputs=tuple(part.artifact for part in found),
    )
    return ArtifactCheck(stored, compiled, equal, found, real, replaying(results))


def _gap(
    probe: Probe, simulated: Sequence[Tensors], real: Sequence[Tensors], found: Sequence[Excess]
) -> str:
    gap_db = min(part.snr_db for part in compared(probe, simulated, real))
    if own := max(part.own for part in found):
        return (
            f"{gap_db:.1f} dB from the simulator; the model's own rounding puts it "
            f"{snr_db(own):.1f} dB from its float form"
        )
    same = compared(probe, probe.wanted, simulated[: len(real)])
    return (
        f"{gap_db:.1f} dB from the simulator, whose worst on the same samples is "
        f"{min(part.snr_db for part in same):.1f} dB"
    )
