"""Attention: two products, and the steps between them that turn scores into weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from camshaft.ir import integer
from camshaft.ir.graph import Node, ValueId, walk
from camshaft.ir.ops.base import Coupling, Halo, IntegerForm, Op, Role, Work
from camshaft.ir.ops.movement import Reshape
from camshaft.ir.types import Array, Element, Rounding, Shape

Value = TypeVar("Value")


@dataclass(frozen=True)
class Step:
    """A node of the decomposition. An operand is an input's index, or None for the step before."""

    op: Op
    operands: tuple[int | None, ...]
    element: Element
    sources: tuple[str, ...] = field(compare=False)
    id: ValueId = field(compare=False, repr=False)

    def op_for(self, shape: Shape) -> Op:
        """A Reshape only regroups the heads, so it serves any number of rows."""
        return Reshape(self.op.dims[:-2] + shape[-2:]) if isinstance(self.op, Reshape) else self.op


@dataclass(frozen=True)
class Attention(Op):
    """f(Q K) V. Inputs: queries [..., m, d], keys [..., d, n], values [..., n, e], and f's others.

    f works row by row; it is usually a scale, a mask and a softmax. `body` is the first product,
    f and the second product, each with its type, so that the decomposition keeps every bit.
    """

    body: tuple[Step, ...]

    integer_form = IntegerForm.STORED  # `pick` runs each step in its own type
    work = Work.SOFTMAX

    def _run(self, inputs: Sequence[Value], run: Callable[..., Value]) -> Value:
        last = inputs[0]
        for step in self.body:
            last = run(step, *(last if index is None else inputs[index] for index in step.operands))
        return last

    def shape(self, *inputs: Shape) -> Shape:
        return self._run(inputs, lambda step, *shapes: step.op_for(shapes[0]).shape(*shapes))

    def role(self, index: int) -> Role:
        step = next(step for step in self.body if index in step.operands)
        return step.op.role(step.operands.index(index))

    def evaluate(self, *inputs: Array) -> Array:
        return self._run(inputs, lambda step, *given: step.op_for(given[0].shape).evaluate(*given))

    def pick(self, node: Node, rounding: Rounding, *stored: Array) -> Array:
        values = dict(zip(node.inputs, stored, strict=True))
        for x in walk([self.decompose(node)], node.inputs):
            values[x] = integer.evaluate(x, [values[y] for y in x.inputs], rounding)
        return values[x]

    def gradient(self, index: int, gradient: Array, y: Array, inputs: Sequence[Array]) -> Any:
        tape: list[tuple[Step, Op, tuple[Array, ...], Array]] = []

        def forward(step: Step, *given: Array) -> Array:
            op = step.op_for(given[0].shape)
            tape.append((step, op, given, op.evaluate(*given)))
            return tape[-1][3]

        self._run(inputs, forward)
        for step, op, given, result in reversed(tape):
            wanted = index if index in step.operands else None
            places = [place for place, x in enumerate(step.operands) if x == wanted]
            gradient = np.sum([op.gradient(i, gradient, result, given) for i in places], axis=0)
            if wanted is not None:
                break
        return gradient

    def coupling(self, node: Node) -> Coupling:
        channels = np.arange(node.shape[-1])
        return {2: (channels, channels)}

    def halo(self, node: Node, axis: int) -> Halo | None:
        """Where the heads are regrouped, the operands share only their last two axes."""
        if axis == node.rank - 2:
            return Halo(axis, -2, whole=(1, 2))
        regrouped = any(isinstance(step.op, Reshape) for step in self.body)
        return None if regrouped or axis == node.rank - 1 else Halo(axis, axis)

    def macs(self, *inputs: Shape) -> int:
        queries, keys, values = inputs[:3]
        weights = (*self.shape(*inputs)[:-1], keys[-1])
        return self.body[0].op.macs(queries, keys) + self.body[-1].op.macs(weights, values)

    def decompose(self, node: Node) -> Node:
        def made(step: Step, *inputs: Node) -> Node:
            return Node(
                step.op_for(inputs[0].shape), inputs, step.element, step.sources, id=step.id
            )

        product = self._run(node.inputs, made)
        return replace(node, op=product.op, inputs=product.inputs)
