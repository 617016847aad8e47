"""Trying a model in a child process first, since a damaged one can crash LiteRT."""

import json
import signal
import sys
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

import numpy as np

from camshaft.errors import InputError
from camshaft.formats.inputs import model_bytes
from camshaft.formats.tflite.reader import read
from camshaft.formats.tflite.runtime import LiteRt
from camshaft.ir import Shape
from camshaft.tool import run_tool

CRASHES = (signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV)


def refuse_if_it_crashes(path: Path, input_shapes: Mapping[str, Shape]) -> None:
    """Any other fault is left for the reader to name."""
    if _crashes(path.resolve(), json.dumps(dict(input_shapes)), path.stat().st_mtime_ns):
        raise InputError(f"The model {path} is damaged, and crashes LiteRT. Export it again.")


@lru_cache(8)
def _crashes(path: Path, shapes: str, _version: int) -> bool:
    command = [sys.executable, "-P", "-m", __name__, str(path), shapes]
    return -run_tool("LiteRT", command, path.parent, check=False).returncode in CRASHES


def attempt(path: Path, input_shapes: Mapping[str, Shape]) -> None:
    graph = read(path, input_shapes)
    shapes = {node.name: node.shape for node in graph.inputs}
    runtime = LiteRt(model_bytes(path), shapes, fast=not graph.quantized)
    runtime.run({node.name: np.ones(node.shape, node.element.dtype) for node in graph.inputs})


if __name__ == "__main__":
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    attempt(Path(sys.argv[1]), json.loads(sys.argv[2]))
