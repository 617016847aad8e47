"""Layers with few channels take several neighbouring pixels as one.

An NPU that works on blocks of 32 channels spends as much on 8. A stage is a run of layers at one
width; it is folded as a whole, by the factor that leaves the least work in whole blocks.
"""

from collections.abc import Mapping
from math import prod

from camshaft.ir import Graph, Node, Outcome, Uses, build, ops, rule, trace
from camshaft.passes.rewrites.channel_order import SHUFFLES_INTO_WEIGHTS
from camshaft.passes.rewrites.lanes import MACS_PER_VALUE, is_layer
from camshaft.passes.rewrites.pooling import STRIDES_BY_POOLS
from camshaft.passes.rewrites.rewrite import Chosen, Rewrite, by_rule, everywhere
from camshaft.passes.rewrites.width_folding import can_fold, fold, folded_conv

IMAGE_CHANNELS = 4  # at most
FACTORS = (2, 4, 8)
WORTH = 0.95  # of the work, that a fold may leave
RESHAPE_COST = 4  # in passes over the tensor
FLAT = ops.Input | ops.Convert | ops.Transpose | ops.Reshape  # here a fold is only another view


def folded_width(block: int) -> Rewrite:
    def apply(graph: Graph, chosen: Chosen) -> Graph:
        folds: dict[Node, int] = {}
        for stage in _stages(graph):
            allowed = [f for f in FACTORS if all(_allows(node, f, folds) for node in stage)]
            work = {f: _work(graph, stage, f, block) for f in (1, *allowed)}
            factor = min(work, key=work.__getitem__)
            if work[factor] >= WORTH * work[1]:
                trace.declined("fold_stage", stage[0], "no factor would save enough work")
            elif chosen(stage[0]):
                trace.applied("fold_stage", stage[0])
                folds |= dict.fromkeys(stage, factor)
        if not folds:
            return graph
        # A folded concat interleaves its parts, and a change of fold makes a stride uneven.
        graph = SHUFFLES_INTO_WEIGHTS.apply(fold(graph, folds), everywhere)
        return STRIDES_BY_POOLS.apply(graph, everywhere)

    return Rewrite("width folded into channels", apply, exact=True)


@rule()
def _pixel_pairs(node: Node, op: ops.Conv, _: Uses) -> Outcome:
    """A wide kernel that steps over an image by two pixels reads them as one, in half the taps."""
    if not can_fold(node):
        return None
    batch, height, width, channels = node.inputs[0].shape
    if channels > IMAGE_CHANNELS:
        return None
    if width % 2 or op.window.stride[1] != 2 or op.window.kernel[1] <= 3:
        return "it needs an even width, a stride of 2 and a kernel over 3 wide"
    return folded_conv(node, build.reshape(node.inputs[0], (batch, height, width // 2, -1)), 1)


PIXEL_PAIRS = Rewrite("stem on pairs of pixels", by_rule(_pixel_pairs), exact=True)


def _stages(graph: Graph) -> list[list[Node]]:
    stage_of: dict[Node, list[Node]] = {}
    for node in filter(can_fold, graph.operations):
        stage = stage_of[node] = [node]
        for x in node.inputs:
            if x in stage_of and stage_of[x] is not stage and x.shape[2] == node.shape[2]:
                stage_of[x].extend(stage)
                stage_of |= dict.fromkeys(stage, stage_of[x])
                stage = stage_of[x]
    stages = {id(stage): stage for stage in stage_of.values()}.values()
    return [stage for stage in stages if any(map(is_layer, stage))]


def _allows(node: Node, factor: int, folds: Mapping[Node, int]) -> bool:
    if node.shape[2] % factor:
        return False
    if isinstance(node.op, ops.ConvTranspose):
        return node.op.window.stride[1] * folds.get(node.inputs[0], 1) % factor == 0
    # A stride grows with the fold, and long ones are slow.
    return not isinstance(node.op, ops.Conv) or node.op.window.stride[1] == 1 or factor == 2


def _work(graph: Graph, stage: list[Node], factor: int, block: int) -> float:
    """In values passed over, with each tensor filled up to whole blocks of channels."""

    def depth(x: Node) -> int:
        return x.shape[3] * factor + -x.shape[3] * factor % block

    def values(x: Node) -> float:
        return prod(x.shape[:3]) / factor * depth(x)

    inside, work = set(stage), 0.0
    for node in stage:
        work += values(node)
        if isinstance(node.op, ops.Conv) and node.inputs[0] in inside:
            x, weights, _ = node.inputs
            taps = weights.shape[1] * weights.shape[2]
            apart = node.op.groups > 1 and (factor == 1 or weights.shape[2] == 1)
            work += values(node) * taps * (block if apart else depth(x)) / MACS_PER_VALUE
        reshaped = [] if _changes_width(node) else [x for x in node.inputs if _foreign(x, inside)]
        if any(_needs_unfolded(x, inside) for x in graph.readers[node]):
            reshaped.append(node)
        work += RESHAPE_COST * sum(map(values, reshaped)) if factor > 1 else 0
    return work


def _changes_width(node: Node) -> bool:
    return node.shape[2] != node.inputs[0].shape[2]


def _foreign(x: Node, stage: set[Node]) -> bool:
    return not (x in stage or x.constant or isinstance(x.op, FLAT))


def _needs_unfolded(reader: Node, stage: set[Node]) -> bool:
    return not (reader in stage or is_layer(reader) or isinstance(reader.op, FLAT))
