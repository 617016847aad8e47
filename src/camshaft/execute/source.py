"""The user's model file: read into a graph, and run as it is by its own runtime."""

from collections.abc import Mapping, Sequence
from copy import copy
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from camshaft.errors import InputError
from camshaft.execute.host import onnx_session
from camshaft.formats.inputs import model_bytes
from camshaft.ir import Array, Graph, Shape
from camshaft.tool import return_free_memory

if TYPE_CHECKING:
    from camshaft.formats.onnx.plugins import Tail

RELEASED_BYTES = 1 << 27  # the runtime of a smaller model is not worth opening twice
OTHER_FRAMEWORKS = (
    ".pt",
    ".pth",
    ".ckpt",
    ".safetensors",
    ".h5",
    ".keras",
    ".pb",
    ".engine",
    ".dlc",
)


def declared_inputs(path: Path, cut: Sequence[str] = ()) -> dict[str, tuple[int | None, ...]]:
    return dict(_format_of(path, {}, cut).declared_inputs(path, cut))


def read_graph(
    path: Path,
    input_shapes: Mapping[str, Shape],
    cut: Sequence[str] = (),
    encodings: Path | None = None,
) -> Graph:
    reader = _format_of(path, input_shapes, cut)
    model = _encoded(path, encodings, reader)
    graph: Graph = reader.read(model, _of_inputs_kept(path, input_shapes, cut), cut)
    return graph


def tail_of(path: Path, input_shapes: Mapping[str, Shape], cut: Sequence[str]) -> "Tail | None":
    from camshaft.formats import onnx
    from camshaft.formats.onnx import plugins

    is_onnx = _format_of(path, input_shapes, cut) is onnx
    return plugins.tail_of(path, input_shapes, cut) if is_onnx else None


class Source:
    """A quantized model runs on the plain kernels that define its numbers."""

    def __init__(
        self,
        path: Path,
        input_shapes: Mapping[str, Shape],
        cut: Sequence[str] = (),
        encodings: Path | None = None,
    ) -> None:
        self.path, self.cut, self._encodings, self._timed = path, cut, encodings, False
        self.graph = read_graph(path, input_shapes, cut, encodings)
        reader = self._reader = _format_of(path, input_shapes, cut)
        self._is_tflite = reader.__name__.endswith("tflite")
        self.has_state: bool = self._is_tflite and reader.has_state(path, cut)  # `run` resets it
        self.executor = "LiteRT" if self._is_tflite else "ONNX Runtime"
        self._runtime = self._opened()

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        runtime = self._runtime = self._runtime or self._opened()
        try:
            if self._is_tflite:
                return dict(runtime.run(feeds))
            from camshaft.formats.onnx.detections import padded

            outputs = self.graph.outputs
            results = zip(outputs, runtime.run(list(outputs), dict(feeds)), strict=True)
            return {name: padded(value, outputs[name].shape) for name, value in results}
        except Exception as error:
            raise self._refused(error) from error

    def timed(self) -> "Source":
        """The same model on its runtime's fastest kernels, on one thread. It shares the graph."""
        twin = copy(self)
        twin._timed, twin._runtime = True, None
        return twin

    def release(self) -> None:
        """Frees the runtime's copy of a large model until the next run, to make room for a tool."""
        if sum(x.nbytes for x in self.graph.nodes if x.constant) > RELEASED_BYTES:
            self._runtime = None
            return_free_memory()

    def _opened(self) -> Any:
        model = self._reader.runnable(_encoded(self.path, self._encodings, self._reader), self.cut)
        graph, timed = self.graph, self._timed
        try:
            if self._is_tflite:
                from camshaft.formats.tflite.runtime import LiteRt

                shapes = {node.name: node.shape for node in graph.inputs}
                return LiteRt(model, shapes, fast=timed or not graph.quantized)
            optimize = timed or not any(node.element.quantized for node in graph.nodes)
            return onnx_session(model, optimize=optimize, threads=int(timed))
        except Exception as error:  # the runtimes' errors share no narrower base
            raise self._refused(error) from error

    def _refused(self, error: Exception) -> InputError:
        return InputError(
            f"{self.path}: {self.executor} cannot run this model, so there is nothing to check a "
            f"build against. It says: {str(error).strip()} Export the model again."
        )


def _encoded(path: Path, encodings: Path | None, reader: ModuleType) -> Any:
    """What the reader is to open: the file, or the model with AIMET's quantizers."""
    from camshaft.formats import onnx
    from camshaft.formats.onnx import aimet

    if encodings and reader is not onnx:
        raise InputError(f"{encodings} names the tensors of an ONNX model, and {path} is TFLite.")
    return aimet.encoded(path, encodings.expanduser()) if encodings else path


def _of_inputs_kept(
    path: Path, shapes: Mapping[str, Shape], cut: Sequence[str]
) -> dict[str, Shape]:
    """Leaves out the shapes of inputs that only what follows the cut reads."""
    dropped = declared_inputs(path).keys() - declared_inputs(path, cut) if cut and shapes else ()
    return {name: shape for name, shape in shapes.items() if name not in dropped}


def _format_of(path: Path, input_shapes: Mapping[str, Shape], cut: Sequence[str]) -> ModuleType:
    """By the content, as a name can mislead. A file that is neither gets its suffix's message."""
    from camshaft.formats import onnx, tflite
    from camshaft.formats.tflite.trial import refuse_if_it_crashes

    if path.suffix.lower() in OTHER_FRAMEWORKS:
        raise InputError(f"{path} is not an ONNX or TFLite model. Export it to one of the two.")
    if model_bytes(path, 8)[4:] == b"TFL3":
        refuse_if_it_crashes(path, input_shapes, cut)
        return tflite
    return tflite if path.suffix.lower() == ".tflite" else onnx
