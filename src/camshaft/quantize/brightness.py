"""Fitting samples for a target that rounds near-ties otherwise than the simulator.

A flat area, such as a letterbox's padding, has the same rounding errors in every sample, and a fit
learns to cancel them. One tie that goes the other way changes them all, so the simulator would look
better than the target is. Each image is therefore made a little brighter or darker.
"""

from collections.abc import Iterator, Mapping
from itertools import cycle

import numpy as np

from camshaft.ir import Node, ops
from camshaft.quantize.ranges import STEPS
from camshaft.quantize.statistics import Feeds, SampleFeeds, Statistics

SHIFTS = (1, -1, 2, -2)  # in 8-bit steps
LEAST_SIDE = 32  # pixels; a stack of 3x3 matrices is no image


class Brightened:
    def __init__(self, samples: SampleFeeds, statistics: Mapping[Node, Statistics]) -> None:
        self._samples = samples
        self._bounds = {x.name: seen.bounds for x, seen in statistics.items() if _is_image(x)}

    def __len__(self) -> int:
        return len(self._samples)

    def __iter__(self) -> Iterator[Feeds]:
        for feeds, shift in zip(self._samples, cycle(SHIFTS)):
            shifted = {
                name: np.clip(feeds[name] + shift * (high - low) / STEPS, low, high)
                for name, (low, high) in self._bounds.items()
            }
            yield {**feeds, **shifted}


def _is_image(x: Node) -> bool:
    coloured = isinstance(x.op, ops.Input) and x.rank >= 4 and 3 in (x.shape[-3], x.shape[-1])
    return coloured and sorted(x.shape)[-2] >= LEAST_SIDE
