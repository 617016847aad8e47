"""LiteRT in a child process: its kernels abort on values that they cannot handle."""

import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from camshaft.formats.tflite.runtime import LiteRt
from camshaft.ir import Array
from camshaft.tool import run_forked


def simulate(
    model: Path, samples: Sequence[Sequence[Array]], *, fast: bool = False
) -> list[list[Array]]:
    """Runs a TFLite file on LiteRT. Each sample's inputs and outputs are in the model's order."""
    with TemporaryDirectory() as scratch:
        paths = [Path(scratch, f"{index}.npz") for index in range(len(samples))]
        for path, inputs in zip(paths, samples, strict=True):
            np.savez(path, *inputs)
        run_forked("LiteRT", __name__, [str(model.resolve()), len(samples), fast], Path(scratch))
        return [_load(path) for path in paths]


def warm_up() -> None:
    import ai_edge_litert.interpreter  # noqa: F401


def main(model_path: str, count: int, fast: bool) -> None:
    try:
        model = LiteRt(Path(model_path).read_bytes(), fast=fast)
        for index in range(count):
            path = Path(f"{index}.npz")
            np.savez(path, *model.run_in_order(_load(path)))
    except (RuntimeError, ValueError) as error:
        sys.exit(str(error))


def _load(path: Path) -> list[Array]:
    with np.load(path) as arrays:
        return list(arrays.values())
