"""Fitted weights, kept in the cache: fitting is the slow part of a search that is resumed."""

import hashlib
import io
from collections.abc import Callable, Iterable

import numpy as np

from camshaft import cache
from camshaft.backends import Tensors
from camshaft.ir import Graph, Node, build, ops, quantized, remap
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
    places = {node: place for place, node in enumerate(rough.operations)}

    def fitted(node: Node, old: Node) -> Node:
        if f"{places.get(old)}.1" not in arrays:
            return node
        x, *constants = node.inputs
        return node.on(x, *(kept(y, f"{places[old]}.{i}") for i, y in enumerate(constants, 1)))

    def kept(constant: Node, name: str) -> Node:
        old = constant.element
        element = quantized(old.dtype, arrays[f"{name}.scale"], old.zero_point, old.bits)
        return build.constant(arrays[name], element)

    with np.load(io.BytesIO(content)) as file:
        arrays = dict(file)
    return remap(rough, fitted)
