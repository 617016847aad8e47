"""RNN, GRU and LSTM, unrolled. The inputs' share of every step is one product before the loop."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from camshaft.formats.onnx.call import NoFormError, OnnxCall, Result, lowers
from camshaft.formats.onnx.lower.linear import dense
from camshaft.formats.onnx.lower.movement import pick, reshaped
from camshaft.formats.onnx.values import Known
from camshaft.ir import Array, Node, build
from camshaft.ir.build import binary

MOST_STEPS = 256

Activation = Callable[[Node], Node]
State = tuple[Node, ...]

# The names that ONNX allows here, with the parameters that each takes from the node's lists.
ACTIVATIONS = {
    "Relu": (),
    "Tanh": (),
    "Sigmoid": (),
    "Softsign": (),
    "Softplus": (),
    "Elu": ("alpha",),
    "LeakyRelu": ("alpha",),
    "ThresholdedRelu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
}


@dataclass(frozen=True)
class _Cell:
    """One direction of a layer. A step takes its share of the input, and the states."""

    call: OnnxCall
    recurrence: Known
    bias: Array
    peepholes: Array | None
    activations: list[Activation]

    def gate(self, which: int, x: Node) -> Node:
        if limit := self.call.get("clip", None):
            x = build.unary("clip", x, -limit, limit)
        return self.activations[which](x)

    def recur(self, hidden: Node, first: int, count: int) -> Node:
        """The recurrent share of `count` gates."""
        rows = slice(first * hidden.shape[1], (first + count) * hidden.shape[1])
        return dense(hidden, self.recurrence.moved(lambda x: x[rows]), Known(self.bias[rows]))

    def rnn(self, x: Node, hidden: Node) -> State:
        return (self.gate(0, binary("add", x, self.recur(hidden, 0, 1))),)

    def gru(self, x: Node, hidden: Node) -> State:
        size = hidden.shape[1]
        gates = binary("add", build.take(x, 1, range(2 * size)), self.recur(hidden, 0, 2))
        update, reset = _split(self.gate(0, gates), 2)
        if self.call.get("linear_before_reset", 0):
            past = binary("mul", reset, self.recur(hidden, 2, 1))
        else:
            past = self.recur(binary("mul", reset, hidden), 2, 1)
        new = self.gate(1, binary("add", _split(x, 3)[2], past))
        return (binary("add", new, binary("mul", update, binary("sub", hidden, new))),)

    def lstm(self, x: Node, hidden: Node, cell: Node) -> State:
        *gates, new = _split(binary("add", x, self.recur(hidden, 0, 4)), 4)

        def opened(index: int, state: Node) -> Node:
            if self.peepholes is None:
                return self.gate(0, gates[index])
            peep = binary("mul", state, np.split(self.peepholes, 3)[index])
            return self.gate(0, binary("add", gates[index], peep))

        admit = opened(0, cell)
        keep = binary("sub", 1, admit) if self.call.get("input_forget", 0) else opened(2, cell)
        cell = binary("add", binary("mul", keep, cell), binary("mul", admit, self.gate(1, new)))
        return binary("mul", opened(1, cell), self.activations[2](cell)), cell


# The step, the default activations, and the inputs that hold the first states.
KINDS: dict[str, tuple[Callable[..., State], list[str], tuple[int, ...]]] = {
    "RNN": (_Cell.rnn, ["Tanh"], (5,)),
    "GRU": (_Cell.gru, ["Sigmoid", "Tanh"], (5,)),
    "LSTM": (_Cell.lstm, ["Sigmoid", "Tanh", "Tanh"], (5, 6)),
}


def _split(x: Node, count: int) -> list[Node]:
    return [build.take(x, 1, part) for part in np.split(np.arange(x.shape[1]), count)]


def _stack(parts: list[Node]) -> Node:
    return build.concat([build.reshape(part, (1, *part.shape)) for part in parts], 0)


def _activations(call: OnnxCall, defaults: list[str]) -> Iterator[Activation]:
    lists = {key: iter(call.get(f"activation_{key}", ())) for key in ("alpha", "beta")}
    by_lower_case = {name.lower(): name for name in ACTIVATIONS}
    for given in call.get("activations", defaults):
        if (name := by_lower_case.get(given.lower())) is None:
            raise NoFormError(f"it uses the activation {given}")
        taken = {key: next(lists[key], None) for key in ACTIVATIONS[name]}
        inner = replace(call, attributes={k: v for k, v in taken.items() if v is not None})
        yield partial(inner.lower, name)


def _of_direction(weights: Known, direction: int) -> Known:
    return weights.moved(lambda part: part[direction])


def _first_state(call: OnnxCall, at: int, direction: int, shape: tuple[int, int]) -> Node:
    if not call.has(at):
        return build.constant(np.zeros(shape))
    return reshaped(pick(call.value(at), call.get("layout", 0), [direction]), shape).node


@lowers(*KINDS)
def _recurrent(call: OnnxCall) -> list[Result]:
    step, defaults, state_inputs = KINDS[call.op_type]
    batch_first = call.get("layout", 0)
    x = build.move_axis(call.node(), batch_first, 0)
    steps, batch, _ = x.shape
    if steps > MOST_STEPS:
        raise NoFormError(f"it has {steps} steps, and at most {MOST_STEPS} are unrolled")
    if any(length != steps for length in call.ints(4, "sequence_lens", [])):
        raise NoFormError("its sequences end early")
    weights, recurrence = call.known(1, "W"), call.known(2, "R")
    directions, rows, size = recurrence.shape
    biases = call.array(3, "B", np.zeros((directions, 2 * rows)))
    activations = list(_activations(call, defaults * directions))
    sequences, ends = [], []
    for direction in range(directions):
        cell = _Cell(
            call,
            _of_direction(recurrence, direction),
            biases[direction, rows:],
            call.array(7, "P")[direction] if call.has(7) else None,
            activations[direction * len(defaults) :],
        )
        shares = dense(x, _of_direction(weights, direction), Known(biases[direction, :rows]))
        state = tuple(_first_state(call, at, direction, (batch, size)) for at in state_inputs)
        order = -1 if direction or call.get("direction", "") == "reverse" else 1
        hidden = []
        for time in range(steps)[::order]:
            state = step(cell, build.reshape(build.take(shares, 0, [time]), (batch, rows)), *state)
            hidden.append(state[0])
        sequences.append(_stack(hidden[::order]))
        ends.append(state)
    every = build.transpose(_stack(sequences), (2, 1, 0, 3) if batch_first else (1, 0, 2, 3))
    last = (build.move_axis(_stack(list(x)), 0, batch_first) for x in zip(*ends, strict=True))
    return [every, *last]
