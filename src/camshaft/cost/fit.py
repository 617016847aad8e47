"""Fitting an engine's figures to times that were measured, or that a compiler gave."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import reduce
from math import prod
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel

from camshaft.cost.demand import Demand, factors
from camshaft.cost.timing import Work, time_ms
from camshaft.cost.work import count_work
from camshaft.ir import Array
from camshaft.partition import Placement
from camshaft.targets import Engine, Target

Figures = TypeVar("Figures", bound=BaseModel)

SCATTER = 0.2  # an error beyond this weighs less and less, so that an odd time cannot steer a fit
RATES = ("macs_per_cycle", "depthwise_macs_per_cycle", "elements_per_cycle", "bandwidth_gb_s")
FIXED_COSTS = ("call_ms", "layer_cycles", "group_cycles")


class Table:
    """The demands of several networks, as a matrix: their times then cost one product."""

    def __init__(self, networks: Iterable[Iterable[Demand]]) -> None:
        listed = [list(network) for network in networks]
        layers = [demand.counts for network in listed for demand in network]
        self.terms = sorted({term for counts in layers for term in counts if counts[term]})
        self._units = sorted({term[0] for term in self.terms})
        counts = [[layer.get(term, 0) for term in self.terms] for layer in layers]
        matrix = np.array(counts, float).reshape(len(layers), len(self.terms))
        self._distinct, self._layers = np.unique(matrix, axis=0, return_inverse=True)
        self._sums = np.array([[term[0] == unit for term in self.terms] for unit in self._units])
        self._count = len(listed)
        self.owners = np.repeat(np.arange(self._count), [len(each) for each in listed])

    def layers_ms(self, engine: Engine) -> Array:
        by = factors(engine)
        weights = [prod(by[key] for key in term[1:]) for term in self.terms]
        sums = (self._sums * weights) @ self._distinct.T if self.terms else ()
        times_ms = time_ms(Work(**dict(zip(self._units, sums, strict=True))), engine)
        return np.broadcast_to(times_ms, len(self._distinct))[self._layers.ravel()]

    def networks_ms(self, engine: Engine) -> Array:
        """With the call."""
        return engine.call_ms + np.bincount(self.owners, self.layers_ms(engine), self._count)


def demands(placement: Placement, target: Target) -> Collection[Demand]:
    """Those of a quantized graph's nodes on the engine."""
    graph, sram_bytes = placement.graph, target.sram or 0
    return count_work(graph, target, placement.on_host, sram_bytes, "fp16").values()


def figure(engine: Engine, key: str) -> Any:
    """By its dotted key in `[engine]`."""
    return reduce(getattr, key.split("."), engine)


def changed(figures: Figures, values: Mapping[str, Any]) -> Figures:
    """With other values, by their dotted keys."""
    own: dict[str, Any] = {}
    inner: dict[str, dict[str, Any]] = {}
    for key, value in values.items():
        table, _, rest = key.partition(".")
        (inner.setdefault(table, {}) if rest else own)[rest or table] = value
    tables = {name: changed(getattr(figures, name), each) for name, each in inner.items()}
    return figures.model_copy(update=own | tables)


def fit(
    errors: Callable[[Mapping[str, float]], Array], start: Mapping[str, float], pull: float
) -> dict[str, float]:
    """Robust least squares, on the logarithms of positive figures.

    Moving a figure by some ratio costs as much as an error of `pull` times that ratio, so that
    those which the errors do not depend on stay as they were.
    """
    from scipy.optimize import least_squares

    origin = np.log(list(start.values()))

    def named(moves: Array) -> dict[str, float]:
        return dict(zip(start, np.exp(origin + moves).tolist(), strict=True))

    def residuals(moves: Array) -> Array:
        # The square root of Cauchy's loss, which must not soften the pull too.
        found = errors(named(moves))
        softened = np.sign(found) * SCATTER * np.sqrt(np.log1p((found / SCATTER) ** 2))
        return np.concatenate([softened, pull * moves])

    return named(least_squares(residuals, np.zeros(len(start)), ftol=1e-4).x) if start else {}


def slowed(engine: Engine, ratio: float) -> dict[str, float]:
    """The figures with which all takes so many times as long."""
    rates = {key: figure(engine, key) / ratio for key in RATES if figure(engine, key)}
    return rates | {key: figure(engine, key) * ratio for key in FIXED_COSTS if figure(engine, key)}


def refitted(
    engine: Engine,
    estimates_ms: Callable[[Engine], Array],
    times_ms: Sequence[float],
    pull: float,
    further: Iterable[str] = (),
) -> dict[str, float]:
    """Scales the rates and fixed costs alike, and then lets each move as far as `pull` allows."""
    start = slowed(engine, float(np.median(np.divide(times_ms, estimates_ms(engine)))))
    start |= {key: figure(engine, key) for key in further}
    return fit(lambda tried: np.log(estimates_ms(changed(engine, tried)) / times_ms), start, pull)


def rounded(figures: Mapping[str, float]) -> dict[str, float]:
    short = {key: float(f"{value:.3g}") for key, value in figures.items()}
    return {key: int(value) if value.is_integer() else value for key, value in short.items()}
