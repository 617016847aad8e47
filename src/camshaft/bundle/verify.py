"""Whether a bundle is as it was written, and still computes what it did."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from camshaft.backends import Tensors
from camshaft.backends.parts import executor_of
from camshaft.bundle.bundle import Bundle, run_artifact
from camshaft.bundle.outputs import check_outputs
from camshaft.bundle.signing import SignatureError, copies_of, signed_copy
from camshaft.bundle.store import damage, hashed_files, read_manifest, require_intact
from camshaft.bundle.vectors import input_file, read_vector
from camshaft.errors import InputError
from camshaft.execute.deviation import NO_ERROR_DB, deviations
from camshaft.formats.onnx import custom
from camshaft.results import Record
from camshaft.results.measurement import OutputCheck, Trip

CHECK_FILE = "check.npz"
# Float work, on the host or in an emulator, can differ in the last bit between processors.
CLOSE_DB = 40.0

Run = Path | Callable[[Bundle], Trip] | None  # a board's outputs, or how to get them


class Verification(Record):
    ok: bool
    files: int
    problems: tuple[str, ...]
    executor: str | None = None
    note: str | None = None
    outputs: OutputCheck | None = None
    board: Trip | None = None
    signer: str | None = None  # the fingerprint of the key whose signature holds
    unsigned: tuple[str, ...] = ()


def write_check(folder: Path, feeds: Tensors, simulated: Tensors, real: Tensors) -> None:
    """One input with its outputs. Arrays are stored by position, as names can be anything."""
    groups = {"input": feeds, "simulator": simulated, "artifact": real}
    arrays = {
        f"{group}_{position}": value
        for group, tensors in groups.items()
        for position, value in enumerate(tensors.values())
    }
    np.savez_compressed(folder / CHECK_FILE, allow_pickle=False, **arrays)


def read_check(bundle: Bundle, group: str) -> Tensors:
    graph = bundle._simulator.graph
    names = [node.name for node in graph.inputs] if group == "input" else list(graph.outputs)
    require_intact(bundle._folder, bundle._record, [CHECK_FILE])
    with np.load(bundle._folder / CHECK_FILE) as stored:
        return {name: stored[f"{group}_{position}"] for position, name in enumerate(names)}


def verify_signed(
    folder: Path, outputs: Run, key: Path | None, libraries: custom.Libraries
) -> Verification:
    """With a key, nothing is read and no library is loaded until the signature holds."""
    if key is None:
        with custom.using(libraries):
            return verify(folder, outputs)
    try:
        with (
            signed_copy(folder, key) as signed,
            custom.using(copies_of(libraries, folder, signed.folder)),
        ):
            result = verify(signed.folder, outputs)
    except SignatureError as error:
        return Verification(ok=False, files=0, problems=error.problems)
    return result.model_copy(update={"signer": signed.signer, "unsigned": signed.unsigned})


def verify(folder: Path, outputs: Run = None) -> Verification:
    """`outputs` are what a board gave for the test vectors, judged in place of a run here."""
    manifest = read_manifest(folder)
    files = len(manifest.hashes)
    if problems := damage(folder, manifest, hashed_files(manifest)):
        return Verification(ok=False, files=files, problems=tuple(problems))
    # What is stored is then the wrong artifact's own outputs, which it would go on matching.
    problems = [] if manifest.sound else ["the artifact failed its check in the build"]
    if outputs:
        trip = None
        if isinstance(outputs, Path):
            board = check_outputs(folder, manifest, outputs)
        else:
            board = (trip := outputs(Bundle(folder))).outputs
        problems += board.problems
        return Verification(
            ok=not problems,
            files=files,
            problems=tuple(problems),
            executor="an emulator" if trip and trip.emulator else "a board",
            outputs=board,
            board=trip,
        )

    bundle = Bundle(folder)
    feeds, executor, note = read_check(bundle, "input"), bundle._simulator.name, None
    results = {"simulator": bundle._simulator.run(feeds)}
    try:
        bundle._backend.require_tools()
    except InputError as error:
        note = f"The artifact itself was not run. {error}"
    else:
        backend, graph = bundle._backend, bundle._simulator.graph
        (exchange,) = run_artifact(
            backend, bundle._folder, manifest, graph, [{**feeds, **stored_frames(bundle)}]
        )
        results["artifact"], executor = exchange.outputs, executor_of(backend, manifest)
    least_db = NO_ERROR_DB if manifest.accuracy.exact and not manifest.fallback else CLOSE_DB
    problems += [
        f"the {group} gives another '{part.output}' than was stored ({part.snr_db:.1f} dB apart)"
        for group, found in results.items()
        for part in deviations(
            [(name, None) for name in found], [(read_check(bundle, group), found)]
        )
        if part.snr_db < least_db
    ]
    return Verification(
        ok=not problems, files=files, problems=tuple(problems), executor=executor, note=note
    )


def stored_frames(bundle: Bundle) -> Tensors:
    """Those that the stored input was made of, where the artifact takes them in its place."""
    manifest = bundle._record
    names = [x.port for x in manifest.camera.inputs] if manifest.camera else []
    ports = ((number, x) for number, x in enumerate(manifest.io.inputs) if x.name in names)
    return {x.source: read_vector(bundle._folder / input_file(number), x) for number, x in ports}
