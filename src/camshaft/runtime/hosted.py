"""Running one stage on this host, to time it or to check it."""

import ctypes
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from camshaft.cache import cached
from camshaft.codegen import Toolchain
from camshaft.codegen.abi import SOURCES as KERNELS
from camshaft.codegen.toolchain import LINK_FLAGS
from camshaft.ir import Array
from camshaft.runtime.stages import Stage
from camshaft.runtime.text import SOURCES

ALIGNMENT = 64
CALL_POINTERS = 8  # in a camshaft_call


class Hosted:
    """A stage of plain C that needs no `open`, built by `toolchain`, with its output buffers."""

    def __init__(self, stage: Stage, toolchain: Toolchain) -> None:
        self._run = ctypes.CDLL(str(_library(stage, toolchain)))[f"{stage.symbol}_run"]
        self._stage, self.flags = stage, ctypes.c_uint()
        self.outputs = [np.zeros(x.shape, x.dtype) for x in stage.outputs]
        self._scratch, self._state = _aligned(stage.scratch_bytes), _aligned(stage.state_bytes)

    def __call__(self, *inputs: Array) -> list[Array]:
        """It gives the same arrays each time."""
        inputs = tuple(map(np.ascontiguousarray, inputs))
        assert [x.nbytes for x in inputs] == [x.size_bytes for x in self._stage.inputs]
        sides = _pointers(inputs), _pointers(self.outputs)
        memory = self._scratch.ctypes.data, self._state.ctypes.data, ctypes.addressof(self.flags)
        status = self._run(
            (ctypes.c_void_p * CALL_POINTERS)(*map(ctypes.addressof, sides), *memory)
        )
        assert not status, status
        return self.outputs


def _library(stage: Stage, toolchain: Toolchain) -> Path:
    files = {
        name: x.read_bytes() if isinstance(x, Path) else x.encode() if isinstance(x, str) else x
        for name, x in stage.code.files.items()
    }

    def build(library: Path) -> None:
        folder = library.with_name("stage")
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        words = [word for x in stage.code.sources for word in (*x.flags, x.path)]
        includes = [f"-I{x}" for x in ("include", SOURCES, KERNELS)]
        toolchain.run([*LINK_FLAGS, *includes, *words, "-o", library], folder)

    headers = [x.read_bytes() for x in (SOURCES / "camshaft.h", *sorted(KERNELS.glob("*.h")))]
    return cached(".so", (toolchain.version, toolchain.flags, files, headers), build)


def _aligned(size_bytes: int) -> Array:
    block = np.zeros(size_bytes + ALIGNMENT, np.uint8)
    return block[-block.ctypes.data % ALIGNMENT :][:size_bytes]


def _pointers(arrays: Sequence[Array]) -> ctypes.Array[ctypes.c_void_p]:
    return (ctypes.c_void_p * len(arrays))(*(x.ctypes.data for x in arrays))
