"""A build on bare metal: Vela's streams on Arm's core driver, and our C between them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from camshaft.backends.ethosu.firmware import driver_defines, host_weight_bytes
from camshaft.backends.ethosu.options import Setup
from camshaft.backends.ethosu.stand_in import stand_in
from camshaft.backends.ethosu.stream import Stream, read_stream
from camshaft.backends.stages import part_stages
from camshaft.codegen.program import round_up
from camshaft.results import Build, BuiltPart, Io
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
    streams: dict[str, Stream] = {}  # by the stages' symbols

    def npu_stage(number: int, part: BuiltPart, symbol: str) -> Stage:
        streams[symbol] = stream = read_stream(request.folder, part, number)
        inputs, outputs = (tuple(map(buffer_of, side)) for side in (part.inputs, part.outputs))
        code = _code(symbol, stream)
        return Stage(f"part {number}", symbol, inputs, outputs, code, part.device, ("open",))

    stages = part_stages(request, build, target.engine.name, npu_stage)
    weight_bytes = 0
    if setup.constants.in_sram:
        weight_bytes = _constant_bytes(streams.values())
        weight_bytes += host_weight_bytes(request.folder, build.parts)
    made = partial(Deployment, build.io, weight_sram_bytes=weight_bytes)
    if not streams:
        return made(stages, cortex_m.platform(request), emulated=cortex_m.EMULATED)
    size_bytes = max(stream.arena_bytes for stream in streams.values())
    arena = Buffer(f"{request.name}_npu_arena", "uint8", (size_bytes,))
    header = {f"include/{request.name}_npu.h": _header(request.name, [*streams.values()], setup)}

    def completed(stage: Stage) -> Stage:
        code = replace(stage.code, files={**stage.code.files, **header})
        return replace(stage, outputs=(*stage.outputs, arena), code=code)

    return made(
        tuple(completed(x) if x.symbol in streams else x for x in stages),
        cortex_m.platform(request, stand_in([*streams.values()], setup.options.accelerator)),
        notes=(f"{next(iter(header))} says what your firmware must set up for the NPU.",),
        emulated=f"{cortex_m.EMULATED}, and whose kernels stand in for the {target.engine.name}",
        within={x: (arena, at) for x, at in _in_place(stages, streams, build.io).items()},
    )


def _in_place(stages: Sequence[Stage], streams: Mapping[str, Stream], io: Io) -> dict[Buffer, int]:
    """The tensors that can stay where Vela put them in the arena, which all NPU parts share.

    Those are the last part's outputs, and the inputs of the first that nothing needs afterwards.
    """
    on_npu = [stage for stage in stages if stage.symbol in streams]
    first, last = on_npu[0], on_npu[-1]
    later = {x for stage in stages[stages.index(first) + 1 :] for x in stage.inputs}
    later |= set(map(buffer_of, io.outputs))
    read = zip(first.inputs, streams[first.symbol].inputs, strict=True)
    written = zip(last.outputs, streams[last.symbol].outputs, strict=True)
    kept = [*((buffer, x) for buffer, x in read if buffer not in later), *written]
    return {buffer: x.offset for buffer, x in kept if x.nbytes}


def _code(symbol: str, stream: Stream) -> Code:
    path, folder = f"stages/{symbol}.c", f"parts/{symbol}"
    files: dict[str, Content] = {
        path: render(SOURCES / "part.c.jinja", symbol=symbol, stream=stream),
        "stages/ethosu_call.h": SOURCES / "ethosu_call.h",
        f"{folder}/{symbol}.stream": stream.commands,
        f"{folder}/{symbol}.weights": stream.weights,
    }
    return Code(files, (Source(path, includes=(folder,)),), cmake=CMAKE)


def _constant_bytes(streams: Iterable[Stream]) -> int:
    sizes = (len(data) for x in streams for data in (x.commands, x.weights))
    return sum(round_up(size, STREAM_ALIGNMENT) for size in sizes)


def _header(name: str, streams: list[Stream], setup: Setup) -> str:
    return render(
        SOURCES / "npu.h.jinja",
        name=name,
        setup=setup,
        defines=driver_defines(setup),
        constant_bytes=_constant_bytes(streams),
        fast_bytes=max((x.fast_bytes for x in streams), default=0),
    )
