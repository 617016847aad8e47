"""A chain of reshapes, transposes and slices that, taken whole, only reorders single axes.

A channel shuffle is the usual case. The chain is run on the positions of its input's values, and
the result read back as one selection for each axis.
"""

import numpy as np

from camshaft.ir import Node, Outcome, Uses, build, ops, rule

CHAINED = ops.Reshape | ops.Transpose | ops.Slice | ops.Gather
LARGEST = 1 << 24  # values; following more of them takes longer than it is worth


@rule()
def shuffle_as_selection(node: Node, op: ops.Reshape, _: Uses) -> Outcome:
    chain = [node]
    while isinstance(chain[-1].inputs[0].op, CHAINED):
        chain.append(chain[-1].inputs[0])
    reshapes = [i for i, link in enumerate(chain) if isinstance(link.op, ops.Reshape)]
    for length in reversed(reshapes[1:]):
        links = chain[: length + 1]
        if found := _as_selection(links[-1].inputs[0], links):
            return found
    return None


def _as_selection(x: Node, links: list[Node]) -> Node | None:
    node = links[0]
    if x.size > LARGEST or x.rank != node.rank:
        return None
    positions = np.arange(x.size, dtype=np.int32).reshape(x.shape)
    picked = positions
    for link in reversed(links):
        picked = link.op.evaluate(picked)
    selected = x
    for axis in range(x.rank):
        line = picked[tuple(slice(None) if i == axis else 0 for i in range(x.rank))]
        indices = np.unravel_index(line, x.shape)[axis]
        selected, positions = build.take(selected, axis, indices), positions.take(indices, axis)
    return selected if np.array_equal(positions, picked) else None
