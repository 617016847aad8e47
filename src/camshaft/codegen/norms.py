"""Lowering LayerNorm and InstanceNorm."""

import numpy as np

from camshaft.codegen import fields
from camshaft.codegen.arithmetic import GRAIN_VALUES
from camshaft.codegen.fields import Fields, is_byte, item
from camshaft.codegen.program import Builder
from camshaft.ir import Node, Rounding, ops

MOST_NARROWED = 1 << 15  # values in a row: a longer one takes doubles


def layer_norm(builder: Builder, node: Node, op: ops.LayerNorm) -> None:
    count, x = node.shape[-1], builder.operand(node.inputs[0])
    arguments = _common(node, op, count)
    if reader := _narrowing(builder, node):
        arguments["narrowing"] = node.element.tensor_scale / reader.element.tensor_scale
        arguments["narrowed"] = fields.output(reader, Rounding.FLOAT)
        builder.absorbed[reader] = node
    y = builder.values[node] = builder.scratch((reader or node).nbytes)
    builder.emit("layer_norm", node.size // count, -(-GRAIN_VALUES // count), x=x, y=y, **arguments)


def instance_norm(builder: Builder, node: Node, op: ops.InstanceNorm) -> None:
    images, height, width, channels = node.shape
    builder.emit(
        "instance_norm",
        images * -(-channels * item(node) // (4 * builder.isa.lanes)),
        x=builder.operand(node.inputs[0]),
        y=builder.result(node),
        channels=channels,
        **_common(node, op, height * width),
    )


def _common(node: Node, op: ops.Norm, count: int) -> Fields:
    floor = np.float32(op.epsilon * (count / node.inputs[0].element.tensor_scale) ** 2)
    unit = np.float32(1 / node.element.tensor_scale)
    spread = {"count": count, "floor": float(floor), "unit": float(unit)}
    return {"spread": spread, "output": fields.output(node, Rounding.FLOAT)}


def _narrowing(builder: Builder, node: Node) -> Node | None:
    """The Convert from 16 bits to 8 that alone reads it. Its rows are read in whole blocks."""
    reader, *others = builder.graph.readers[node] or [node]
    alone = not others and node not in builder.graph.outputs.values()
    narrows = isinstance(reader.op, ops.Convert) and item(node) == 2 and is_byte(reader)
    fits = node.shape[-1] % (2 * builder.isa.lanes) == 0 and node.shape[-1] < MOST_NARROWED
    return reader if alone and narrows and fits and builder.rounding is Rounding.FLOAT else None
