"""The stage of a part that `codegen` compiled to C."""

import filecmp
from collections.abc import Iterable, Sequence
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from camshaft.codegen.abi import SOURCES as KERNELS
from camshaft.codegen.source import host_node_file
from camshaft.runtime.stages import USER_FOLDER, Buffer, Code, Content, Source, Stage, merged
from camshaft.runtime.text import render

OPERATOR_STATE_BYTES = 64  # for each


def c_stage(
    name: str,
    symbol: str,
    source: Path,
    inputs: tuple[Buffer, ...],
    outputs: tuple[Buffer, ...],
    arena_bytes: int,
    *,
    kernels_apart: bool = False,
    linux: str | None = None,
) -> Stage:
    """`source` is the part's C in a bundle, beside its weights and the kernels that it is for.

    `linux` is the machine, if it runs Linux and so can have ONNX Runtime for carried operators.
    """
    folder, own, wrapper = source.parent, f"parts/{symbol}", f"stages/{symbol}.c"
    nodes = list(takewhile(Path.is_file, (folder / host_node_file(n) for n in count())))
    names = [path.name for path in KERNELS.glob("*.[ch]")]
    installed = filecmp.cmpfiles(KERNELS, folder, names, shallow=False)[0] == names
    paths = [source.with_suffix(suffix) for suffix in (".c", ".h", ".bin")]
    paths += nodes if installed else [*nodes, *folder.glob("*.[ch]")]
    files: dict[str, Content] = {f"{own}/{path.name}": path for path in paths}
    values = {"name": source.stem, "symbol": symbol, "source": f"{own}/{source.name}"}
    files[wrapper] = render("part.c.jinja", operators=nodes, **values)
    code = Code(files, (Source(wrapper, (), True, (own,), kernels_apart and installed),))
    if not nodes:
        return Stage(name, symbol, inputs, outputs, code, scratch_bytes=arena_bytes)

    sessions = _sessions(symbol, nodes, linux) if linux else {}
    path, room = f"{USER_FOLDER}/{symbol}_operators.c", OPERATOR_STATE_BYTES * len(nodes)
    values = {"part": name, "symbol": symbol, "path": path, "header": f"{own}/{source.stem}.h"}
    text = render(
        "operators.c.jinja", sessions=[f"{x}_onnx" for x in sessions], room=room, **values
    )
    note = (
        f"Operators of {name} have no kernel, and run on ONNX Runtime. A board needs its "
        f"libonnxruntime.so.1 in lib/, or your own C for them in {path}."
    )
    return Stage(
        name,
        symbol,
        inputs,
        outputs,
        merged([code, Code({path: text}, (Source(path),)), *sessions.values()]),
        hooks=("open", "close"),
        state_bytes=room,
        scratch_bytes=arena_bytes,
        note=note if sessions else "",
    )


def _sessions(symbol: str, paths: Sequence[Path], machine: str) -> dict[str, Code]:
    """Each operator for ONNX Runtime, by its symbol. None, unless that can run them all."""
    from camshaft.formats.onnx import custom, source, writer_opaque
    from camshaft.runtime import ort

    def buffers(entries: Iterable[Any]) -> dict[str, Buffer]:
        shapes = ((x, tuple(d.dim_value for d in x.type.tensor_type.shape.dim)) for x in entries)
        return {x.name: Buffer(x.name, source.edge_dtype(x).name, shape) for x, shape in shapes}

    sessions = {}
    for number, path in enumerate(paths):
        graph = source.load(path).graph
        if any(node.domain == writer_opaque.DOMAIN for node in graph.node):
            return {}
        if any(map(custom.is_custom, graph.node)) and not custom.in_use():
            return {}
        model = ort.Model(path, buffers(graph.input), buffers(graph.output))
        sessions[f"{symbol}_node_{number}"] = ort.model_code(
            f"{symbol}_node_{number}", model, machine
        )
    return sessions
