"""The code of the bundles that an executive runs, and why the others stand in."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path

import numpy as np

from camshaft.backends import Backend
from camshaft.board.program import GREY
from camshaft.bundle.store import read_manifest
from camshaft.bundle.verify import CHECK_FILE
from camshaft.codegen import host_isas
from camshaft.codegen.toolchain import HOST_MACHINE
from camshaft.deployment.build import Library
from camshaft.deployment.pipeline import Pipeline, Signature, pipeline
from camshaft.deployment.project import (
    UNWRITTEN,
    c_name,
    library_of,
    open_bundle,
    users_files,
    warnings_of,
)
from camshaft.deployment.tables import Layout, lay_out
from camshaft.ecu.choices import Way
from camshaft.ecu.parts.built import Parts
from camshaft.ecu.parts.network import Cut, backend_of
from camshaft.errors import InputError
from camshaft.results import Manifest
from camshaft.runtime import Buffer, Deployment, Request


@dataclass(frozen=True, eq=False)
class Model:
    """A bundle's stages, whole or in the plan's parts."""

    pipeline: Pipeline
    signature: Signature
    layout: Layout
    library: Library
    folder: Path
    manifest: Manifest
    parts: Parts | None  # whose files last only as long as this does

    def number(self, buffer: Buffer) -> int:
        return list(self.layout.buffers).index(buffer)

    def samples(self) -> Iterator[tuple[int, bytes]]:
        """The stored sample, by its inputs' positions. A camera's frame is grey."""
        camera, model = self.manifest.camera, self.pipeline
        framed = [x.name for x in camera.inputs] if camera else []
        with np.load(self.folder / CHECK_FILE) as stored:
            for n, (source, x) in enumerate(zip(self.signature.inputs, model.inputs, strict=True)):
                if source.name in framed:
                    yield n, GREY * x.size_bytes
                elif x in model.required:
                    yield n, stored[f"input_{n}"].astype(x.dtype).tobytes()


@dataclass
class Models:
    """Stages that run one bundle in the same way share its code and its weights."""

    name: str  # starts their C names
    machine: str | None = None  # the board's; with none, only `cpu` bundles run
    force: bool = False
    unedited: bool = False  # whether it runs at once, so that nobody can write missing code
    warnings: list[str] = field(default_factory=list)
    _found: dict[object, Model | str] = field(default_factory=dict)

    @property
    def built(self) -> list[Model]:
        return [x for x in self._found.values() if isinstance(x, Model)]

    def of(self, way: Way) -> Model | str:
        """Its model, or else why it stands in."""
        origin = way.timing.origin
        if not origin.bundle:
            return "it has no bundle"
        folder = Path(origin.bundle).resolve()
        if origin.pick:
            remedy = f"Make it with `camshaft optimize --pick {origin.pick}`, and name that bundle."
            return self._lacking(way, f"build {origin.pick} of its bundle is not made", remedy)
        if way.segment_count > 1 and not way.parts:
            cause = way.timing.unknown or way.timing.notes[-1]
            return self._lacking(way, "its parts could not be compiled", cause)
        devices = tuple(engine.device for engine in way.across or [way.engine])
        key = folder, way.parts and way.parts.record.model_dump_json(), devices
        if key not in self._found:
            self._found[key] = self._model(way, folder)
        return self._found[key]

    def _lacking(self, way: Way, what: str, remedy: str) -> str:
        """A deployed program must not stand in for a model that it is meant to run."""
        folder = Path(way.timing.origin.bundle or "")
        timed = backend_of(folder, read_manifest(folder).target_definition).timed
        if (self.machine or timed) and not self.unedited:
            raise InputError(f"{way.placement.bundle} cannot be deployed, as {what}. {remedy}")
        return what

    def _model(self, way: Way, folder: Path) -> Model | str:
        given = way.placement.bundle or folder
        manifest, backend, signature = open_bundle(folder, given, force=self.force)
        if not (self.machine or backend.timed):
            return f"its bundle is for {manifest.target}"
        if way.parts and not (way.parts.record.sound or self.force):
            raise InputError(f"{way.timing.unknown} To study the fault, add --force.")
        request = Request(folder, self._unused(folder.name), self.machine, way.engine.device)
        try:
            deployment, parts = _deployment(way, request, backend, manifest)
        except InputError as error:
            raise InputError(f"{given}: {error}") from error
        if deployment.emulated:
            return f"its bundle is for {manifest.target}"
        model = pipeline(request, deployment, signature, manifest)
        if self.unedited and any(UNWRITTEN in str(x) for x in users_files(model).values()):
            return "its bundle has an operator that only your own C can run"
        self.warnings += (f"{given}: {warning}" for warning in warnings_of(manifest))
        library = library_of(model, layout := lay_out(model), manifest, manifest.target)
        return Model(model, signature, layout, library, folder, manifest, parts)

    def _unused(self, text: str) -> str:
        """Its last word keeps the names that go on from it apart from other models' names."""
        taken = {x.pipeline.name for x in self.built}
        endings = chain([""], (f"_{n}" for n in count(2)))
        names = (f"{self.name}_{c_name(text)}{ending}_net" for ending in endings)
        return next(name for name in names if name not in taken)


def _deployment(
    way: Way, request: Request, backend: Backend, manifest: Manifest
) -> tuple[Deployment, Parts | None]:
    """A `cpu` bundle that was packed for another processor is compiled again for this one."""
    if way.parts:
        return way.deployment(request), way.parts
    whole = backend.deployment(request, manifest)
    toolchain = whole.platform.toolchain
    if request.machine or (toolchain.machine == HOST_MACHINE and toolchain.isa in host_isas()):
        return whole, None
    parts = Parts(request.folder, Cut())
    return parts.deployment(request), parts
