"""Compiling a bundle's pieces, and checking them together. The result is kept in the cache."""

import io
import platform
import tarfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from shutil import rmtree
from tempfile import mkdtemp

from camshaft import cache
from camshaft.backends import Backend, Tensors
from camshaft.backends.legal import legal
from camshaft.bundle import Bundle
from camshaft.bundle.bundle import run_artifact
from camshaft.bundle.store import read_manifest
from camshaft.bundle.verify import CLOSE_DB, read_check, stored_frames
from camshaft.ecu.parts.joining import joined
from camshaft.ecu.parts.network import Cut, Network, Piece, backend_of, backends_of
from camshaft.errors import InputError, ToolError
from camshaft.execute.deviation import NO_ERROR_DB, Part, deviations
from camshaft.passes.parts import parts_of
from camshaft.results import Manifest
from camshaft.results.split import SplitPart, SplitRecord, Tensor
from camshaft.runtime import Deployment, Request
from camshaft.search.candidate import Candidate

NAMESPACE, RECORD = "parts", "parts.json"
TWO_ROUNDINGS_DB = 6.0  # twice the noise of one, and twice that again for a single sample's luck


class Parts:
    """A bundle's compiled parts. `folder` has one for each, and lasts as long as this object."""

    def __init__(self, bundle: Path, cut: Cut) -> None:
        self.bundle, self.folder = bundle, Path(mkdtemp(prefix="camshaft-"))
        weakref.finalize(self, rmtree, self.folder, ignore_errors=True)
        manifest = read_manifest(bundle)
        backends = backends_of(bundle, manifest, cut)
        for backend in backends:
            backend.require_tools()
        host = platform.node() if backends[0].timed else None
        compilers = [backend.fingerprint() for backend in backends]
        key = cache.code_hash(), manifest.model_dump_json(), cut, compilers, host
        if kept := cache.read(key, NAMESPACE):
            with tarfile.open(fileobj=io.BytesIO(kept)) as archive:
                archive.extractall(self.folder, filter="data")
        else:
            record = _build(Bundle(bundle), cut, backends, self.folder)
            (self.folder / RECORD).write_text(record.model_dump_json(indent=2) + "\n", "utf-8")
            with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
                archive.add(self.folder, ".")
            cache.write(key, packed.getvalue(), NAMESPACE)
        self.record = SplitRecord.model_validate_json((self.folder / RECORD).read_bytes())

    def deployment(self, request: Request, devices: Sequence[int | None] = ()) -> Deployment:
        """All the parts as one model's stages. `devices` has each part's `Request.device`."""
        each = []
        for n, part in enumerate(self.record.parts):
            device = devices[n] if devices else request.device
            own = Request(self.folder / str(n), f"{request.name}_{n}", request.machine, device)
            each.append(backend_of(self.bundle, part.target).deployment(own, part.build))
        return joined(self.record, each, request.name)


def _build(bundle: Bundle, cut: Cut, backends: Sequence[Backend], folder: Path) -> SplitRecord:
    network, manifest = Network(bundle), bundle._record
    pieces = network.by_camera(backends) if cut.by_camera else network.in_turn(backends)
    sram_bytes = next((int(x.limit) for x in manifest.budgets if x.name == "sram"), None)
    tensors = {**read_check(bundle, "input"), **stored_frames(bundle)}
    parts: list[SplitPart] = []
    for number, piece in enumerate(pieces):
        (own := folder / str(number)).mkdir()
        backend = backends[piece.place]
        graph, feeds = legal(piece.graph, backend), _feeds(piece, tensors)
        candidate = Candidate(backend, graph, sram_bytes)
        try:
            build = candidate.build(own)
        except InputError as error:
            raise ToolError(f"its part {number} did not compile. {error}") from error
        if backend.timed:  # for its longest run
            build = backend.export(graph, own, build, [feeds])
        tensors |= run_artifact(backend, own, build, graph, [feeds])[0].outputs
        part = SplitPart(
            place=piece.place,
            last_layer=piece.last_layer,
            cameras=piece.cameras,
            slices=dict(piece.slices),
            outputs=tuple(
                Tensor(name=name, dtype=y.element.dtype.name, shape=y.shape)
                for name, y in graph.outputs.items()
            ),
            target=backend.target.model_dump(mode="json", exclude={"folder"}),
            build=candidate.with_core(own, build),
        )
        parts.append(part)
    wanted = read_check(bundle, "artifact")
    exact = all(backend.exact for backend in backends) and not manifest.fallback
    whole = [(name, None) for name in wanted]
    gaps = deviations(whole, [(wanted, tensors)])
    if not exact and min(x.snr_db for x in gaps) < CLOSE_DB:  # rows after a TopK may have swapped
        rankings = {x for y in parts_of(network.graph, [wanted]) for x in y.rankings}
        gaps = deviations([Part(*x, rankings=tuple(rankings)) for x in whole], [(wanted, tensors)])
    sound = all(x.snr_db >= (NO_ERROR_DB if exact else _least_db(manifest, x.output)) for x in gaps)
    return SplitRecord(
        parts=tuple(parts),
        outputs=tuple(wanted),
        rounding=network.graph.rounding.value,
        gap_db=min(x.snr_db for x in gaps),
        sound=sound,
    )


def _feeds(piece: Piece, tensors: Tensors) -> Tensors:
    feeds = {x.name: tensors[x.name] for x in piece.graph.inputs if x.name not in piece.slices}
    for name, (source, (axis, start, stop)) in piece.slices.items():
        feeds[name] = tensors[source].take(range(start, stop), axis)
    return feeds


def _least_db(manifest: Manifest, output: str) -> float:
    """An emulator's parts may round otherwise than its whole, and be no further off than that."""
    own = (x.snr_db for x in manifest.accuracy.steps[-1].outputs if x.output == output)
    return max(min([CLOSE_DB, *(db - TWO_ROUNDINGS_DB for db in own)]), TWO_ROUNDINGS_DB)
