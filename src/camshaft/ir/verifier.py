"""The checker of a graph's types. Shapes are checked as each node is made."""

import numpy as np

from camshaft.ir import integer, ops
from camshaft.ir.exact import INT64, is_plain_integer
from camshaft.ir.graph import Graph, Node
from camshaft.ir.printer import format_node
from camshaft.ir.types import BOOL, FLOAT, INDEX


class InvalidGraphError(AssertionError):
    """A fault of Camshaft's or of a back end's, and never of the user's model."""


def verify(graph: Graph, made_by: str, given: Graph | None = None) -> Graph:
    """Gives the graph back, or raises an error that names its maker and its fault.

    The maker answers only for what it made of a `given` graph that had no fault.
    """
    if graph is not given and (fault := find_fault(graph)) and not (given and find_fault(given)):
        raise InvalidGraphError(f"After {made_by}, {fault}")
    return graph


def find_fault(graph: Graph) -> str | None:
    """What is wrong with the first wrong node, above its operands and the node as text."""
    for node in graph.nodes:
        if fault := _tensor_fault(node, graph) or (node.inputs and _operator_fault(node)):
            lines = (format_node(x, graph.names) for x in dict.fromkeys((*node.inputs, node)))
            return "\n  ".join([f"{fault}:", *lines])
    return None


def _tensor_fault(node: Node, graph: Graph) -> str | None:
    element = node.element
    if isinstance(node.op, ops.Input) and node not in graph.inputs:
        return "a node reads an input that is not the graph's"
    if node.constant and node.value.dtype != element.dtype:
        return f"a constant holds {node.value.dtype} values"
    if element.quantized and element.dtype.kind not in "iu":
        return "a quantized tensor holds no integers"
    counts = {len(x) for x in (element.scale, element.zero_point) if isinstance(x, tuple)}
    if counts and (not node.constant or counts != set(node.shape[:1])):
        return "there are several scales, but not one for each row of a constant"
    return None


def _operator_fault(node: Node) -> str | None:
    op, values = node.op, node.operands(ops.Role.VALUE)
    if isinstance(op, ops.Convert | ops.Opaque | ops.Attention):
        return None
    if any(x.element not in (INDEX, INT64) for x in node.operands(ops.Role.INDEX)):
        return "an index is not a plain integer of 32 or 64 bits"
    if isinstance(op, ops.Exact):
        masks = all(x.element == BOOL for x in node.operands(ops.Role.MASK))
        if not masks or not all(is_plain_integer(x.element) for x in values):
            return "exact arithmetic is given what may have been rounded"
    keeps_integers = isinstance(op, ops.Exact | ops.Movement | ops.Indexing | ops.ArgMax)
    keeps_integers |= isinstance(op, ops.NonMaxSuppression)
    if not keeps_integers and any(is_plain_integer(x.element) for x in (node, *values)):
        return "plain integers are given to arithmetic that rounds"
    if op.integer_form is ops.IntegerForm.RESCALES and integer.is_integer(node):
        return _integer_fault(node, values)
    # Any other quantized node works on the real values, unless it only picks stored ones.
    *types, result = (
        FLOAT if x.element.quantized and not integer.only_picks(op) else x.element
        for x in (*node.inputs, node)
    )
    if len({x for index, x in enumerate(types) if op.role(index) is ops.Role.VALUE}) > 1:
        return "the operands' types differ"
    if result != op.element(*types):
        return "the result's type does not follow from the operands'"
    return None


def _integer_fault(node: Node, values: tuple[Node, ...]) -> str | None:
    if isinstance(node.op, ops.MatMul) and values[1].element.dtype == np.int8:
        values = values[:1]  # an NPU may read the right side as it does weights
    if isinstance(node.op, ops.Softmax) and node.element.dtype == np.int16:
        values = ()  # an NPU may give the probabilities of 8-bit logits at 16 bits
    if any(x.element.dtype != node.element.dtype for x in values):
        return "an integer node changes the width, which only a Convert may"
    dtypes = [x.element.dtype for x in node.operands(ops.Role.WEIGHTS)]
    if dtypes and (dtypes[0] != np.int8 or dtypes[1] not in (np.int32, np.int64)):
        return "a layer's weights are not int8, or its bias is not int32 or int64"
    return None
