"""Running a bundle's QDQ file."""

from collections.abc import Callable
from pathlib import Path

from camshaft.backends import Tensors
from camshaft.codegen import host_isas
from camshaft.execute.floating import has_half_layers
from camshaft.execute.host import onnx_session
from camshaft.execute.native import Native
from camshaft.execute.tuning import recalled
from camshaft.formats import onnx
from camshaft.ir import Array
from camshaft.passes import simplify


class Simulator:
    """Runs a stored QDQ file: on the C kernels or, if much of it is FP16, on ONNX Runtime."""

    def __init__(self, path: Path, precision: str) -> None:
        self.graph = simplify(onnx.read_with_halves(path))
        self.run: Callable[..., dict[str, Array]]
        self.native: Native | None = None
        if precision == "fp16" or has_half_layers(self.graph):
            self._session = onnx_session(str(path), optimize=not self.graph.quantized)
            self.run, self.name = self._run_floats, "ONNX Runtime"
        else:
            native = Native(self.graph, tuning=recalled(host_isas()[0], self.graph.rounding))
            self.native, self.run, self.name = native, native.run, "generated C"

    def _run_floats(self, feeds: Tensors, threads: int = 1) -> dict[str, Array]:
        own = {x.name: feeds[x.name] for x in self.graph.inputs}
        return dict(zip(self.graph.outputs, self._session.run(None, own), strict=True))
