"""Trying a model in a child process first, since a damaged one can crash LiteRT."""

import json
import resource
import signal
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from camshaft.errors import InputError
from camshaft.formats.tflite.cut import runnable
from camshaft.formats.tflite.reader import read
from camshaft.formats.tflite.runtime import LiteRt
from camshaft.ir import Shape
from camshaft.tool import run_forked

CRASHES = (signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV)


def refuse_if_it_crashes(path: Path, input_shapes: Mapping[str, Shape], cut: Sequence[str]) -> None:
    """Raises if the model crashes LiteRT. Any other fault is left for the reader to name."""
    if _crashes(path.resolve(), json.dumps([dict(input_shapes), cut]), path.stat().st_mtime_ns):
        raise InputError(f"The model {path} is damaged, and crashes LiteRT. Export it again.")


@lru_cache(8)
def _crashes(path: Path, options: str, _version: int) -> bool:
    done = run_forked(
        "LiteRT", __name__, [str(path), *json.loads(options)], path.parent, check=False
    )
    return -done.returncode in CRASHES


def warm_up() -> None:
    import ai_edge_litert.interpreter  # noqa: F401


def main(model_path: str, input_shapes: Mapping[str, Shape], cut: Sequence[str]) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    graph = read(path := Path(model_path), input_shapes, cut)
    shapes = {node.name: node.shape for node in graph.inputs}
    runtime = LiteRt(runnable(path, cut), shapes, fast=not graph.quantized)
    runtime.run({node.name: np.ones(node.shape, node.element.dtype) for node in graph.inputs})
