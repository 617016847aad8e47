"""An ONNX model as a stage, which ONNX Runtime's C library runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from onnx import ModelProto, helper

from camshaft.codegen.toolchain import HOST_MACHINE
from camshaft.formats.onnx import custom
from camshaft.runtime.stages import HOST, Buffer, Code, Content, Source, Stage
from camshaft.runtime.text import SOURCES, render

LIBRARY = "libonnxruntime.so.1"
SHARED = ("ort_api.h", "ort_session.h", "ort_session.c")
STATE_BYTES = 8  # of a camshaft_ort


@dataclass(frozen=True)
class Sharing:
    """Memory that a provider's device uses with no copy, where the system has `library`."""

    library: str
    option: str
    name: str
    vendor: int


@dataclass(frozen=True)
class Provider:
    """A plugin execution provider. `backend` is a library beside its own."""

    name: str
    package: str  # of Python, which holds its library
    library: str
    backend: str
    options: Mapping[str, str]
    sharing: Sharing
    machine: str  # the boards' processor; on any other, the provider emulates its device


@dataclass(frozen=True)
class Model:
    """An ONNX file, and the buffer of each of its inputs and outputs by name."""

    content: Content
    inputs: Mapping[str, Buffer]
    outputs: Mapping[str, Buffer]
    provider: Provider | None = None
    beside: Mapping[str, Content] = field(default_factory=dict)  # files that it names


def model_code(symbol: str, model: Model, machine: str | None) -> Code:
    """Defines `const camshaft_ort_model SYMBOL_onnx`, with the custom operators that are in use."""
    here, provider = machine in (None, HOST_MACHINE), model.provider
    custom_ops = [Path(library) for library in custom.in_use()]
    file, source = f"data/{symbol}/model.onnx", f"stages/{symbol}_onnx.c"
    text = render(
        "ort_model.c.jinja",
        symbol=symbol,
        file=file,
        model=model,
        provider=provider,
        host=HOST_MACHINE,
        runtime=(LIBRARY, _installed("onnxruntime", f"capi/{LIBRARY}*") if here else None),
        plugin=provider and here and _installed(provider.package, provider.library),
        custom_ops=[path.name for path in custom_ops],
        tensors=[
            (x, helper.np_dtype_to_tensor_dtype(np.dtype(x.dtype)))
            for x in (*model.inputs.values(), *model.outputs.values())
        ],
    )
    files: dict[str, Content] = {source: text, file: model.content}
    if here:
        files |= {f"lib/{path.name}": path for path in custom_ops}
    files |= {f"data/{symbol}/{name}": content for name, content in model.beside.items()}
    files |= {f"stages/{name}": SOURCES / name for name in SHARED}
    return Code(files, (Source("stages/ort_session.c"), Source(source)), libraries=("dl",))


def session_stage(
    name: str, symbol: str, model: Model, machine: str | None, engine: str = HOST
) -> Stage:
    code, source = model_code(symbol, model, machine), f"stages/{symbol}.c"
    text = render("ort_stage.c.jinja", symbol=symbol, provider=model.provider)
    return Stage(
        name,
        symbol,
        tuple(model.inputs.values()),
        tuple(model.outputs.values()),
        replace(code, files={**code.files, source: text}, sources=(*code.sources, Source(source))),
        engine,
        hooks=("open", "close", "allocate") if model.provider else ("open", "close"),
        state_bytes=STATE_BYTES,
    )


def notes(machine: str | None) -> list[str]:
    names = [] if machine in (None, HOST_MACHINE) else [Path(x).name for x in custom.in_use()]
    return [f"Put your own build of {name} for {machine} into lib/." for name in names]


def require_operators(model: ModelProto) -> None:
    """So that a missing library is named now, and not by the program."""
    if not custom.in_use() and (node := next(filter(custom.is_custom, model.graph.node), None)):
        raise custom.MissingOperatorError(f"'{node.name}' ({node.domain}.{node.op_type})")


def _installed(package: str, pattern: str) -> str | None:
    """The path of a library in a package, which is not imported."""
    spec = find_spec(package)
    folders = (spec and spec.submodule_search_locations) or ()
    return next((str(path) for folder in folders for path in Path(folder).glob(pattern)), None)
