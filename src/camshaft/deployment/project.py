"""`deploy`: a bundle as a C project, with its program built."""

import re
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from shutil import move
from tempfile import TemporaryDirectory

from camshaft.backends import Backend, backend_for
from camshaft.bundle.store import files_in, hashed_files, read_manifest, require_intact
from camshaft.codegen.abi import SOURCES as KERNELS
from camshaft.config import validate
from camshaft.deployment import folder as folders
from camshaft.deployment.build import (
    PROCESSORS,
    PROGRAM,
    SHIPPED,
    build_program,
    cmake_lists,
    merged,
    program_code,
)
from camshaft.deployment.pipeline import Pipeline, Signature, pipeline
from camshaft.deployment.tables import Layout, header_file, lay_out, tables
from camshaft.errors import InputError, suggest
from camshaft.results import Build, Manifest
from camshaft.runtime import SOURCES, USER_FOLDER, Code, Request, Source
from camshaft.targets import Target

UNWRITTEN = b"CAMSHAFT_NOT_WRITTEN"
NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")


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
    bundle: str | PathLike[str],
    output: str | PathLike[str],
    *,
    name: str | None = None,
    machine: str | None = None,
    force: bool = False,
) -> Deployed:
    """Writes a bundle as a C project that needs no Python, and builds its program `run`.

    `name` starts the C names; the default is that of the model's file. `machine` is the board's
    processor, `aarch64` or `x86_64`. A bundle whose artifact failed its check needs `force`.
    """
    folder = Path(bundle).expanduser()
    manifest = read_manifest(folder)
    require_intact(folder, manifest, hashed_files(manifest))
    if not (manifest.sound or force):
        raise InputError(
            f"{folder}: the artifact failed its check, so it computes something else than the "
            "model. See its report, and build it again. To study the fault, deploy with --force."
        )
    folder = folder.resolve()
    target = validate(Target, {**manifest.target_definition, "folder": folder}, str(folder))
    signature = Signature.of_file(folder / manifest.files["qdq"])
    request = Request(folder, _name(manifest) if name is None else name, machine)
    return write_project(
        backend_for(target), manifest, signature, request, Path(output).expanduser()
    )


def write_project(
    backend: Backend, build: Build, signature: Signature, request: Request, output: Path
) -> Deployed:
    """The same for any build, such as one of the search's that has no manifest."""
    _check(request)
    folders.earlier_files(output)
    model = pipeline(request.name, backend.deployment(request, build), signature, build)
    layout, platform = lay_out(model), model.deployment.platform
    library = merged(
        [
            _core(),
            tables(model, layout, build, backend.target.name),
            *(x.code for x in model.stages),
        ]
    )
    program = program_code(model)
    with TemporaryDirectory(prefix="camshaft-") as scratch:
        draft, linked = Path(scratch, "project").resolve(), Path(scratch, PROGRAM)
        folders.write_draft({**library.files, **program.files}, draft, output)
        (draft / "CMakeLists.txt").write_text(cmake_lists(model, library, program, draft), "utf-8")
        if not platform.unbuilt:
            edited = bool(folders.own_work(output))
            build_program(model, library, program, draft, linked, edited=edited)
            move(linked, draft / (f"{PROGRAM}.elf" if platform.launcher else PROGRAM))
            if platform.launcher:
                (draft / PROGRAM).write_text(platform.launcher, "utf-8")
                (draft / PROGRAM).chmod(0o755)
        needed = [x for x in files_in(draft) if x.split("/")[0] in (*SHIPPED, PROGRAM, "run.elf")]
        folders.install(draft, output)
    return _deployed(model, layout, build, output, needed, library)


def _deployed(
    model: Pipeline, layout: Layout, build: Build, output: Path, needed: list[str], library: Code
) -> Deployed:
    platform = model.deployment.platform
    notes = [*_doubts(build), *model.deployment.notes, *filter(None, [platform.unbuilt])]
    notes += [
        f"{output / path} is yours to write. Until then the program stops there. Then deploy "
        "again, or build with CMake."
        for path in library.files
        if path.startswith(f"{USER_FOLDER}/") and UNWRITTEN in (output / path).read_bytes()
    ]
    return Deployed(
        path=output,
        name=model.name,
        header=output / header_file(model.name),
        program=None if platform.unbuilt else output / PROGRAM,
        machine=platform.toolchain.machine,
        files=tuple(needed),
        stages=tuple((stage.name, stage.engine) for stage in model.stages),
        parts=tuple(stage.name for stage in model.deployment.stages),
        inputs=tuple((x.name, x.type, x.size_bytes) for x in model.inputs if x not in model.state),
        session_bytes=layout.session_bytes,
        job_bytes=layout.job_bytes,
        emulated=model.deployment.emulated or None,
        notes=tuple(notes),
    )


def _core() -> Code:
    files = {"include/camshaft.h": SOURCES / "camshaft.h", "src/camshaft.c": SOURCES / "camshaft.c"}
    files |= {f"kernels/{path.name}": path for path in sorted(KERNELS.glob("*.[ch]"))}
    return Code(files, (Source("src/camshaft.c"),))


def _name(manifest: Manifest) -> str:
    name = re.sub(r"[^a-z0-9]+", "_", Path(manifest.model).stem.lower()).strip("_")[:48]
    return (
        name
        if NAME.fullmatch(name) and not name.startswith("camshaft")
        else f"net_{name}".rstrip("_")
    )


def _check(request: Request) -> None:
    if not NAME.fullmatch(request.name) or request.name.lower().startswith("camshaft"):
        raise InputError(
            f"The name {request.name!r} cannot start C names. Give up to 64 letters, digits and "
            "underscores, with a letter first, and leave 'camshaft' to the runtime."
        )
    if request.machine is not None and request.machine not in PROCESSORS:
        raise InputError(
            f"There is no machine '{request.machine}'. {suggest(request.machine, PROCESSORS)}"
        )


def _doubts(build: Build) -> list[str]:
    if not isinstance(build, Manifest) or build.met:
        return []
    causes = [f"its budget {x.name} is {x.verdict}" for x in build.budgets if not x.met]
    causes += [] if build.sound else ["its artifact failed its check"]
    return [f"The bundle's verdict is '{build.verdict}': {', and '.join(causes)}. See its report."]
