"""Running a build's artifact, and holding it against the simulator."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from camshaft.backends import Backend
from camshaft.bundle.bundle import Simulator, run_artifact
from camshaft.bundle.vectors import write_vectors
from camshaft.bundle.verify import write_check
from camshaft.execute.deviation import deviations
from camshaft.flow.effort import Effort
from camshaft.flow.ledger import Ledger
from camshaft.results import Build, Step

# An artifact that is this much worse than the simulator is suspect, or wrong, below these levels.
WORSE_BY_DB, SUSPECT_DB, WRONG_DB = 10.0, 20.0, 10.0
TELLING_VALUES = 8  # the variance of fewer is mostly chance


@dataclass(frozen=True)
class ArtifactCheck:
    exact: bool
    astray: bool
    notes: tuple[str, ...]


def check_artifact(
    backend: Backend,
    folder: Path,
    build: Build,
    simulator: Simulator,
    ledger: Ledger,
    effort: Effort,
    score: float,
) -> ArtifactCheck:
    """The ledger's last two steps: the stored graph, and the real thing."""
    probe = ledger.probe
    simulated = [simulator.run(feeds) for feeds in probe.feeds]
    stored = Step(
        step="store",
        detail="the QDQ file, read back",
        executor=simulator.name,
        samples=len(simulated),
        outputs=probe.compare(simulated),
    )
    ledger.enter(stored, score=score)

    count = len(simulated) if build.latency.source == "measured" else effort.artifact_samples
    runs = run_artifact(backend, folder, build, simulator.graph, probe.feeds[:count])
    real = [run.outputs for run in runs]
    if not backend.timed:
        write_vectors(folder, backend.target, build, runs[0].stored_inputs, runs[0].stored_outputs)
    feeds = {node.name: probe.feeds[0][node.name] for node in simulator.graph.inputs}
    write_check(folder, feeds, simulated[0], real[0])
    pairs = list(zip(simulated, real, strict=False))
    equal = all(np.array_equal(a[name], b[name], equal_nan=True) for a, b in pairs for name in a)
    gap_db = min(part.snr_db for part in deviations(probe.parts, pairs))
    found, expected = probe.compare(real), probe.compare(simulated[:count])
    detail = (
        "equal to the simulator, bit for bit"
        if equal
        else (
            f"{gap_db:.1f} dB from the simulator, whose worst on the same samples is "
            f"{min(part.snr_db for part in expected):.1f} dB"
        )
    )
    step = Step(
        step="compile", detail=detail, executor=backend.executor, samples=len(real), outputs=found
    )
    ledger.enter(step, score=score if equal and backend.exact else None)
    notes, astray = [], False
    for ours, theirs in zip(expected, found, strict=True):
        if theirs.snr_db < min(ours.snr_db - WORSE_BY_DB, SUSPECT_DB):
            values = len(real) * simulator.graph.outputs[theirs.output].size
            wrong = theirs.snr_db < WRONG_DB and values >= TELLING_VALUES
            astray |= wrong
            notes.append(
                f"The artifact's '{theirs.label}' is {theirs.snr_db:.1f} dB from the source "
                f"model's, where the simulator's is {ours.snr_db:.1f} dB. "
                + ("Do not deploy it." if wrong else "Check it on the board.")
            )
    return ArtifactCheck(equal and backend.exact, astray, tuple(notes))
