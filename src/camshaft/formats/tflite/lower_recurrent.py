"""The fused LSTM of a float model, unrolled over its sequence from a zero state."""

import numpy as np

from camshaft.formats.tflite.call import CLAMPS, TfliteCall, clipped, lowers, require
from camshaft.ir import Node, build
from camshaft.ir.build import binary, unary

# The operator's inputs. Each group has the input, forget, cell and output gates, in that order.
INPUT_WEIGHTS, STATE_WEIGHTS, BIASES = range(1, 5), range(5, 9), range(12, 16)
EXTRAS = (9, 10, 11, 16, 17, 20, 21, 22, 23)  # peepholes, projection and layer normalisation


@lowers("UNIDIRECTIONAL_SEQUENCE_LSTM")
def _lstm(call: TfliteCall) -> Node:
    plain = call.has(1) and not any(map(call.has, EXTRAS))
    require(plain and not call.option("diagonalRecurrentTensors"), "it is not a plain LSTM")
    require(call.activation in ("TANH", *CLAMPS), f"it has a fused {call.activation}")

    def activate(x: Node) -> Node:
        return unary("tanh", x) if call.activation == "TANH" else clipped(x, call.clamp)

    time = 0 if call.option("timeMajor") else 1
    gates = [
        build.dense(call.real(), call.real_values(weights), call.real_values(bias))
        for weights, bias in zip(INPUT_WEIGHTS, BIASES, strict=True)
    ]
    feedback = [call.real_values(index) for index in STATE_WEIGHTS]
    limit = call.option("cellClip") or np.inf
    outputs: list[Node] = []
    cells: list[Node] = []
    for step in range(gates[0].shape[time]):
        sums = [build.take(gate, time, [step]) for gate in gates]
        if outputs:
            products = (build.dense(outputs[-1], matrix) for matrix in feedback)
            sums = [binary("add", *pair) for pair in zip(sums, products, strict=True)]
        admit, keep, candidate, emit = sums
        cell = binary("mul", unary("sigmoid", admit), activate(candidate))
        if cells:
            cell = binary("add", binary("mul", unary("sigmoid", keep), cells[-1]), cell)
        cells.append(clipped(cell, (-limit, limit)))
        outputs.append(binary("mul", unary("sigmoid", emit), activate(cells[-1])))
    return build.concat(outputs, time)
