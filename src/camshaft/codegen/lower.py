"""Choosing kernels for each node. A node that has none is handed to the caller."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from camshaft.aligned import ALIGNMENT
from camshaft.codegen import (
    arithmetic,
    bottleneck,
    convolutions,
    float_layers,
    matmul,
    max_pool,
    movement,
    norms,
    plain,
    sampling,
    softmax,
)
from camshaft.codegen.fields import is_activation, item
from camshaft.codegen.isa import Isa
from camshaft.codegen.prepare import Lookup, is_known, is_table, prepare
from camshaft.codegen.program import Builder, Planner, Program, Tuning, round_up
from camshaft.codegen.unquantized import for_kernels
from camshaft.ir import FLOAT, Graph, Node, Rounding, integer, ops, rewrite, walk
from camshaft.memory import plan_arena

Lowering = Callable[[Builder, Node, Any], None]


def lower(
    graph: Graph, isa: Isa, plan: Planner = plan_arena, tuning: Tuning | None = None
) -> Program:
    graph = rewrite(prepare(graph), bottleneck.in_tiles)
    if graph.rounding is Rounding.FLOAT and not isa.across:
        graph = rewrite(graph, convolutions.on_bytes)
    builder = Builder(graph, isa, tuning or Tuning())
    for node in graph.operations:
        builder.label = graph.names[node]
        if not node.size:
            builder.result(node)
        elif node in builder.absorbed:
            builder.values[node] = builder.values[builder.absorbed[node]]
        elif lowering := _lowering(node):
            emit = partial(lowering, builder, node, node.op)
            if matmul.is_viewed(builder, node):
                matmul.view(builder, node, emit)
            else:
                emit()
        else:
            _host(builder, node, node.op)
        movement.deliver(builder, node)
    return builder.build(plan)


def unsupported(node: Node) -> str | None:
    """Says why no kernel runs this node, so that it needs the caller's callback."""
    if isinstance(node.op, ops.Opaque):
        return node.op.reason
    if not node.inputs or _lowering(node) or is_known(node) or is_table(node):
        return None
    is_attention = isinstance(node.op, ops.Attention)
    if replacement := node.op.decompose(node) if is_attention else for_kernels(node):
        return next(filter(None, map(unsupported, walk([replacement], node.inputs))), None)
    return "no kernel takes its types"


def _lowering(node: Node) -> Lowering | None:
    rows = (row for row in _LOWERINGS if isinstance(node.op, row[0]))
    return next((lowering for _, fits, lowering in rows if fits(node)), None)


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
    fixed = weights.constant and bias.constant and weights.element.dtype.itemsize == 1
    return is_activation(x) and is_activation(node) and fixed and integer.is_integer(node)


def _comparable(node: Node) -> bool:
    return node.inputs[0].element == FLOAT or is_activation(node.inputs[0])


def _convertible(node: Node) -> bool:
    """Any other Convert of a quantized tensor is a table."""
    (x,) = node.inputs
    if x.element.quantized:
        return is_activation(x) and (
            node.element == FLOAT or (is_activation(node) and item(x) + item(node) > 2)
        )
    return not node.element.quantized or item(node) <= 2


# A node takes the first row that is for its operator and whose check it passes.
_LOWERINGS: tuple[tuple[type[ops.Op], Callable[[Node], bool], Lowering], ...] = (
    (Lookup, _always, arithmetic.lookup),
    (ops.ArgMax, _comparable, arithmetic.argmax),
    (ops.ArgMax, plain.has_one_type, plain.argmax),
    (ops.AveragePool, _all_integer, arithmetic.average_pool),
    (ops.Bilinear, _all_integer, arithmetic.bilinear),
    (ops.Binary, _all_integer, arithmetic.binary),
    (ops.Binary, plain.is_pointwise, plain.pointwise),
    (ops.Concat, _always, movement.concat),
    (ops.Conv, _integer_conv, convolutions.conv),
    (ops.Conv, float_layers.is_layer, float_layers.conv),
    (ops.ConvTranspose, _integer_conv, convolutions.conv_transpose),
    (ops.ConvTranspose, float_layers.is_layer, float_layers.conv_transpose),
    (ops.Convert, _convertible, arithmetic.convert),
    (ops.Exact, plain.is_pointwise, plain.pointwise),
    (ops.Exact, plain.is_reduction, plain.reduce),
    (ops.Gather, _always, movement.gather),
    (ops.GatherElements, plain.has_indices, movement.gather_elements),
    (ops.GridSample, sampling.is_sampling, sampling.grid_sample),
    (ops.InstanceNorm, _all_integer, norms.instance_norm),
    (ops.LayerNorm, _all_integer, norms.layer_norm),
    (ops.MatMul, _all_integer, matmul.lower),
    (ops.MatMul, plain.is_float, float_layers.matmul),
    (ops.MaxPool, _comparable, max_pool.lower),
    (ops.NonMaxSuppression, plain.has_one_type, plain.suppress),
    (ops.Pad, _always, movement.pad),
    (ops.Reduce, _all_integer, arithmetic.reduce),
    (ops.Reduce, plain.is_reduction, plain.reduce),
    (ops.Reshape, _always, movement.reshape),
    (ops.Scatter, sampling.is_scatter, sampling.scatter),
    (ops.Select, plain.is_pointwise, plain.pointwise),
    (ops.Slice, _always, movement.slice_),
    (ops.Softmax, _all_integer, softmax.lower),
    (ops.Take, plain.has_indices, movement.take),
    (ops.TopK, plain.has_one_type, plain.top_k),
    (ops.Transpose, _always, movement.transpose),
    (ops.Unary, _all_integer, arithmetic.spline),
    (ops.Unary, plain.is_pointwise, plain.pointwise),
    (ops.Upsample, _always, movement.upsample),
)
