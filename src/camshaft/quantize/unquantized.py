"""The float nodes that must not be quantized, as no calibrated range holds what they compute.

There are six kinds: those that carry a sentinel, those that follow a setting, those that scale an
output by whole numbers, those that work out an index or a coordinate, those that divide by nearly
zero, and those that a pass has pinned.
"""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from camshaft.ir import FLOAT, Array, Graph, Node, exact, ops
from camshaft.passes.sentinels import HUGE, is_huge, sentinels_in
from camshaft.passes.weights import is_layer
from camshaft.quantize.divisions import BEYOND_16_BITS, divisions
from camshaft.quantize.statistics import Statistics

Seen: TypeAlias = Mapping[Node, Statistics]
Signs: TypeAlias = frozenset[float]  # of the sentinels that a tensor may hold, as infinities

FEW_INTEGERS = 16  # in an input, of any type
FEW_COUNTS = 1024  # wide integers in an input; more are an image or a signal
FEW_CONSTANTS = 256  # in an input; more that never change are a mask, a table or a grid
BOTH: Signs = frozenset({-np.inf, np.inf})


def kept_in_float(graph: Graph, seen: Seen) -> frozenset[Node]:
    """All six kinds, but for the coordinates that `coordinates_after_layers` gives."""
    followers = (node for nodes in following_settings(graph, seen).values() for node in nodes)
    kinds = with_sentinels(graph, seen), _scaling_outputs(graph, seen), _making_positions(graph)
    pinned = (node for node in graph.operations if ops.is_pinned(node.op))
    return frozenset(followers).union(*kinds, pinned, divisions(graph, seen, BEYOND_16_BITS))


def following_settings(graph: Graph, seen: Seen) -> dict[Node, set[Node]]:
    """For each setting, the nodes whose range depends on it.

    A setting is a small input whose range the samples cannot show: integers such as sizes, counts
    or ids, or floats that were the same in every sample.
    """
    return {x: following(x, graph, seen) for x in graph.inputs if _is_setting(x, graph, seen)}


def following(source: Node, graph: Graph, seen: Seen) -> set[Node]:
    """The nodes whose range depends on that of an input."""
    unseen, readers = {source}, set()
    for node in graph.operations:
        masked = node in seen and seen[node].masked
        # Indices and coordinates only say where to look, in data whose range was seen.
        has_data = any(x in seen and seen[x].varied for x in node.data)
        if not masked and not unseen.isdisjoint(node.data if has_data else node.inputs):
            readers.add(node)
            if node not in seen or not seen[node].varied or not _has_own_range(node, unseen):
                unseen.add(node)
    for node in reversed(graph.operations):  # a mask has its range from its meaning
        only_masks = node in unseen and readers.isdisjoint(graph.readers[node])
        if only_masks and node not in graph.outputs.values():
            readers.discard(node)
    return readers


def _is_setting(x: Node, graph: Graph, seen: Seen) -> bool:
    if x in seen:
        return x.size <= FEW_CONSTANTS and not seen[x].varied and not seen[x].masked
    if not exact.is_plain_integer(x.element):
        return False
    beside_data = any(other in seen or other.size > x.size for other in graph.inputs)
    if beside_data and x.size <= FEW_INTEGERS:
        return True
    # Images have 8 bits and signals 16. Wider integers count something, and have no such limit.
    counts = x.element.width > (8 if beside_data else 16)
    return counts and x.size <= FEW_COUNTS and not holds_flags(x, graph, seen)


def holds_flags(x: Node, graph: Graph, seen: Seen) -> bool:
    """Whether integers were only ever 0 or 1 where they became floats, as a mask is."""
    if x in seen:
        return seen[x].bounds[0] == 0 and seen[x].bounds[1] <= 1
    readers = (y for y in graph.readers[x] if isinstance(y.op, ops.Movement | ops.Convert))
    return any(holds_flags(y, graph, seen) for y in readers)


