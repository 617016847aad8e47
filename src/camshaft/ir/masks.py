"""The inputs that may hold -inf."""

from camshaft.ir import ops
from camshaft.ir.graph import Graph, Node


def additive_masks(graph: Graph) -> tuple[str, ...]:
    return tuple(x.name for x in graph.inputs if _is_additive_mask(graph, x))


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
