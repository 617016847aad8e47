"""Along which axes each node can be tiled, and its halo there."""

from collections.abc import Mapping
from typing import TypeAlias

from camshaft.ir import Graph, Node, build, integer, ops

ROWS, COLUMNS = DIRECTIONS = 0, 1

Halos: TypeAlias = Mapping[Node, tuple[ops.Halo | None, ...]]
"""For each direction; None where the node cannot be cut."""


def tiled_operands(node: Node) -> tuple[Node, ...]:
    """The operands that are cut with the node: all but weights and biases."""
    return tuple(x for i, x in enumerate(node.inputs) if node.op.role(i) is not ops.Role.WEIGHTS)


def find_halos(graph: Graph) -> Halos:
    """Each node's halos. Axes are followed through transposes, so NCHW edges can be cut too."""
    axes: dict[Node, tuple[int, ...]] = {}
    found = {}
    for node in graph.nodes:
        op, moving = node.op, [x for x in tiled_operands(node) if not x.constant]
        theirs = axes[max(moving, key=lambda x: x.size)] if moving else (1, 2)
        if not moving and any(_to_nhwc(reader) for reader in graph.readers[node]):
            own: tuple[int, ...] = (2, 3)
        elif not moving or _to_nhwc(node) or isinstance(op, ops.SPATIAL | ops.Reshape | ops.Opaque):
            own = (1, 2)
        elif isinstance(op, ops.Transpose):
            own = tuple(op.perm.index(axis) if axis < node.rank else axis for axis in theirs)
        else:
            own = theirs
        axes[node] = own
        alike = moving and all(axes[x] == theirs and x.size for x in moving) and _is_exact(node)
        found[node] = tuple(
            _halo(node, axis, operand_axis)
            if alike and axis < node.rank and operand_axis < moving[0].rank and node.shape[axis] > 1
            else None
            for axis, operand_axis in zip(own, theirs, strict=True)
        )
    return found


def _to_nhwc(node: Node) -> bool:
    return node.op == ops.Transpose(build.TO_NHWC)


def _is_exact(node: Node) -> bool:
    """A float kernel's last bit may depend on where in the tensor a value lies."""
    fixed = all(x.constant for x in node.inputs[len(tiled_operands(node)) :])
    picks = isinstance(node.op, ops.Movement | ops.Convert | ops.ArgMax)
    return fixed and node.size > 0 and (picks or integer.is_integer(node))


def _halo(node: Node, axis: int, operand_axis: int) -> ops.Halo | None:
    halo = node.op.halo(node, axis)
    # The planners take every operand to be cut.
    planned = not isinstance(node.op, ops.MatMul | ops.Attention | ops.GridSample)
    return halo if planned and halo and halo.operand_axis == operand_axis else None
