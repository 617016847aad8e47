"""An Orin build as one stage: its engine on TensorRT, or its emulation where there is no Orin."""

import hashlib
from dataclasses import replace
from math import prod
from pathlib import Path

from camshaft.backends.nvidia import trtexec
from camshaft.backends.nvidia.buffers import at_buffers, buffer_name
from camshaft.backends.nvidia.emulator import emulated_model
from camshaft.backends.stages import linux
from camshaft.errors import InputError
from camshaft.results import Build, Port
from camshaft.runtime import (
    Code,
    Deployment,
    Platform,
    Request,
    Source,
    Stage,
    buffer_of,
    ort,
    render,
)
from camshaft.runtime.stages import Content

HERE = Path(__file__).parent
# As nvinfer1's DataType and TensorFormat number them.
TYPES = {"float32": 0, "float16": 1, "int8": 2, "int32": 3, "bool": 4, "uint8": 5, "int64": 8}
FORMATS = {"chw": 0, "chw16": 4, "chw32": 5, "dla_hwc4": 10}
ALWAYS = "set(CAMSHAFT_TENSORRT ON)\n"
ON_AN_ORIN = """string(COMPARE EQUAL "${CMAKE_SYSTEM_PROCESSOR}" aarch64 FOR_ORIN)
option(CAMSHAFT_TENSORRT "Run the engine on TensorRT, and not its emulation" ${FOR_ORIN})
"""
EMULATION = "ONNX Runtime emulates TensorRT's engine on this processor."
UNBUILT = "The program needs TensorRT's headers, so build it on the board: see BOARD.md."
UNTRIED = (
    "The driver for TensorRT has not been run on an Orin, nor compiled against NVIDIA's headers. "
    "BOARD.md says how to build it there, and how to check it."
)


def deployment(request: Request, build: Build, engine: str) -> Deployment:
    if build.plugin_io:
        raise InputError(
            "This bundle has ports for a plugin that has no library here, and `deploy` cannot size "
            "those. Build it again with --custom-ops or --cut, or call its engine yourself."
        )
    assert isinstance(build.compiler.options, list)
    io, arguments, toolchain = build.io, build.compiler.options, linux(request)
    symbol, on_board = f"{request.name}_engine", toolchain.machine == "aarch64"
    inputs, outputs = tuple(map(buffer_of, io.inputs)), tuple(map(buffer_of, io.outputs))
    source = f"stages/{symbol}.c"
    stage = Stage("engine", symbol, inputs, outputs, Code(sources=(Source(source),)), engine)
    if not on_board:
        stage = ort.session_stage(
            "engine", symbol, _emulation(request.folder, build), request.machine, engine
        )
    folder, files = _engine_files(request.folder, build, symbol)
    (core,) = trtexec.setting(arguments, "useDLACore") or ["-1"]
    files |= {f"stages/{name}": HERE / "c" / name for name in ("tensorrt.h", "tensorrt.cpp")}
    files["BOARD.md"] = render(
        HERE / "BOARD.md.jinja", build=build, folder=folder, on_board=on_board
    )
    files[source] = render(
        HERE / "c/stage.c.jinja",
        symbol=symbol,
        folder=folder,
        file=trtexec.ENGINE,
        dla_core=int(core) if core == "-1" or request.device is None else request.device,
        io=io,
        ports=[_described(port) for port in (*io.inputs, *io.outputs)],
        emulation=stage.code.files.get(source),
    )
    cmake = (ALWAYS if on_board else ON_AN_ORIN) + (HERE / "c/tensorrt.cmake").read_text("utf-8")
    code = replace(stage.code, files={**stage.code.files, **files}, cmake=cmake)
    return Deployment(
        io,
        (replace(stage, code=code, hooks=("open", "close"), state_bytes=ort.STATE_BYTES),),
        Platform(toolchain, unbuilt=UNBUILT if on_board else ""),
        notes=(UNTRIED,),
        emulated="" if on_board else EMULATION,
    )


def _engine_files(bundle: Path, build: Build, symbol: str) -> tuple[str, dict[str, Content]]:
    """Their folder is named after them, so that no engine of an earlier build is ever loaded."""
    names = [
        build.files[role] for role in ("artifact", "calibration", "build") if role in build.files
    ]
    contents = {name: (bundle / name).read_bytes() for name in names}
    folder = f"data/{symbol}_{hashlib.sha256(b''.join(contents.values())).hexdigest()[:8]}"
    return folder, {f"{folder}/{name}": content for name, content in contents.items()}


def _emulation(bundle: Path, build: Build) -> ort.Model:
    assert isinstance(build.compiler.options, list)
    model, scales = emulated_model(bundle, build.compiler.options)
    ort.require_operators(model)
    at_buffers(model, build.io, scales)
    inputs, outputs = (
        {buffer_name(port): buffer_of(port) for port in side}
        for side in (build.io.inputs, build.io.outputs)
    )
    return ort.Model(model.SerializeToString(), inputs, outputs)


def _described(port: Port) -> dict[str, object]:
    if port.dtype not in TYPES:
        raise InputError(
            f"The port '{port.name}' is {port.dtype}, which TensorRT lacks. Export the model with "
            "int32 or float32 there."
        )
    return {
        "name": port.name,
        "type": TYPES[port.dtype],
        "format": FORMATS[port.layout.format if port.layout else "chw"],
        "count": prod(port.shape),
        "size_bytes": buffer_of(port).size_bytes,
    }
