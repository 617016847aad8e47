"""Lowering Softmax, by whichever way to its powers is quickest: see softmax.h."""

import numpy as np

from camshaft.codegen import fields
from camshaft.codegen.arithmetic import emit_rows
from camshaft.codegen.fields import Fields, item
from camshaft.codegen.program import Builder
from camshaft.ir import Array, Node, Rounding, fixed_point, integer, ops

MOST_TABLED = 1 << 23  # values in a row, so that a sum of bytes fits 31 bits
MOST_COMPUTED = 512  # x in e^-x, up to which the series stays small


def lower(builder: Builder, node: Node, op: ops.Softmax) -> None:
    x, lanes = node.inputs[0].element, builder.isa.lanes
    rounding = integer.softmax_rounding(node, builder.rounding)
    unit = float(np.float32(1 / node.element.tensor_scale))
    least_tabled = 17 if lanes == 16 else 192  # from here on, tables of bytes pay
    if item(node) == 1 and least_tabled <= node.shape[-1] < MOST_TABLED:
        way = _tabled(builder, integer.softmax_powers(x, rounding), rounding, unit)
    elif (item(node), rounding) == (2, Rounding.FLOAT) and lanes >= 8 and _computes(x.tensor_scale):
        way = {"step": x.tensor_scale}
    else:
        powers = integer.softmax_powers(x, rounding)
        if rounding is Rounding.TFLITE and item(node) == 2:
            powers = np.concatenate([powers, integer.softmax_reciprocals()])
        way = {"powers": builder.constant(powers, np.int32)}
    emit_rows(builder, "softmax", node, unit=unit, output=fields.output(node, rounding), **way)


def _tabled(builder: Builder, powers: Array, rounding: Rounding, unit: float) -> Fields:
    terms = (powers if rounding is Rounding.FLOAT else fixed_point.shift_right(powers, 12))[::-1]
    planes = np.stack([terms >> bit for bit in range(0, int(terms.max()).bit_length(), 8)])
    return {
        "powers": builder.constant(powers[::-1], np.int32),
        "planes": builder.constant(planes ^ 128, np.uint8),
        "plane_count": len(planes),
        "reach": np.count_nonzero(powers * unit > 0.49 * powers[0]),  # no sum is under powers[0]
    }


def _computes(step: float) -> bool:
    """Whether no power lies so near a tie that the kernel's series could round it otherwise.

    Nine squarings make 512 times the series' relative error: its roundings and its next term.
    """
    x = np.arange(1 << 16) * step
    powers = np.exp(-x) * integer.SOFTMAX_ONE
    errors = powers * 512 * (2.0**-51 + 2 * (x / 512) ** 6 / 720)
    return x[-1] <= MOST_COMPUTED and bool(np.all(np.abs(powers % 1 - 0.5) > errors))
