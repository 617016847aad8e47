"""The integer operators of both readers, in terms of the IR's exact ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod
from typing import Any

import numpy as np

from camshaft.ir import Node, build, exact

MOST_FACTORS = 8  # of a power that is written as a product


@dataclass(frozen=True)
class Integers:
    """Arithmetic on values of one type."""

    dtype: np.dtype[Any]

    def apply(self, function: str, *operands: Node | int) -> Node:
        """One of `FORMULAS`, or of the IR's own functions."""
        if function in FORMULAS:
            return FORMULAS[function](self.apply, *operands)
        return exact.apply(function, self.dtype, *operands)

    def fold(self, function: str, operands: Sequence[Node]) -> Node:
        return reduce(lambda a, b: self.apply(function, a, b), operands)

    def power(self, x: Node, exponent: Node) -> Node | None:
        """None, unless the exponent is one small whole constant."""
        if not exponent.constant or exponent.size > 1:
            return None
        if (count := exponent.value.item()) not in range(1, MOST_FACTORS + 1):
            return None
        return build.with_rank(self.fold("mul", [x] * int(count)), max(x.rank, exponent.rank))

    def reduce(self, function: str, x: Node, axes: Sequence[int], keep_axes: bool) -> Node:
        """The sum, mean, max or min."""
        wide = sorted({axis % x.rank for axis in axes if x.shape[axis] > 1})
        name = {"max": "largest", "min": "smallest"}.get(function, "sum")
        result = exact.apply(name, self.dtype, x, axes=wide) if wide else x
        if function == "mean":
            result = self.apply("div", result, prod(x.shape[axis] for axis in wide))
        gone = set() if keep_axes else {axis % x.rank for axis in axes}
        return build.reshape(result, [n for axis, n in enumerate(result.shape) if axis not in gone])


FORMULAS: dict[str, Callable[..., Node]] = {
    "abs": lambda f, x: f("select", f("less", x, 0), f("neg", x), x),
    "floor_div": lambda f, a, b: f("div", f("sub", a, f("mod", a, b)), b),
    "fmod": lambda f, a, b: f("sub", a, f("mul", f("div", a, b), b)),
    "greater": lambda f, a, b: f("less", b, a),
    "greater_equal": lambda f, a, b: f("less_equal", b, a),
    "neg": lambda f, x: f("sub", 0, x),
    "relu": lambda f, x: f("max", x, 0),
    "sign": lambda f, x: f("select", f("less", x, 0), -1, f("min", x, 1)),
    "square": lambda f, x: f("mul", x, x),
    "squared_difference": lambda f, a, b: f("square", f("sub", a, b)),
    "unequal": lambda f, a, b: f("not", f("equal", a, b)),
}
