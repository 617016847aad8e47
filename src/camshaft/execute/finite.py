"""Refusing NaN and infinite inputs, which quantizing would turn into ordinary numbers."""

from collections.abc import Mapping
from math import isfinite

import numpy as np

from camshaft.errors import InputError
from camshaft.ir import Array, Graph, Node, ops


def require_finite(graph: Graph, feeds: Mapping[str, Array]) -> None:
    """Raises an InputError that names the input. An additive mask may hold -inf."""
    for x in graph.inputs:
        value = feeds[x.name]
        # The sum of squares is the quickest screen. It can also overflow, so look again.
        if value.dtype.kind != "f" or (value.itemsize > 2 and isfinite(np.vdot(value, value))):
            continue
        wrong = ~np.isfinite(value)
        if wrong.any() and _is_additive_mask(graph, x):
            wrong &= value != -np.inf
        if wrong.any():
            place = tuple(np.argwhere(wrong)[0].tolist())
            word = "NaN" if np.isnan(value[place]) else f"{value[place]:+}"
            raise InputError(
                f"The input '{x.name}' holds {word} at {list(place)}, so there is no result to "
                "give. Replace such values, or skip this sample."
            )


def _is_additive_mask(graph: Graph, x: Node) -> bool:
    """Whether it is a term of a softmax's logits, or of a sum that is not quantized."""
    terms = [x]
    for term in terms:
        for reader in graph.readers[term]:
            op = reader.op
            float_sum = ops.applies(op, "add") and not reader.element.quantized
            if float_sum or isinstance(op, ops.Softmax) or ops.applies(op, "exp"):
                return True
            moves = isinstance(op, ops.Movement | ops.Convert)
            if (moves or ops.applies(op, "add", "sub", "mul")) and reader not in terms:
                terms.append(reader)
    return False