def _has_own_range(node: Node, unseen: set[Node]) -> bool:
    """Whether its values stay within bounds, whatever its `unseen` operands hold."""
    if node.operands(ops.Role.INDEX, ops.Role.COORDINATE):  # which only say where to look
        return unseen.isdisjoint(node.operands(ops.Role.VALUE))
    if isinstance(node.op, ops.Unary):
        return node.op.function in ("sin", "cos") or not _unary_signs(node.op, BOTH)
    if isinstance(node.op, ops.Convert):
        return node.inputs[0].element == exact.BOOL
    if isinstance(node.op, ops.Opaque):  # a look-up, which is only told where to look
        return node.inputs[0] not in unseen or node.inputs[0].element != FLOAT
    return isinstance(node.op, ops.Softmax | ops.Norm)


def _scaling_outputs(graph: Graph, seen: Seen) -> set[Node]:
    """Between an output and larger tensors of integers or of unvaried floats, short of a layer."""
    unseen = {x for x in graph.inputs if x in seen and not seen[x].varied and not seen[x].masked}
    for node in graph.operations:
        wide = (exact.is_plain_integer(x.element) and x.element.width > 8 for x in node.inputs)
        follows = (
            any(wide) if isinstance(node.op, ops.Convert) else unseen.intersection(node.inputs)
        )
        if follows and node in seen and not is_layer(node) and not _has_own_range(node, unseen):
            unseen.add(node)
    found = unseen.intersection(graph.outputs.values())
    for node in reversed(graph.operations):
        readers = graph.readers[node]
        if node in unseen and any(x in found or _is_index(x) for x in readers):
            found.add(node)
    return found


def _making_positions(graph: Graph) -> set[Node]:
    """Before a cast to integers, or an operand that is a coordinate: all since the inputs.

    After a layer, for an index, all since the last sum of two results.
    """
    from_inputs, coordinates = _from_inputs(graph), coordinates_after_layers(graph)
    found, indices = set[Node](), set[Node]()
    for node in reversed(graph.operations):
        readers = graph.readers[node]
        if node.element != FLOAT or is_layer(node) or not readers:
            continue
        locates = [x in coordinates or node in x.operands(ops.Role.COORDINATE) for x in readers]
        alone = sum(not x.constant for x in node.inputs) == 1
        feeds = any(locates) or any(x in found or _is_cast(x) for x in readers)
        if node in from_inputs and feeds:
            found.add(node)
        elif alone and all(x in indices or _is_index(x) for x in readers):
            indices.add(node)
            found.add(node)
    return found


def coordinates_after_layers(graph: Graph) -> set[Node]:
    """All since the last layer that serves only a coordinate. They need 16 bits at least."""
    from_inputs, found = _from_inputs(graph), set[Node]()
    for node in reversed(graph.operations):
        readers = graph.readers[node]
        if node.element != FLOAT or is_layer(node) or not readers or node in from_inputs:
            continue
        if all(x in found or node in x.operands(ops.Role.COORDINATE) for x in readers):
            found.add(node)
    return found


def around_grids(graph: Graph) -> set[Node]:
    """Each GridSample with its reshapes, and the nodes that hold or read its places.

    A place is a small step on a large position, for which 16-bit integers are finer than FP16.
    """
    samplers = [x for x in graph.operations if isinstance(x.op, ops.GridSample)]
    places = {x.inputs[1] for x in samplers}
    for node in reversed(graph.operations):
        only_spreads = node.macs and node.inputs[0].shape[-1] <= 2
        if node in places and is_layer(node) and not only_spreads:
            places.remove(node)
        elif node in places:
            places.update(x for x in node.inputs if x.inputs)
    readers = (y for x in places for y in graph.readers[x] if not is_layer(y))
    beside = (y for x in samplers for y in (x.inputs[0], *graph.readers[x]))
    return places.union(samplers, readers, (x for x in beside if isinstance(x.op, ops.Reshape)))


