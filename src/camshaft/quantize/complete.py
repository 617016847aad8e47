"""What a quantized model leaves in float, as quantization-aware training does beside its layers."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import numpy as np

from camshaft.ir import FLOAT, Element, Graph, Node, build, ending_in, ops, rewrite
from camshaft.ir.rules import Guard, Outcome, Uses, rule
from camshaft.passes.driver import in_integers
from camshaft.passes.weights import has_trained_weights
from camshaft.quantize.draft import made_up
from camshaft.quantize.scales import integer_nodes
from camshaft.quantize.statistics import Statistics, activations


def left_in_float(graph: Graph) -> list[Node]:
    """The nodes that could be quantized. An output's transpose is the caller's."""
    ends = (y.behind(ops.Convert) for y in graph.outputs.values())
    callers = {y for y in ends if isinstance(y.op, ops.Transpose)}
    return [node for node in integer_nodes(graph, set(activations(graph))) if node not in callers]


def reopened(graph: Graph, legal: Callable[[Graph], Graph], check_support: Guard) -> Graph:
    """Puts back in float each integer node that the target can only run in several steps.

    Those are then decomposed, and their inner tensors calibrated, like the rest of what is left.
    """

    @rule(guard=in_integers)
    def in_float(
        node: Node, op: ops.Unary | ops.Binary | ops.Reduce | ops.AveragePool, _: Uses
    ) -> Outcome:
        if not check_support(node):
            return None
        reals = [
            build.constant(x.real) if x.constant else build.convert(x, FLOAT) for x in node.inputs
        ]
        fed = [x if x.constant else build.placeholder(str(i), x.shape) for i, x in enumerate(reals)]
        alone = replace(node, inputs=tuple(fed), element=FLOAT)
        steps = legal(Graph(tuple(x for x in fed if not x.constant), {"result": alone}))
        if any(map(check_support, steps.operations)):
            return "its float form is unsupported too"
        return build.convert(alone.on(*reals), node.element)

    return legal(rewrite(graph, in_float))


def sharing_quantizers(graph: Graph, statistics: Mapping[Node, Statistics]) -> Graph:
    """Gives a tensor's trained quantizer to its other readers too, such as a residual sum.

    They would otherwise need a second scale, from which the layer's input is rounded again. They
    get one only where the trained range clips more than that would cost.
    """
    became: dict[Node, Node] = {}
    shared: dict[Node, tuple[Node, Node]] = {}  # its quantizer, and what the others read
    for old in graph.nodes:
        quantizes = isinstance(old.op, ops.Convert) and old.element.quantized
        if quantizes and old.inputs[0] in shared:
            became[old] = shared[old.inputs[0]][0]
            continue
        became[old] = old.on(*(shared[x][1] if x in shared else became[x] for x in old.inputs))
        readers = graph.readers[old]
        trained = [x for x in readers if isinstance(x.op, ops.Convert) and x.element.quantized]
        if len(trained) != 1 or len(readers) == 1 or old not in statistics:
            continue
        computed = not isinstance(old.behind(ops.Movement).op, ops.Convert | ops.Input)
        if computed and _holds(trained[0].element, statistics[old]):
            stored = trained[0].on(became[old])
            shared[old] = stored, Node(ops.Convert(), (stored,), FLOAT, old.sources)
    return ending_in(graph, became)


def integer_layers(graph: Graph) -> list[Node]:
    """The float layers whose input and weights were both quantized in training."""
    layers = filter(has_trained_weights, graph.operations)
    return [x for x in layers if _stored(x.inputs[0]).element.quantized]


def proved_ranges(layers: Iterable[Node]) -> dict[Node, Statistics]:
    """The most that each of those layers can read and give, whatever the model's inputs are."""
    found: dict[Node, Statistics] = {}
    for layer in layers:
        element = _stored(layer.inputs[0]).element
        reach = np.abs(element.real(np.array(element.limits))).max()
        weights, bias = (np.abs(_stored(x).real) for x in layer.inputs[1:])
        most = (weights.sum(axis=(1, 2, 3)) * reach + bias).max()
        found |= {layer.inputs[0]: made_up(-reach, reach), layer: made_up(-most, most)}
    return found


def _stored(x: Node) -> Node:
    return x.inputs[0] if isinstance(x.op, ops.Convert) else x


def _holds(element: Element, seen: Statistics) -> bool:
    """Whether its range clips the tensor less than its steps round it."""
    values, counts = seen.histogram
    low, high = element.real(np.array(element.limits))
    clipping = np.average((values - values.clip(low, high)) ** 2, weights=counts)
    return bool(clipping <= element.tensor_scale**2 / 12)
