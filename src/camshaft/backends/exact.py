"""The nodes that an NPU would accept and then round: it takes FP16 for float32 and for integers."""

from camshaft.ir import FLOAT, INDEX, Graph, Node, exact, ops
from camshaft.passes.sentinels import HUGE, is_huge
from camshaft.passes.weights import is_layer
from camshaft.quantize.unquantized import FEW_CONSTANTS

INTEGERS = "it works on integers, which must stay exact"
INDICES = "its indices are computed while the model runs"
FLOATS = "it holds a size, an index, an offset or a sentinel, which needs float32"


def exact_nodes(core: Graph) -> dict[Node, str]:
    """The nodes that must stay exact, and why. Floats count only if `core` is quantized or FP16."""
    found: dict[Node, str] = {}
    labels = set[Node]()  # an ArgMax's int32 results, which the NPU makes and moves exactly
    for node in core.operations:
        moved = isinstance(node.op, ops.Movement) and labels.issuperset(node.inputs)
        if moved or isinstance(node.op, ops.ArgMax):
            labels.add(node)
        elif isinstance(node.op, ops.Indexing):
            found[node] = INDICES
        elif _has_integers(node) and not isinstance(node.op, ops.Opaque):
            found[node] = INTEGERS
    narrowed = any(x.element.quantized or x.element.dtype == "f2" for x in core.nodes)
    return dict.fromkeys(_wide_floats(core) if narrowed else (), FLOATS) | found


def serving_indices(graph: Graph) -> set[Node]:
    """The int32 nodes whose values are only ever indices, or are made into them."""
    found, outputs = set[Node](), set(graph.outputs.values())
    for node in reversed(graph.operations):
        serves = (x in found or node not in x.data for x in graph.readers[node])
        plain = isinstance(node.op, ops.Exact | ops.Movement | ops.Convert)
        if plain and node.element == INDEX and node not in outputs and all(serves):
            found.add(node)
    return found


def _has_integers(node: Node) -> bool:
    return any(exact.is_plain_integer(x.element) for x in (node, *node.inputs))


def _wide_floats(core: Graph) -> list[Node]:
    """Float32 arithmetic that is joined to a cast, a sentinel or a small input, short of a layer.

    Other float32 nodes are those that an imported model left so, and FP16 serves them.
    """

    def is_arithmetic(node: Node) -> bool:
        in_float = FLOAT in (x.element for x in node.inputs)
        passes = isinstance(node.op, ops.Convert | ops.Indexing | ops.Opaque) or is_layer(node)
        return in_float and not passes

    def is_origin(x: Node) -> bool:
        small_input = isinstance(x.op, ops.Input) and x.element == FLOAT and x.size <= FEW_CONSTANTS
        return small_input or is_huge(x) or (isinstance(x.op, ops.Convert) and _has_integers(x))

    def neighbours(node: Node) -> tuple[Node, ...]:
        return (*node.inputs, *core.readers[node])

    arithmetic = [node for node in core.operations if is_arithmetic(node)]
    found = [x for x in arithmetic if any(map(is_origin, neighbours(x))) or _needs_float32(x)]
    left = set(arithmetic).difference(found)
    for node in found:
        joined = [x for x in dict.fromkeys(neighbours(node)) if x in left]
        left.difference_update(joined)
        found += joined
    return found


def _needs_float32(node: Node) -> bool:
    return ops.is_pinned(node.op) or (isinstance(node.op, ops.Pad) and abs(node.op.value) >= HUGE)
