"""A Hexagon build's parts as stages, each a session of ONNX Runtime.

The host's parts are cut from the wrapper that was scored, so they give the very same bytes.
"""

from dataclasses import replace
from pathlib import Path

import onnx

from camshaft.backends.hexagon import qnn, wrapper
from camshaft.backends.stages import linux
from camshaft.results import Build, BuiltPart, Io
from camshaft.runtime import (
    HOST,
    Buffer,
    Deployment,
    Platform,
    Request,
    Stage,
    buffer_of,
    ort,
    render,
)

PAGE = Path(__file__).with_name("BOARD.md.jinja")
SHARED_MEMORY = ort.Sharing(
    "libcdsprpc.so", "enable_htp_shared_memory_allocator", "QnnHtpShared", vendor=0x5143
)
BOARD = "aarch64"
EMULATOR = "Qualcomm's emulator stands in for the NPU."
LIBRARIES = "On the board, lib/ needs ONNX Runtime and Qualcomm's libraries: see BOARD.md."


def deployment(request: Request, build: Build, engine: str) -> Deployment:
    assert isinstance(build.compiler.options, dict)
    toolchain = linux(request)
    on_npu = request.device if toolchain.machine == BOARD else None  # the emulator has only one
    provider = _provider(build.compiler.options, on_npu)

    whole = onnx.load(request.folder / build.files.get("context_model", build.files["artifact"]))
    ort.require_operators(whole)

    def stage(number: int, part: BuiltPart | Io, files: dict[str, str]) -> Stage:
        inputs, outputs = _by_name(part)
        if "context_model" in files:
            binary = request.folder / files["artifact"]
            context = request.folder / files["context_model"]
            model = ort.Model(context, inputs, outputs, provider, {binary.name: binary})
        elif isinstance(part, BuiltPart):
            model = ort.Model(wrapper.host_part(whole, number, part), inputs, outputs)
        else:  # the host runs it all
            model = ort.Model(request.folder / files["artifact"], inputs, outputs)
        symbol, device = f"{request.name}_part_{number}", engine if model.provider else HOST
        return ort.session_stage(f"part {number}", symbol, model, request.machine, device)

    if len(build.parts) > 1:
        first, *others = (stage(n, part, part.files) for n, part in enumerate(build.parts))
    else:
        first, others = stage(0, build.io, build.files), []
    page = render(PAGE, build=build, on_board=toolchain.machine == BOARD)
    code = replace(first.code, files={**first.code.files, "BOARD.md": page})
    emulated = "context_model" in build.files and toolchain.machine != BOARD
    return Deployment(
        build.io,
        (replace(first, code=code), *others),
        Platform(toolchain),
        notes=(LIBRARIES, *ort.notes(request.machine)),
        emulated=EMULATOR if emulated else "",
    )


def _provider(compiled_with: dict[str, str], device: int | None) -> ort.Provider:
    """The bundle's latency assumes burst mode."""
    options = qnn.running_options(compiled_with) | {"htp_performance_mode": "burst"}
    if device is not None:
        options["device_id"] = str(device)
    backend, _ = options.pop("backend_path"), options.pop("profiling_file_path")
    library = "libonnxruntime_providers_qnn.so"
    return ort.Provider(
        "QNNExecutionProvider", "onnxruntime_qnn", library, backend, options, SHARED_MEMORY, BOARD
    )


def _by_name(part: BuiltPart | Io) -> tuple[dict[str, Buffer], dict[str, Buffer]]:
    inputs, outputs = ({x.name: buffer_of(x) for x in side} for side in (part.inputs, part.outputs))
    return inputs, outputs
