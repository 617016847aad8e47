"""A build's parts as the stages of a deployed model."""

from collections.abc import Callable
from itertools import starmap
from pathlib import Path

from camshaft.codegen import PORTABLE, Toolchain
from camshaft.codegen.toolchain import HOST_MACHINE
from camshaft.errors import InputError
from camshaft.results import Build, BuiltPart, PartTensor, Port
from camshaft.runtime import (
    USER_FOLDER,
    Buffer,
    Code,
    Deployment,
    Platform,
    Request,
    Source,
    Stage,
    buffer_of,
    render,
)
from camshaft.runtime.parts import c_stage
from camshaft.runtime.stages import Content

STATE_BYTES = 4096  # for a user's driver
NpuStage = Callable[[int, BuiltPart, str], Stage]  # of a part's number, the part and a C symbol


def linux(request: Request) -> Toolchain:
    """For the host of an NPU, whose parts are portable C."""
    return Toolchain(PORTABLE, request.machine or HOST_MACHINE)


def part_stages(
    request: Request, build: Build, engine: str, npu_stage: NpuStage, linux: str | None = None
) -> tuple[Stage, ...]:
    """The host's parts in C, and `npu_stage` of each other. A build with no parts' files is one.

    `linux` is the host's machine, if it runs Linux.
    """
    parts = build.parts
    if not any(part.files for part in parts):
        whole = BuiltPart(
            device=engine,
            on_host=False,
            nodes=(),
            inputs=tuple(map(_tensor, build.io.inputs)),
            outputs=tuple(map(_tensor, build.io.outputs)),
            files=build.files,
        )
        parts = (whole,)

    def stage(number: int, part: BuiltPart) -> Stage:
        symbol = f"{request.name}_part_{number}"
        if not part.on_host:
            return npu_stage(number, part, symbol)
        source, arena_bytes = request.folder / part.files["source"], part.arena_bytes or 0
        inputs, outputs = _buffers(part)
        return c_stage(f"part {number}", symbol, source, inputs, outputs, arena_bytes, linux=linux)

    return tuple(starmap(stage, enumerate(parts)))


def with_users_drivers(request: Request, build: Build, engine: str) -> Deployment:
    """For an NPU that Camshaft has no driver for: each of its parts gets one to fill in."""
    if any(port.layout for port in (*build.io.inputs, *build.io.outputs)):
        raise InputError("Ports with a layout need a back end that has a `deployment` of its own.")
    if build.fallback and not any(part.files for part in build.parts):
        raise InputError(
            "This bundle has nodes on the host, but no C for them. Build it again: "
            "`origin.command` in its manifest.json repeats the build."
        )

    def stage(number: int, part: BuiltPart, symbol: str) -> Stage:
        name, path = f"part {number}", f"{USER_FOLDER}/{symbol}.c"
        given = part.files.get("artifact") or part.files.get("compiler_input")
        files: dict[str, Content] = {}
        if given:
            files[f"data/{symbol}{Path(given).suffix}"] = request.folder / given
        values = {"name": name, "symbol": symbol, "path": path, "part": part}
        files[path] = render("driver.c.jinja", models=list(files), room=STATE_BYTES, **values)
        code = Code(files, (Source(path),))
        return Stage(
            name, symbol, *_buffers(part), code, part.device, ("open", "close"), STATE_BYTES
        )

    toolchain = linux(request)
    stages = part_stages(request, build, engine, stage, toolchain.machine)
    return Deployment(build.io, stages, Platform(toolchain))


def _buffers(part: BuiltPart) -> tuple[tuple[Buffer, ...], tuple[Buffer, ...]]:
    return tuple(map(buffer_of, part.inputs)), tuple(map(buffer_of, part.outputs))


def _tensor(port: Port) -> PartTensor:
    quantized = port.dtype in ("int8", "uint8", "int16", "uint16")
    values = port.model_dump(include={"name", "dtype", "shape", "zero_point"})
    return PartTensor(**values, scale=port.scale if quantized else None)
