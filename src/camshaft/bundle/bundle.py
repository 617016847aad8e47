"""A bundle, opened."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from camshaft import data, limits
from camshaft.backends import Backend, Tensors, backend_for, ports
from camshaft.bundle.signing import copies_of, trusted
from camshaft.bundle.store import read_manifest, require_intact
from camshaft.codegen import host_isas
from camshaft.config import validate
from camshaft.data.camera.feed import camera_of
from camshaft.errors import InputError
from camshaft.execute.finite import require_finite
from camshaft.execute.floating import has_half_layers
from camshaft.execute.host import onnx_session
from camshaft.execute.native import Native
from camshaft.execute.tuning import recalled
from camshaft.formats import onnx
from camshaft.formats.onnx import custom
from camshaft.formats.onnx.custom import Libraries
from camshaft.ir import Array, Graph
from camshaft.passes import simplify
from camshaft.quantize.extra import require_torch
from camshaft.results import Build
from camshaft.targets import Target

if TYPE_CHECKING:
    from camshaft.quantize.finetune.module import Trainable

StrPath = str | PathLike[str]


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


@dataclass(frozen=True)
class Exchange:
    """One run of the artifact."""

    stored_inputs: Tensors
    stored_outputs: Tensors
    outputs: dict[str, Array]  # as the source model gives them


def run_artifact(
    backend: Backend, folder: Path, build: Build, graph: Graph, samples: Sequence[Tensors]
) -> list[Exchange]:
    """Runs the artifact on the source model's inputs, through the manifest's ports."""
    stored = [ports.encode(build.io.inputs, feeds, graph) for feeds in samples]
    results = backend.run_artifact(folder, build, stored)
    return [
        Exchange(inputs, outputs, ports.decode(build.io.outputs, outputs, graph))
        for inputs, outputs in zip(stored, results, strict=True)
    ]


class Bundle:
    """A build on disk. `manifest` is its manifest.json, and `path` its folder."""

    path: Path
    manifest: dict[str, Any]

    def __init__(
        self, path: StrPath, *, custom_ops: Libraries = (), key: StrPath | None = None
    ) -> None:
        given, held = Path(path).expanduser(), ExitStack()
        weakref.finalize(self, held.close)
        path = held.enter_context(trusted(given, None if key is None else Path(key).expanduser()))
        self.path = given.resolve()
        self._folder = path.resolve()  # from which every file is read
        self._record = read_manifest(path)
        self.manifest = self._record.model_dump(mode="json")
        require_intact(path, self._record, [self._record.files["qdq"]])
        self._shortcut: Callable[[Any], dict[str, Array] | None] = lambda inputs: None
        # Now rather than at the first run, as a later build may take this folder's place.
        libraries = copies_of(custom_ops, given, path)
        with custom.using(libraries), suppress(custom.MissingOperatorError):
            self._libraries = custom.in_use()
            if (native := self._simulator.native) and not self._libraries:
                self._shortcut = native.shortcut()

    def __repr__(self) -> str:
        return f"<Bundle for {self._record.target} at {self.path}>"

    @property
    def met(self) -> bool:
        """Whether every budget holds."""
        return self._record.met

    def run(self, inputs: Array | Mapping[str, Array], *, threads: int = 1) -> dict[str, Array]:
        """Takes and gives the source model's own names, shapes, layouts and types."""
        if threads == 1 and (outputs := self._shortcut(inputs)):
            return outputs
        if not (isinstance(threads, Integral) and 1 <= threads <= limits.THREADS):
            raise InputError(f"threads is {threads!r}. Give a number from 1 to {limits.THREADS}.")
        feeds = data.as_feeds(inputs, self._inputs)
        require_finite(self._simulator.graph, feeds)
        with custom.using(self._libraries):
            return self._simulator.run(feeds, threads)

    def to_torch(self) -> "Trainable":
        """The network as a `torch.nn.Module` to train. Its `save` writes a model for `optimize`."""
        require_torch()
        from camshaft.quantize.finetune.module import Trainable

        graph = self._simulator.graph
        wide = any(x.element.quantized and x.element.width == 16 for x in graph.operations)
        if wide and (graph.macs > self._record.macs or self._backend.simulated(graph) is not graph):
            raise InputError(
                f"{self.path} has 16-bit layers, which it stores as a simulation of "
                f"{self._record.target}'s arithmetic. Build it as w8a8 or w4a8 to train it."
            )
        return Trainable(graph, self.path)

    @cached_property
    def _simulator(self) -> Simulator:
        return Simulator(self._folder / self._record.files["qdq"], self._record.precision.name)

    @cached_property
    def _inputs(self) -> list[data.InputSpec]:
        inputs = self._simulator.graph.inputs
        return [data.InputSpec(x.name, x.shape, x.element.dtype) for x in inputs]

    def _open_samples(self, source: Any) -> data.Samples:
        preprocess = validate(data.Preprocess, self._record.preprocess, str(self.path))
        camera = camera_of(self._record.camera) if self._record.camera else None
        return data.open_samples(source, self._inputs, preprocess, camera=camera)

    @cached_property
    def _backend(self) -> Backend:
        values = {**self._record.target_definition, "folder": self._folder}
        return backend_for(validate(Target, values, str(self.path)))


def load(path: StrPath, *, custom_ops: Libraries = (), key: StrPath | None = None) -> Bundle:
    """Opens a bundle's folder. Raises InputError if it is not one, or is damaged.

    To run a custom operator, give its ONNX Runtime library. No bundle loads one by itself.
    `key` is a public key's file: the bundle is then refused unless that key's owner signed it.
    """
    return Bundle(path, custom_ops=custom_ops, key=key)
