"""The checker of a tiling. It knows nothing of halos: it runs both forms, and compares the bits."""

from collections.abc import Mapping

import numpy as np

from camshaft.execute.native import Native
from camshaft.ir import Array, Graph, Node, Rounding, build, walk

SPREADS = (1 / 16, 1 / 2)  # of a type's range: one seldom saturates, the other wakes every channel


def find_fault(joined: Mapping[Node, Node], rounding: Rounding) -> str | None:
    """Where a node differs from what stands for it, on random values of all that both read."""
    for whole, tiled in joined.items():
        if (tiled.shape, tiled.element) != (whole.shape, whole.element):
            return f"'{whole.name}' has another shape or type"
    known = set(walk(joined))
    read = dict.fromkeys(x for node in walk(joined.values(), known) for x in node.inputs)
    shared = [x for x in read if x in known and not x.constant]
    became = {x: build.placeholder(f"x{i}", x.shape, x.element) for i, x in enumerate(shared)}
    inputs = tuple(became.values())
    for node in walk([*joined, *joined.values()], shared):
        if not node.inputs and not node.constant:
            return f"the tiles do not read all that depends on '{node.name}'"
        became[node] = node.on(*(became[x] for x in node.inputs))

    forms = [
        Native(Graph(inputs, {f"y{i}": became[x] for i, x in enumerate(outputs)}, rounding))
        for outputs in (joined, joined.values())
    ]
    random = np.random.default_rng(0)
    for spread in SPREADS:
        feeds = {x.name: _sample(x, spread, random) for x in inputs}
        expected, found = (form.run(feeds).values() for form in forms)
        for whole, a, b in zip(joined, expected, found, strict=True):
            if not np.array_equal(a, b):
                return f"'{whole.name}' differs at {np.argwhere(a != b)[0].tolist()}"
    return None


def _sample(x: Node, spread: float, random: np.random.Generator) -> Array:
    noise = spread * random.standard_normal(x.shape, np.float32)
    if x.element.dtype.kind not in "iu":
        return (16 * noise).astype(x.element.dtype)
    low, high = np.clip(x.element.limits, -(1 << 16), 1 << 16)
    centre = np.mean(x.element.zero_point)
    return np.asarray((centre + noise * (high - low)).clip(low, high), x.element.dtype)