def _from_inputs(graph: Graph) -> set[Node]:
    found = set(graph.inputs)
    for node in graph.operations:
        if not is_layer(node) and all(x in found or x.constant for x in node.inputs):
            found.add(node)
    return found


def _is_cast(node: Node) -> bool:
    return isinstance(node.op, ops.Convert) and exact.is_plain_integer(node.element)


def _is_index(node: Node) -> bool:
    return _is_cast(node) and node.element.width > 16


def with_sentinels(graph: Graph, seen: Seen) -> set[Node]:
    """The nodes from a sentinel to the function that absorbs it. A layer saturates instead."""
    signs: dict[Node, Signs] = {
        x: _signs(sentinels_in(_values(seen[x])))
        for x in graph.inputs
        if x in seen and not seen[x].masked
    }
    found = set()
    for node in graph.operations:
        if is_layer(node) or (node in seen and seen[node].masked):
            continue
        operands = [
            _constant_signs(x, node, seen) if x.constant else signs.get(x, frozenset())
            for x in node.inputs
        ]
        if isinstance(node.op, ops.Pad) and not _only_pooled(node, node.op, graph):
            operands.append(_signs(np.array([node.op.value])))
        if not any(operands):
            continue
        signs[node] = _result_signs(node, operands) if node in seen else frozenset()
        if signs[node] or any(signs.get(x) for x in node.inputs):
            found.add(node)
    return found


def _values(seen: Statistics) -> Array:
    """About those that were seen, the infinite among them."""
    return np.concatenate([seen.histogram[0], seen.infinities])


def _signs(values: Array) -> Signs:
    return frozenset(np.copysign(np.inf, values[np.abs(values) >= HUGE]).tolist())


def _constant_signs(x: Node, reader: Node, seen: Seen) -> Signs:
    """Huge throughout, it is a sentinel where it is picked, or is switched on by a truth value.

    It is one too where it has both signs, as an offset has only one.
    """
    if not is_huge(x):
        return frozenset()
    if isinstance(reader.op, ops.Select | ops.Concat):
        return _signs(x.value)
    if not ops.applies(reader.op, "mul"):
        both = _signs(x.value) == BOTH and np.abs(x.value).min() >= HUGE
        return _signs(x.value if both else sentinels_in(x.value))
    factors = [_values(seen[other]) for other in reader.inputs if other in seen]
    switched = all(np.all(np.abs(y - (y > 0.5)) < 0.02) for y in factors)
    return _signs(x.value if switched else x.value[np.isinf(x.value)])


def _only_pooled(node: Node, pad: ops.Pad, graph: Graph) -> bool:
    """Such padding never wins, and so may be the lowest integer."""
    readers = graph.readers[node]
    return pad.value < 0 and bool(readers) and all(isinstance(x.op, ops.MaxPool) for x in readers)


def _result_signs(node: Node, operands: list[Signs]) -> Signs:
    op, signs = node.op, frozenset[float]().union(*operands)
    match op:
        case ops.Unary():
            return _unary_signs(op, signs)
        case ops.Softmax() | ops.Norm():
            return frozenset()
        case ops.Binary("max" | "min" as function):
            winner = np.inf if function == "max" else -np.inf
            signs = (signs & {winner}) | (operands[0] & operands[1])
        case ops.Binary("sub"):
            signs = operands[0] | {-sign for sign in operands[1]}
        case ops.Binary("mul" | "div" | "pow" | "prelu") | ops.Conv():
            signs = BOTH
    return _unary_signs(ops.Unary("clip", ops.clamp_of(op)), signs)


def _unary_signs(op: ops.Unary, signs: Signs) -> Signs:
    with np.errstate(all="ignore"):
        results = op.evaluate(np.array(list(signs)))
    return BOTH if np.isnan(results).any() else _signs(results)
