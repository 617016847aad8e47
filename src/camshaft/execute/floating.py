"""Float graphs run on ONNX Runtime."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from camshaft.execute import reference
from camshaft.execute.host import onnx_session
from camshaft.formats import onnx
from camshaft.ir import FLOAT, HALF, Array, Graph, Node, ops

# A session runs faster on weights of its own, but making it copies them about six times.
COPIED_BYTES = 1 << 27
FEW_HALF_MACS = 0.05  # of a graph's; our float kernels are slower, and our integer ones faster


def has_half_layers(graph: Graph) -> bool:
    """Whether FP16 convolutions do enough of its work for it to run sooner on ONNX Runtime."""
    rounds = (
        isinstance(x.op, ops.Convert) and x.element == HALF and graph.readers[x]
        for x in graph.operations
    )
    layers = (x for x in graph.operations if isinstance(x.op, ops.Conv | ops.ConvTranspose))
    in_float = sum(x.macs for x in layers if x.element == FLOAT)
    return any(rounds) and in_float > FEW_HALF_MACS * graph.macs


class Floating:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._session = None
        self._lent: Mapping[str, Array] = {}
        if not any(isinstance(x.op, ops.Opaque) and x.op.format != "onnx" for x in graph.nodes):
            if sum(x.nbytes for x in graph.nodes if x.constant) > COPIED_BYTES:
                model, self._lent = onnx.write_lending(graph)
            else:
                model = onnx.write(graph)
            self._session = onnx_session(model.SerializeToString(), optimize=not graph.quantized)

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        if self._session is None:
            return reference.run(self._graph, feeds)
        outputs = self._session.run(None, {**feeds, **self._lent})
        return dict(zip(self._graph.outputs, outputs, strict=True))


class Observer:
    """Gives the values of any nodes that depend on the graph's inputs."""

    def __init__(self, graph: Graph, nodes: Iterable[Node]) -> None:
        self._nodes = list(nodes)
        outputs = {f"camshaft.observed.{i}": node for i, node in enumerate(self._nodes)}
        self._runner = Floating(replace(graph, outputs=outputs or graph.outputs))

    def run(self, feeds: Mapping[str, Array]) -> dict[Node, Array]:
        return dict(zip(self._nodes, self._runner.run(feeds).values(), strict=False))
