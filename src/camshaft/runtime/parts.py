"""The stage of a part that `codegen` compiled to C."""

import filecmp
from pathlib import Path

from camshaft.codegen.abi import SOURCES as KERNELS
from camshaft.codegen.source import host_node_file
from camshaft.runtime.stages import USER_FOLDER, Buffer, Code, Content, Source, Stage
from camshaft.runtime.text import render


def c_stage(
    name: str,
    symbol: str,
    source: Path,
    inputs: tuple[Buffer, ...],
    outputs: tuple[Buffer, ...],
    arena_bytes: int,
    *,
    kernels_apart: bool = False,
) -> Stage:
    """`source` is the part's C in a bundle, beside its weights and the kernels that it is for."""
    folder, own = source.parent, f"parts/{symbol}"
    paths = [source.with_suffix(suffix) for suffix in (".c", ".h", ".bin")]
    operators = sorted(folder.glob(host_node_file(0).replace("0", "*")))
    names = [path.name for path in KERNELS.glob("*.[ch]")]
    installed = filecmp.cmpfiles(KERNELS, folder, names, shallow=False)[0] == names
    paths += [*operators] if installed else [*operators, *folder.glob("*.[ch]")]
    files: dict[str, Content] = {f"{own}/{path.name}": path for path in paths}
    wrapper = f"stages/{symbol}.c"
    files[wrapper] = render(
        "part.c.jinja",
        name=source.stem,
        symbol=symbol,
        source=f"{own}/{source.name}",
        operators=operators,
    )
    sources = [Source(wrapper, (), True, (own,), kernels_apart and installed)]
    if operators:
        path, header = f"{USER_FOLDER}/{symbol}_operators.c", f"{own}/{source.stem}.h"
        files[path] = render(
            "operators.c.jinja", part=name, symbol=symbol, path=path, header=header
        )
        sources.append(Source(path))
    return Stage(
        name, symbol, inputs, outputs, Code(files, tuple(sources)), scratch_bytes=arena_bytes
    )
