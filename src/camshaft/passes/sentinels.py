"""Sentinels: infinite or huge values that stand for "masked" or "invalid", and not for a size."""

import numpy as np

from camshaft.ir import Array, Node

HUGE = 1e4  # the smallest in use, as it fits FP16
GAP = 100.0  # between the largest ordinary value and the smallest sentinel


def is_huge(x: Node) -> bool:
    """Whether it is a float constant with any such value, which may yet be a real size."""
    floats = x.constant and x.element.dtype.kind == "f"
    return floats and float(np.abs(x.value).max(initial=0)) >= HUGE


def sentinels_in(values: Array) -> Array:
    """The infinite values, and the huge ones that lie far from the rest."""
    sizes = np.unique(np.abs(values)).astype(np.float64)
    apart = (sizes[1:] >= HUGE) & (sizes[1:] >= GAP * np.maximum(sizes[:-1], 1))
    return np.asarray(values[np.abs(values) >= sizes[1:][apart].min(initial=np.inf)])
