"""How much more noise an artifact has than the simulator, beyond what chance explains.

Noise is an error's power, as a share of a part's variance over all of the probe's samples. So a
part of one value has a noise too, however few samples the artifact ran on.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import log10

import numpy as np

from camshaft.backends import Tensors
from camshaft.execute.deviation import NO_ERROR_DB, deviations
from camshaft.execute.floating import Floating
from camshaft.flow.ledger import Probe
from camshaft.ir import Array, Graph
from camshaft.passes.unrounded import unrounded
from camshaft.results import Deviation

SPREADS = 2  # standard errors that are put down to chance
INDEPENDENT_VALUES = 16  # in one sample at most, as its errors share their causes
WRONG_NOISE, WRONG_RATIO, HOPELESS_NOISE = 0.1, 10, 0.5
HARMLESS_NOISE = 1e-4


@dataclass(frozen=True)
class Excess:
    """Of one part. `own` is the noise of a quantized source's rounding, against its float form."""

    artifact: Deviation
    simulated: float
    own: float
    noise: float

    @property
    def ratio(self) -> float:
        return 1 + self.noise / max(self.simulated, HARMLESS_NOISE)

    @property
    def wrong(self) -> bool:
        """Whether it is no longer more of the same noise, but another result."""
        usual = self.simulated + self.own
        far = self.noise > min((WRONG_RATIO - 1) * usual, HOPELESS_NOISE)
        return far and self.noise > max(usual, WRONG_NOISE)


def excesses(
    probe: Probe, source: Graph, simulated: Sequence[Tensors], real: Sequence[Tensors]
) -> list[Excess]:
    """Each part's further noise. `simulated` is for all the probe's samples, `real` its first."""
    found, usual = compared(probe, probe.wanted, real), _noises(probe.compare(simulated))
    same = _noises(compared(probe, probe.wanted, simulated[: len(real)]))
    more = _noises(found) - same
    gap, own = _noises(compared(probe, simulated, real)), np.zeros(len(usual))
    if source.quantized and (more > 0).any():
        own = _noises(probe.compare(map(Floating(unrounded(source)).run, probe.feeds)))

    sizes = np.array([part.of(probe.wanted[0][part.output]).size for part in probe.parts])
    values = len(real) * sizes.clip(1, INDEPENDENT_VALUES)
    # Two roundings of one value are twice as far from each other as from the value.
    expected = np.maximum(usual, same) + 2 * own
    # The squares of two errors differ by their difference times their sum.
    chance = SPREADS * np.sqrt(np.minimum(gap, 2 * expected) * 4 * expected / values)
    # One index can change with the smallest of errors.
    types = [source.outputs[part.output].element for part in probe.parts]
    indices = np.array([x.dtype.kind != "f" and not x.quantized for x in types])
    chance += indices / (len(real) * sizes.clip(1))
    beyond = np.maximum(more - 2 * own - chance, 0)
    return list(map(Excess, found, usual.tolist(), own.tolist(), beyond.tolist()))


def compared(
    probe: Probe, wanted: Sequence[Tensors], first: Sequence[Tensors]
) -> tuple[Deviation, ...]:
    """The errors of the `first` samples, against the variance of all."""
    found = deviations(probe.parts, zip(wanted, [*first, *wanted[len(first) :]], strict=True))
    noises = _noises(found) * len(wanted) / len(first)
    return tuple(
        part.model_copy(update={"snr_db": snr_db(noise), "agreement": 100 * max(1 - noise, 0)})
        for part, noise in zip(found, noises.tolist(), strict=True)
    )


def snr_db(noise: float) -> float:
    return -10 * log10(noise) if noise else NO_ERROR_DB


def _noises(parts: Sequence[Deviation]) -> Array:
    return np.array([10 ** (-x.snr_db / 10) if x.snr_db < NO_ERROR_DB else 0 for x in parts])
