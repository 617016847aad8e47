"""A chain of reshapes, transposes and slices that, taken whole, only reorders single axes.

A channel shuffle is the usual case. The chain is run on the positions of its input's values, and
the result read back as one selection for each axis.
"""

import numpy as np

from camshaft.ir import Node, Outcome, Uses, build, ops, rule

CHAINED = ops.Reshape | ops.Transpose | ops.Slice | ops.Gather
LARGEST = 1 << 24  # values; following more of them takes longer than it is worth
SAMPLED = 3  # every so many along each axis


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
    picked = np.arange(x.size, dtype=np.int32).reshape(x.shape)
    for link in reversed(links):
        picked = link.op.evaluate(picked)
    lines = (
        picked[tuple(slice(None) if i == axis else 0 for i in range(x.rank))]
        for axis in range(x.rank)
    )
    indices = [np.unravel_index(line, x.shape)[axis] for axis, line in enumerate(lines)]
    for step in (SAMPLED, 1):  # most chains are no selection, which a few values show
        some = np.ix_(*(each[::step] for each in indices))
        if not np.array_equal(
            np.ravel_multi_index(some, x.shape), picked[(slice(None, None, step),) * x.rank]
        ):
            return None
    for axis, each in enumerate(indices):
        x = build.take(x, axis, each)
    return x
