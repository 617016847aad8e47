"""Choosing kernels for each node. A node that has none is handed to the caller."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np

from camshaft.codegen import arithmetic, bottleneck, convolutions, matmul, movement
from camshaft.codegen.fields import is_activation, item
from camshaft.codegen.isa import Isa
from camshaft.codegen.prepare import Lookup, prepare
from camshaft.codegen.program import ALIGNMENT, Builder, Planner, Program, Tuning, round_up
from camshaft.ir import FLOAT, Graph, Node, integer, ops, rewrite
from camshaft.memory import plan_arena


def lower(
    graph: Graph, isa: Isa, plan: Planner = plan_arena, tuning: Tuning | None = None
) -> Program:
    graph = rewrite(prepare(graph), bottleneck.in_bands)
    builder = Builder(graph, isa, tuning or Tuning())
    for node in graph.operations:
        builder.label = graph.names[node]
        if not node.size:
            builder.result(node)
        elif node in builder.absorbed:
            builder.values[node] = builder.values[builder.absorbed[node]]
        elif not unsupported(node):
            _LOWERINGS[type(node.op)][1](builder, node, node.op)
            if isinstance(node.op, Lookup | ops.Binary):
                builder.elementwise[node] = len(builder.steps) - 1
        else:
            _host(builder, node, node.op)
        movement.deliver(builder, node)
    return builder.build(plan)


def unsupported(node: Node) -> str | None:
    """Says why no kernel runs this node, so that it needs the caller's callback."""
    if isinstance(node.op, ops.Opaque):
        return node.op.reason
    if not isinstance(node.op, ops.Concat) and not all(x.size for x in node.inputs):
        return "one of its operands is empty"
    if type(node.op) not in _LOWERINGS or not _LOWERINGS[type(node.op)][0](node):
        return "no kernel takes its types"
    return None


def _host(builder: Builder, node: Node, op: ops.Op) -> None:
    """The caller is given the operands that are not constant."""
    operands = [x for x in node.inputs if not x.constant]
    *offsets, size = accumulate((round_up(x.nbytes, ALIGNMENT) for x in operands), initial=0)
    staged = builder.scratch(size)
    for x, offset in zip(operands, offsets, strict=True):
        builder.copy(builder.exact(x), staged + offset, x.nbytes)
    builder.emit(
        "host",
        1,
        x=staged,
        y=builder.result(node),
        offsets=builder.constant(offsets, np.int64),
        node=len(builder.host_nodes),
        count=len(operands),
    )
    builder.host_nodes.append(node)


def _always(node: Node) -> bool:
    return True


def _all_integer(node: Node) -> bool:
    alike = all(is_activation(x) and x.element.dtype == node.element.dtype for x in node.inputs)
    return alike and is_activation(node) and integer.has_integer_form(node.op)


def _integer_conv(node: Node) -> bool:
    x, weights, bias = node.inputs
    alike = is_activation(x) and is_activation(node) and x.element.dtype == node.element.dtype
    fixed = weights.constant and bias.constant and weights.element.dtype.itemsize == 1
    return alike and fixed and integer.is_integer(node)


def _comparable(node: Node) -> bool:
    return node.inputs[0].element == FLOAT or is_activation(node.inputs[0])


def _convertible(node: Node) -> bool:
    """Rounding a double to a half by way of a float would round twice."""
    (x,) = node.inputs
    if x.element.quantized:
        return is_activation(x) and (node.element == FLOAT or (item(x) > 1 and is_activation(node)))
    if node.element.quantized:
        return node.element.dtype.itemsize <= 2
    return (x.element.dtype.name, node.element.dtype.name) != ("float64", "float16")


_LOWERINGS: dict[
    type[ops.Op], tuple[Callable[[Node], bool], Callable[[Builder, Node, Any], None]]
] = {
    Lookup: (_always, arithmetic.lookup),
    ops.ArgMax: (_comparable, arithmetic.argmax),
    ops.AveragePool: (_all_integer, arithmetic.average_pool),
    ops.Bilinear: (_all_integer, arithmetic.bilinear),
    ops.Binary: (_all_integer, arithmetic.binary),
    ops.Concat: (_always, movement.concat),
    ops.Conv: (_integer_conv, convolutions.conv),
    ops.ConvTranspose: (_integer_conv, convolutions.conv_transpose),
    ops.Convert: (_convertible, arithmetic.convert),
    ops.Gather: (_always, movement.gather),
    ops.LayerNorm: (_all_integer, arithmetic.layer_norm),
    ops.MatMul: (_all_integer, matmul.lower),
    ops.MaxPool: (_comparable, movement.max_pool),
    ops.Pad: (_always, movement.pad),
    ops.Reduce: (_all_integer, arithmetic.reduce),
    ops.Reshape: (_always, movement.reshape),
    ops.Slice: (_always, movement.slice_),
    ops.Softmax: (_all_integer, arithmetic.softmax),
    ops.Transpose: (_always, movement.transpose),
    ops.Upsample: (_always, movement.upsample),
}
