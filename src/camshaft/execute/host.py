"""Running nodes on this machine, without generated code."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from camshaft.errors import ToolError
from camshaft.ir import Array, Graph, Node, Rounding, integer, ops


class Interpreter:
    """Runs a graph's nodes, in its order. An operator with several results runs at the first."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._results: Sequence[Array] = ()

    def run(self, node: Node, inputs: list[Array]) -> Array:
        if not isinstance(node.op, ops.MultiResult):
            return integer.evaluate(node, inputs, self._graph.rounding)
        if node is self._graph.results[node][0]:
            self._results = _results(node, node.op, inputs)
        return _result(node, node.op, self._results)


def run_node(node: Node, inputs: list[Array], rounding: Rounding) -> Array:
    if isinstance(node.op, ops.MultiResult):
        return _result(node, node.op, _results(node, node.op, inputs))
    return integer.evaluate(node, inputs, rounding)


def _results(node: Node, op: ops.MultiResult, inputs: list[Array]) -> Sequence[Array]:
    if not isinstance(op, ops.Opaque):
        return op.results(*inputs)
    from camshaft.formats.onnx import custom

    try:
        return _runner(op.format, op.model, custom.in_use())(inputs)
    except Exception as error:  # the runtimes' errors share no narrower base
        raise ToolError(f"Node '{node.name}' ({op.label}) cannot run here: {error}") from error


def _result(node: Node, op: ops.MultiResult, results: Sequence[Array]) -> Array:
    result = results[op.output]
    if result.shape != node.shape:
        raise ToolError(
            f"Node '{node.name}' ({op.label}) gave the shape {result.shape}, not {node.shape}: "
            "its size depends on the data. Export the model without it, and run it afterwards."
        )
    return np.asarray(result, node.element.dtype)


def onnx_session(model: bytes | str, *, optimize: bool = True, threads: int = 0) -> Any:
    """A quiet CPU session. Quantized models must not be optimized: the fused kernels saturate."""
    import onnxruntime as ort

    from camshaft.formats.onnx import custom

    options = custom.session_options()
    options.intra_op_num_threads = threads
    # Idle threads would otherwise spin, and starve the NumPy work between two runs.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])


@lru_cache(maxsize=64)
def _runner(
    model_format: str, model: bytes, _libraries: object
) -> Callable[[list[Array]], list[Array]]:
    if model_format == "tflite":
        from camshaft.formats.tflite.runtime import LiteRt

        return LiteRt(model).run_in_order
    session = onnx_session(model, optimize=False, threads=1)
    names = [entry.name for entry in session.get_inputs()]
    return lambda inputs: session.run(None, dict(zip(names, map(np.asarray, inputs), strict=True)))
