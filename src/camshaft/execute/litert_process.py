"""LiteRT in a child process: its kernels abort on values that they cannot handle."""

import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from camshaft.execute.litert import LiteRt
from camshaft.ir import Array
from camshaft.tool import run_tool


def simulate(
    model: Path, samples: Sequence[Sequence[Array]], *, fast: bool = False
) -> list[list[Array]]:
    """Each sample's inputs and outputs are in the model's order."""
    with TemporaryDirectory() as scratch:
        paths = [Path(scratch, f"{index}.npz") for index in range(len(samples))]
        for path, inputs in zip(paths, samples, strict=True):
            np.savez(path, *inputs)
        code = f"from {__name__} import main; main({fast})"
        command = [sys.executable, "-P", "-c", code, str(model.resolve()), str(len(samples))]
        run_tool("LiteRT", command, Path(scratch))
        return [_load(path) for path in paths]


def main(fast: bool) -> None:
    try:
        model = LiteRt(Path(sys.argv[1]).read_bytes(), fast=fast)
        for index in range(int(sys.argv[2])):
            path = Path(f"{index}.npz")
            np.savez(path, *model.run_in_order(_load(path)))
    except (RuntimeError, ValueError) as error:
        sys.exit(str(error))


def _load(path: Path) -> list[Array]:
    with np.load(path) as arrays:
        return list(arrays.values())
