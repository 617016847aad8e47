"""Sums and products of bytes by dot products of pairs, which take fewer steps than floats do."""

from functools import lru_cache
from itertools import product
from math import frexp

import numpy as np

from camshaft.codegen import fields
from camshaft.codegen.fields import Fields, item
from camshaft.codegen.program import Builder
from camshaft.ir import Element, Node, Rounding, build, integer, ops

LEAST_SEARCHED_SUM_VALUES = 2048
NUDGES = sorted(product(range(-3, 4), repeat=2), key=lambda pair: np.abs(pair).sum())  # last bits
MULTIPLIER_BITS, LOW_BITS = 22, 7


def form(builder: Builder, node: Node, op: ops.Binary) -> Fields:
    """The fields of a `struct paired` that gives the node's result for all pairs, or else none."""
    if item(node) > 1 or builder.isa.dot2_cost > 1 or node.size < LEAST_SEARCHED_SUM_VALUES:
        return {}
    a, b = (x.element for x in node.inputs)
    if op.function in ("add", "sub"):
        return _sum(op, a, b, node.element, builder.rounding)
    fits = builder.rounding is Rounding.FLOAT and integer.product_factor(a, b, node.element) < 2**14
    if op.function != "mul" or not fits:
        return {}
    a_zero, b_zero = a.zero + 128, b.zero + 128
    return {"used": True, "start": a_zero * b_zero, "low": _pair(-b_zero, -a_zero)}


@lru_cache(maxsize=4096)  # a search lowers the same sums again and again
def _sum(op: ops.Binary, a: Element, b: Element, y: Element, rounding: Rounding) -> Fields:
    """Looks near the true factors for two with which some start rounds every sum rightly."""
    node = build.apply(op, *(build.placeholder("x", (1,), x) for x in (a, b)), element=y)
    factors = np.array([a.tensor_scale, b.tensor_scale]) / y.tensor_scale
    shift = MULTIPLIER_BITS - max(frexp(1.001 * factors.max())[1], 0)
    if shift < 8:
        return {}
    multipliers = np.rint(np.ldexp(factors * (1, -1 if op.function == "sub" else 1), shift))
    values, output = np.arange(256), fields.output(node, rounding)
    stored = (values - 128).astype(np.int8)
    wanted = integer.evaluate(node, [stored[:, None], stored], rounding).astype(np.int64)
    floors = wanted - output["zero"] << shift
    above, below = wanted > output["low"], wanted < output["high"]
    for nudges in NUDGES if above.any() else ():
        of_a, of_b = multipliers.astype(np.int64) + nudges
        rests = np.add.outer(values * of_a, values * of_b) - floors
        start = -rests[above].min()
        fits = np.abs(np.add.outer([0, 255 * of_a], [0, 255 * of_b]) + start).max() < 1 << 31
        if fits and np.all(rests[below] + start < 1 << shift):
            (a_high, a_low), (b_high, b_low) = (divmod(x, 1 << LOW_BITS) for x in (of_a, of_b))
            high, low = _pair(a_high, b_high), _pair(a_low, b_low)
            return {"used": True, "start": start, "high": high, "low": low, "shift": shift}
    return {}


def _pair(first: int, second: int) -> int:
    return int(np.array([first, second], "<i2").view("<i4")[0])
