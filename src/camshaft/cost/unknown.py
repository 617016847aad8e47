"""The operators whose time no figure covers."""

from collections.abc import Iterable

from camshaft.ir import Node, ops
from camshaft.ir.graph import one_per_operator


def uncosted(nodes: Iterable[Node], *, measured: bool = False) -> list[Node]:
    """The carried operators whose work is not known.

    A run that is `measured` on one input covers those, but not work that depends on the input.
    """
    return [
        node
        for node in one_per_operator(nodes)
        if isinstance(node.op, ops.Opaque)
        and (node.op.workload.data_dependent if measured else not node.op.workload.counted)
    ]
