"""A build on bare metal: Vela's streams on Arm's core driver, and our C between them."""

from dataclasses import replace
from pathlib import Path

from camshaft.backends.ethosu.firmware import driver_defines
from camshaft.backends.ethosu.options import Setup
from camshaft.backends.ethosu.stand_in import stand_in
from camshaft.backends.ethosu.stream import Stream, read_stream
from camshaft.backends.stages import part_stages
from camshaft.codegen.program import round_up
from camshaft.errors import InputError
from camshaft.results import Build, BuiltPart
from camshaft.runtime import Buffer, Code, Deployment, Request, Source, Stage, buffer_of, cortex_m
from camshaft.runtime.stages import Content
from camshaft.runtime.text import render
from camshaft.targets import Target

SOURCES = Path(__file__).with_name("c")
STREAM_ALIGNMENT = 32  # as in part.c.jinja
CMAKE = """\
if(TARGET ethosu_core_driver)
  target_link_libraries(${CAMSHAFT_LIBRARY} PUBLIC ethosu_core_driver)
endif()
"""


def deployment(request: Request, build: Build, target: Target, setup: Setup) -> Deployment:
    """A model that is one NPU part has its arena in the job, with the ports where Vela put them."""
    alone = not any(part.files for part in build.parts)
    streams: dict[Path, Stream] = {}  # by the file that Vela was given
    within: dict[Buffer, tuple[Buffer, int]] = {}

    def npu_stage(number: int, part: BuiltPart, symbol: str) -> Stage:
        if "artifact" not in part.files:
            raise InputError(
                f"Vela could not compile part {number} alone, as the manifest's notes say. Run "
                f"{build.files['artifact']} with TFLite Micro, as vectors/README.md says."
            )
        stream = read_stream(request.folder / part.files["artifact"])
        streams[request.folder / part.files["compiler_input"]] = stream
        inputs, outputs = (tuple(map(buffer_of, side)) for side in (part.inputs, part.outputs))
        stage = Stage(f"part {number}", symbol, inputs, outputs, _code(symbol, stream, alone))
        stage = replace(stage, engine=part.device, hooks=("open",))
        if not alone:
            return replace(stage, scratch_bytes=stream.arena_bytes)
        arena = Buffer(f"{symbol}_arena", "uint8", (stream.arena_bytes,))
        places = zip((*inputs, *outputs), (*stream.inputs, *stream.outputs), strict=True)
        within.update({port: (arena, x.offset or 0) for port, x in places})
        return replace(stage, outputs=(*outputs, arena))

    first, *others = part_stages(request, build, target.engine.name, npu_stage)
    header, accelerator = f"include/{request.name}_npu.h", setup.options.accelerator
    files = {**first.code.files, header: _header(request.name, list(streams.values()), setup)}
    stages = replace(first, code=replace(first.code, files=files)), *others
    if not streams:
        return Deployment(build.io, stages, cortex_m.platform(request), emulated=cortex_m.EMULATED)
    return Deployment(
        build.io,
        stages,
        cortex_m.platform(request, stand_in(streams, accelerator)),
        notes=(f"{header} says what your firmware must set up for the {target.engine.name}.",),
        emulated=f"{cortex_m.EMULATED}, and whose kernels stand in for the {target.engine.name}",
        within=within,
    )


def _code(symbol: str, stream: Stream, in_job: bool) -> Code:
    path, folder = f"stages/{symbol}.c", f"parts/{symbol}"
    files: dict[str, Content] = {
        path: render(SOURCES / "part.c.jinja", symbol=symbol, stream=stream, in_job=in_job),
        "stages/ethosu_call.h": SOURCES / "ethosu_call.h",
        f"{folder}/{symbol}.stream": stream.commands,
        f"{folder}/{symbol}.weights": stream.weights,
    }
    return Code(files, (Source(path, includes=(folder,)),), cmake=CMAKE)


def _header(name: str, streams: list[Stream], setup: Setup) -> str:
    sizes = (len(data) for x in streams for data in (x.commands, x.weights))
    return render(
        SOURCES / "npu.h.jinja",
        name=name,
        setup=setup,
        defines=driver_defines(setup),
        constant_bytes=sum(round_up(size, STREAM_ALIGNMENT) for size in sizes),
        fast_bytes=max((x.fast_bytes for x in streams), default=0),
    )
