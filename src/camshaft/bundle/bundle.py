"""A bundle, opened. It imports late, as one with a library of its own needs little to run."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from camshaft import limits
from camshaft.bundle.compiled import Compiled, open_compiled
from camshaft.bundle.store import checked_manifest, read_manifest, read_sealed, require_intact
from camshaft.errors import InputError

if TYPE_CHECKING:
    from camshaft import data
    from camshaft.backends import Backend, Tensors
    from camshaft.bundle.simulator import Simulator
    from camshaft.execute.session import Session
    from camshaft.feeds import InputSpec
    from camshaft.formats.onnx.custom import Libraries
    from camshaft.ir import Array, Graph
    from camshaft.quantize.finetune.module import Trainable
    from camshaft.results import Build, Manifest

StrPath = str | PathLike[str]


class Exchange(NamedTuple):
    """One run of the artifact."""

    stored_inputs: Tensors
    stored_outputs: Tensors
    outputs: dict[str, Array]  # as the source model gives them


def run_artifact(
    backend: Backend, folder: Path, build: Build, graph: Graph, samples: Sequence[Tensors]
) -> list[Exchange]:
    """Runs the artifact on the source model's inputs, through the manifest's ports."""
    from camshaft.backends import ports

    stored = [ports.encode(build.io.inputs, feeds, graph) for feeds in samples]
    results = backend.run_artifact(folder, build, stored)
    return [
        Exchange(inputs, outputs, ports.decode(build.io.outputs, outputs, graph))
        for inputs, outputs in zip(stored, results, strict=True)
    ]


class Bundle:
    """A build on disk. `manifest` is its manifest.json, and `path` its folder."""

    path: Path

    def __init__(
        self,
        path: StrPath,
        *,
        custom_ops: Libraries = (),
        key: StrPath | None = None,
        _by_library: bool = False,  # only `load` may run the bundle's code
    ) -> None:
        given = path = Path(path).expanduser()
        if key is not None:
            from camshaft.bundle.signing import trusted

            weakref.finalize(self, (held := ExitStack()).close)
            path = held.enter_context(trusted(given, Path(key).expanduser()))
        self.path = given.resolve()
        self._folder = path.resolve()  # from which every file is read
        self._libraries: tuple[str, ...] = ()
        self._shortcut: Callable[[Any], dict[str, Array] | None] = lambda inputs: None
        # Either is opened now rather than at the first run, as a later build may take the folder.
        self._compiled: Compiled | None = None
        if _by_library and not custom_ops and (values := read_sealed(path)):
            self._compiled = open_compiled(path, values)
        if self._compiled is None:
            self._open_simulator(path, given, custom_ops)

    def __repr__(self) -> str:
        return f"<Bundle for {self._record.target} at {self.path}>"

    @cached_property
    def manifest(self) -> dict[str, Any]:
        return self._record.model_dump(mode="json")

    @property
    def met(self) -> bool:
        """Whether every budget holds."""
        return bool(self._compiled.manifest["met"]) if self._compiled else self._record.met

    def run(self, inputs: Array | Mapping[str, Array], *, threads: int = 1) -> dict[str, Array]:
        """Takes and gives the source model's own names, shapes, layouts and types."""
        if threads == 1 and (outputs := self._shortcut(inputs)):
            return outputs
        if not (isinstance(threads, Integral) and 1 <= threads <= limits.THREADS):
            raise InputError(f"threads is {threads!r}. Give a number from 1 to {limits.THREADS}.")
        from camshaft.feeds import as_feeds, require_finite

        feeds = as_feeds(inputs, self._inputs)
        require_finite(feeds, self._masks)
        if self._session:
            return self._session.run(feeds, threads)
        from camshaft.formats.onnx import custom

        with custom.using(self._libraries):
            return self._simulator.run(feeds, threads)

    def to_torch(self) -> Trainable:
        """The network as a `torch.nn.Module` to train. Its `save` writes a model for `optimize`."""
        from camshaft.quantize.extra import require_torch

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

    def _open_simulator(self, path: Path, given: Path, custom_ops: Libraries) -> None:
        from camshaft.bundle.signing import copies_of
        from camshaft.formats.onnx import custom

        self._record = read_manifest(path)
        require_intact(path, self._record, [self._record.files["qdq"]])
        libraries = copies_of(custom_ops, given, path)
        with custom.using(libraries), suppress(custom.MissingOperatorError):
            self._libraries = custom.in_use()
            _ = self._simulator

    @cached_property
    def _record(self) -> Manifest:
        assert self._compiled
        return checked_manifest(self._folder, self._compiled.manifest)

    @cached_property
    def _simulator(self) -> Simulator:
        from camshaft.bundle.simulator import Simulator

        if not self._compiled:
            return Simulator(self._folder / self._record.files["qdq"], self._record.precision.name)
        with self._compiled.qdq() as path:
            return Simulator(path, self._record.precision.name)

    @cached_property
    def _session(self) -> Session | None:
        """The C that runs it, unless that needs ONNX Runtime or a library of the user's."""
        if self._libraries:
            return None
        session = self._compiled.session() if self._compiled else self._simulator.native
        if session:
            self._shortcut = session.shortcut()
        return session

    @cached_property
    def _inputs(self) -> list[InputSpec]:
        if self._compiled:
            return self._compiled.ports("inputs")
        from camshaft.feeds import InputSpec

        return [InputSpec(x.name, x.shape, x.element.dtype) for x in self._simulator.graph.inputs]

    @cached_property
    def _masks(self) -> tuple[str, ...]:
        if self._compiled:
            return tuple(self._compiled.manifest["library"]["masks"])
        from camshaft.ir.masks import additive_masks

        return additive_masks(self._simulator.graph)

    def _open_samples(self, source: Any) -> data.Samples:
        from camshaft import data
        from camshaft.config import validate
        from camshaft.data.camera.feed import camera_of

        preprocess = validate(data.Preprocess, self._record.preprocess, str(self.path))
        camera = camera_of(self._record.camera) if self._record.camera else None
        return data.open_samples(source, self._inputs, preprocess, camera=camera)

    @cached_property
    def _backend(self) -> Backend:
        from camshaft.backends import backend_for
        from camshaft.config import validate
        from camshaft.targets import Target

        values = {**self._record.target_definition, "folder": self._folder}
        return backend_for(validate(Target, values, str(self.path)))


def load(path: StrPath, *, custom_ops: Libraries = (), key: StrPath | None = None) -> Bundle:
    """Opens a bundle's folder. Raises InputError if it is not one, or is damaged.

    A `cpu` bundle's library is code, and is loaded: open only bundles that you trust.
    To run a custom operator, give its ONNX Runtime library. No bundle loads one by itself.
    `key` is a public key's file: the bundle is then refused unless that key's owner signed it.
    """
    return Bundle(path, custom_ops=custom_ops, key=key, _by_library=True)
