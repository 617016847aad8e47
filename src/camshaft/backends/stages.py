"""A build's parts as the stages of a deployed model."""

from collections.abc import Callable

from camshaft.codegen import PORTABLE, Toolchain
from camshaft.codegen.toolchain import HOST_MACHINE
from camshaft.errors import InputError
from camshaft.results import Build, BuiltPart, PartTensor, Port
from camshaft.runtime import (
    USER_FOLDER,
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

DRIVER_STATE_BYTES = 4096
NpuStage = Callable[[int, BuiltPart, str], Stage]  # of a part's number, the part and a C symbol


def linux(request: Request) -> Toolchain:
    """For the host of an NPU, whose parts are portable C."""
    return Toolchain(PORTABLE, request.machine or HOST_MACHINE)


def part_stages(
    request: Request, build: Build, engine: str, npu_stage: NpuStage
) -> tuple[Stage, ...]:
    """The host's parts in C, and `npu_stage` of each other. A build with no parts' files is one."""
    parts = build.parts
    if not any(part.files for part in parts):
        inputs, outputs = (tuple(map(_tensor, x)) for x in (build.io.inputs, build.io.outputs))
        whole = {"device": engine, "nodes": (), "inputs": inputs, "outputs": outputs}
        parts = (BuiltPart(**whole, on_host=False, files=build.files),)  # type: ignore[arg-type]
    stages = []
    for number, part in enumerate(parts):
        symbol = f"{request.name}_part_{number}"
        if not part.on_host:
            stages.append(npu_stage(number, part, symbol))
            continue
        source = request.folder / part.files["source"]
        buffers = (tuple(map(buffer_of, side)) for side in (part.inputs, part.outputs))
        reads, writes = buffers
        stages.append(
            c_stage(f"part {number}", symbol, source, reads, writes, part.arena_bytes or 0)
        )
    return tuple(stages)


def with_users_drivers(request: Request, build: Build, engine: str) -> Deployment:
    """For an NPU that Camshaft has no driver for: each of its parts gets one to fill in."""
    if any(port.layout for port in (*build.io.inputs, *build.io.outputs)):
        raise InputError("Ports with a layout need a back end that has a `deployment` of its own.")

    def stage(number: int, part: BuiltPart, symbol: str) -> Stage:
        name, path = f"part {number}", f"{USER_FOLDER}/{symbol}.c"
        file = part.files.get("artifact") or part.files.get("compiler_input")
        model = file and f"data/{symbol}{(request.folder / file).suffix}"
        values = {"symbol": symbol, "path": path, "model": model, "state_bytes": DRIVER_STATE_BYTES}
        files: dict[str, Content] = {path: render("driver.c.jinja", name=name, part=part, **values)}
        files |= {model: request.folder / file} if model and file else {}
        inputs, outputs = (tuple(map(buffer_of, side)) for side in (part.inputs, part.outputs))
        code, hooks = Code(files, (Source(path),)), ("open", "close")
        return Stage(name, symbol, inputs, outputs, code, part.device, hooks, DRIVER_STATE_BYTES)  # type: ignore[arg-type]

    stages = part_stages(request, build, engine, stage)
    return Deployment(build.io, stages, Platform(linux(request)))


def _tensor(port: Port) -> PartTensor:
    quantized = port.dtype in ("int8", "uint8", "int16", "uint16")
    values = port.model_dump(include={"name", "dtype", "shape", "zero_point"})
    return PartTensor(**values, scale=port.scale if quantized else None)
