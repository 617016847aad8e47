"""`deploy`: a bundle as a C project, with its program built."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from shutil import move
from tempfile import TemporaryDirectory

from camshaft.backends import Backend, backend_for
from camshaft.bundle import signing
from camshaft.bundle.store import files_in, hashed_files, read_manifest, require_intact
from camshaft.codegen.abi import SOURCES as KERNELS
from camshaft.config import validate
from camshaft.deployment import folder as folders
from camshaft.deployment.build import (
    PROCESSORS,
    PROGRAM,
    SHIPPED,
    Library,
    Project,
    build_program,
    cmake_lists,
    program_code,
)
from camshaft.deployment.pipeline import Pipeline, Signature, pipeline
from camshaft.deployment.tables import Layout, header_file, lay_out, tables
from camshaft.errors import InputError, suggest
from camshaft.formats.onnx import custom
from camshaft.results import Build, Manifest
from camshaft.runtime import SOURCES, USER_FOLDER, Code, Request, Source, merged
from camshaft.runtime.stages import Content
from camshaft.targets import Target

StrPath = str | PathLike[str]
UNWRITTEN = "CAMSHAFT_NOT_WRITTEN"
NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")
CORE = Code(
    {"include/camshaft.h": SOURCES / "camshaft.h", "src/camshaft.c": SOURCES / "camshaft.c"},
    (Source("src/camshaft.c"),),
)


@dataclass(frozen=True)
class Deployed:
    """A C project on disk."""

    path: Path
    name: str  # starts its C names
    header: Path
    program: Path | None  # None where it cannot be built here; the notes then say why
    machine: str  # the processor that the program is for
    files: tuple[str, ...]  # within `path`, all that the program needs on a board
    stages: tuple[tuple[str, str], ...]  # each one's name and engine
    parts: tuple[str, ...]  # the names of those that are the inference
    inputs: tuple[tuple[str, str, int], ...]  # each one's name, type and bytes
    session_bytes: int
    job_bytes: int
    emulated: str | None  # what stands in for the real engine
    notes: tuple[str, ...]


def deploy(
    bundle: StrPath,
    output: StrPath,
    *,
    name: str | None = None,
    machine: str | None = None,
    force: bool = False,
    key: StrPath | None = None,
    custom_ops: custom.Libraries = (),
) -> Deployed:
    """Writes a bundle as a C project that needs no Python, and builds its program `run`.

    `name` starts the C names; the default is that of the model's file. `machine` is the board's
    processor, `aarch64` or `x86_64`. A verdict other than `met` is logged as a warning, and an
    artifact that failed its check needs `force`. `key` and `custom_ops` are as for `load`.
    """
    given, output = Path(bundle).expanduser(), Path(output).expanduser()
    with (
        signing.trusted(given, None if key is None else Path(key).expanduser()) as folder,
        custom.using(signing.copies_of(custom_ops, given, folder)),
    ):
        manifest, backend, signature = open_bundle(folder, given, force=force)
        name = c_name(Path(manifest.model).stem) if name is None else name
        request = Request(folder.resolve(), name, machine)
        deployed = write_project(backend, manifest, signature, request, output)
    for warning in warnings_of(manifest):
        logging.getLogger("camshaft").warning("Warning: %s", warning)
    return deployed


def open_bundle(folder: Path, given: Path, *, force: bool) -> tuple[Manifest, Backend, Signature]:
    """Reads a bundle that is fit to deploy. `given` is its name in messages."""
    manifest = read_manifest(folder)
    require_intact(folder, manifest, hashed_files(manifest))
    if not (manifest.sound or force):
        raise InputError(
            f"{given}: the artifact failed its check, so it computes something other than the "
            "model. See its report, and build it again. To study the fault, add --force."
        )
    definition = {**manifest.target_definition, "folder": folder.resolve()}
    backend = backend_for(validate(Target, definition, str(given)))
    return manifest, backend, Signature.of_file(folder / manifest.files["qdq"])


def write_project(
    backend: Backend, build: Build, signature: Signature, request: Request, output: Path
) -> Deployed:
    """`build` is a bundle's manifest, or one of the search's, which has only the network."""
    check_request(request.name, request.machine)
    folders.earlier_files(output)
    model = pipeline(request, backend.deployment(request, build), signature, build)
    layout, platform = lay_out(model), model.deployment.platform
    names = ("run.c", "options.h", "report.h")
    main = Source("example/run.c", (f"-DCAMSHAFT_MODEL={model.name}_model",))
    example = Code({f"example/{name}": SOURCES / name for name in names}, (main,))
    library = library_of(model, layout, build, backend.target.name)
    project = Project(platform, (library,), program_code(example, platform))
    needed = write_and_build(project, output)
    return Deployed(
        path=output,
        name=model.name,
        header=output / header_file(model.name),
        program=None if platform.unbuilt else output / PROGRAM,
        machine=platform.toolchain.machine,
        files=needed,
        stages=tuple((stage.name, stage.engine) for stage in model.stages),
        parts=tuple(stage.name for stage in model.deployment.stages),
        inputs=tuple((x.name, x.type, x.size_bytes) for x in model.required),
        session_bytes=layout.session_bytes,
        job_bytes=layout.job_bytes,
        emulated=model.deployment.emulated or None,
        notes=tuple(notes_on(model, output)),
    )


def library_of(model: Pipeline, layout: Layout, build: Build, target: str) -> Library:
    kernels = Code({f"kernels/{path.name}": path for path in sorted(KERNELS.glob("*.[ch]"))})
    own = (tables(model, layout, build, target), *(stage.code for stage in model.stages))
    toolchain = model.deployment.platform.toolchain
    return Library(f"{model.name}_model", toolchain, merged([CORE, kernels, *own]))


def write_and_build(project: Project, output: Path) -> tuple[str, ...]:
    """Gives the files within `output` that the program needs on a board."""
    platform = project.platform
    with TemporaryDirectory(prefix="camshaft-") as scratch:
        draft, linked = Path(scratch, "project").resolve(), Path(scratch, PROGRAM)
        folders.write_draft(project.code.files, draft, output)
        (draft / "CMakeLists.txt").write_text(cmake_lists(project, draft), "utf-8")
        if not platform.unbuilt:
            build_program(project, draft, linked, edited=bool(folders.own_work(output)))
            move(linked, draft / (f"{PROGRAM}.elf" if platform.launcher else PROGRAM))
            if platform.launcher:
                (draft / PROGRAM).write_text(platform.launcher, "utf-8")
                (draft / PROGRAM).chmod(0o755)
        needed = [x for x in files_in(draft) if x.split("/")[0] in (*SHIPPED, PROGRAM, "run.elf")]
        folders.install(draft, output)
    return tuple(needed)


def users_files(model: Pipeline) -> dict[str, Content]:
    files = merged(stage.code for stage in model.stages).files
    return {path: x for path, x in files.items() if path.startswith(f"{USER_FOLDER}/")}


def notes_on(model: Pipeline, output: Path) -> Iterator[str]:
    """What the user must still do or know, for a model that is written to `output`."""
    yield from model.deployment.notes
    yield from filter(None, [model.deployment.platform.unbuilt, *(x.note for x in model.stages)])
    for path in users_files(model):
        if UNWRITTEN in (output / path).read_text("latin-1"):
            yield (
                f"{output / path} is yours to write. Until then the program stops there. Then "
                "deploy again, or build with CMake."
            )


def _is_name(name: str) -> bool:
    return bool(NAME.fullmatch(name)) and not name.lower().startswith("camshaft")


def check_request(name: str, machine: str | None) -> None:
    if not _is_name(name):
        raise InputError(
            f"The name {name!r} cannot start C names. Give up to 64 letters, digits and "
            "underscores, with a letter first, and leave 'camshaft' to the runtime."
        )
    if machine is not None and machine not in PROCESSORS:
        raise InputError(f"There is no machine '{machine}'. {suggest(machine, PROCESSORS)}")


def c_name(text: str) -> str:
    name = re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")[:48]
    return name if _is_name(name) else f"net_{name}".rstrip("_")


def warnings_of(manifest: Manifest) -> Iterator[str]:
    if not manifest.met:
        causes = [f"its budget {x.name} is {x.verdict}" for x in manifest.budgets if not x.met]
        causes += [] if manifest.sound else ["its artifact failed its check"]
        listed = ", and ".join(dict.fromkeys(causes))
        yield f"The bundle's verdict is '{manifest.verdict}': {listed}. See its report."
    if manifest.state is None and "\n    state=" in manifest.origin.command:
        yield (
            "This older bundle does not record its state, which is therefore a plain input. Feed "
            "it back yourself, or build the bundle again."
        )
