"""The nodes that need 16 bits because an output's unlike values could not get a scale each."""

from collections.abc import Sequence

from camshaft.execute.parts import Part
from camshaft.execute.unlike import FURTHER
from camshaft.ir import Graph, Node, ops, walk
from camshaft.passes import output_spans
from camshaft.passes.scores import is_score


def needing_16_bits(graph: Graph, parts: Sequence[Part]) -> set[Node]:
    """The nodes from the last layers to each port where 8 bits leave a part too few steps."""
    ports = []
    for name, output in graph.outputs.items():
        for port, span in output_spans(output):
            where = Part(name, span).where(output.shape)
            held = [x for x in parts if x.output == name and x.of(where).any()]
            if _too_coarse(held):
                ports.append(port)
    layers = {node for node in graph.operations if _mixes_channels(node)}
    alike = {node for node in graph.nodes if is_score(node) or node.element.quantized}
    tail = walk(ports, layers | alike)
    last = layers.intersection([*ports, *(x for node in tail for x in node.inputs)])
    # QNN cannot widen an input that has only been reshaped, so that input is wide from the start.
    fed = [x for layer in last for x in layer.inputs if _is_moved_input(x)]
    return {*tail, *last, *walk(fed)}


def _is_moved_input(node: Node) -> bool:
    return isinstance(node.behind(ops.Reshape | ops.Transpose).op, ops.Input)


def _too_coarse(parts: list[Part]) -> bool:
    """Whether they are unlike, or far from zero, which every range of integers includes."""
    kinds = {part.kind for part in parts if part.bounds}
    ends = [part.bounds for part in parts if part.bounds and not part.constant]
    far = any(max(low, -high) > FURTHER * (high - low) for low, high in ends)
    return far or (len(kinds) > 1 and bool(ends))


def _mixes_channels(node: Node) -> bool:
    return bool(node.macs) and not (isinstance(node.op, ops.Conv) and node.inputs[1].shape[3] == 1)
