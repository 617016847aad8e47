"""Fitted weights, kept in the cache: fitting is the slow part of a search that is resumed."""

import hashlib
import io
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from camshaft import cache
from camshaft.backends import Tensors
from camshaft.ir import Graph, Node, build, ops, quantized
from camshaft.ir.digest import digest

SHELF = "weights"


def kept_fit(
    rough: Graph, teacher: Graph, samples: Iterable[Tensors], how: object, fit: Callable[[], Graph]
) -> Graph:
    """`fit` gives `rough` with other weights and biases."""
    seen = hashlib.sha256()
    for feeds in samples:
        for value in feeds.values():
            seen.update(np.asarray(value).tobytes())
    key = cache.code_hash(), digest(rough), digest(teacher), seen.hexdigest(), how
    if (content := cache.read(key, SHELF)) is not None:
        return _restored(rough, content)
    graph, arrays = fit(), {}
    for place, (old, new) in enumerate(zip(rough.operations, graph.operations, strict=True)):
        if isinstance(new.op, ops.Conv | ops.ConvTranspose) and old.inputs[2] is not new.inputs[2]:
            for index in (1, 2):
                arrays[f"{place}.{index}"] = new.inputs[index].value
                arrays[f"{place}.{index}.scale"] = new.inputs[index].element.scales()
    np.savez(file := io.BytesIO(), allow_pickle=False, **arrays)
    cache.write(key, file.getvalue(), SHELF)
    return _restored(rough, file.getvalue())  # so that a resumed build is the same build


def _restored(rough: Graph, content: bytes) -> Graph:
    became: dict[Node, Node] = {node: node for node in rough.nodes}
    with np.load(io.BytesIO(content)) as arrays:
        for place, node in enumerate(rough.operations):
            inputs = [became[x] for x in node.inputs]
            for index in (1, 2) if f"{place}.1" in arrays else ():
                old, name = inputs[index].element, f"{place}.{index}"
                element = quantized(old.dtype, arrays[f"{name}.scale"], old.zero_point, old.bits)
                inputs[index] = build.constant(arrays[name], element)
            became[node] = node.on(*inputs)
    return replace(rough, outputs={name: became[node] for name, node in rough.outputs.items()})
