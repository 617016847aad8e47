"""Runs of layers computed a tile of rows at a time, so that what lies between them stays in SRAM.

The compiler decides by itself which tensors get the SRAM. The copies added here steer that choice.
"""

from dataclasses import replace

from camshaft.ir import Graph, Node, build, ending_in, ops, with_provenance
from camshaft.passes.rewrites.dilation import is_wide, with_rows_stacked
from camshaft.passes.rewrites.rewrite import Chosen, Rewrite
from camshaft.passes.rewrites.sram_plan import Sram, plan_tiles, stored_bytes
from camshaft.passes.rewrites.staging import LANES, Copy, comes_in, goes_out, in_lanes
from camshaft.passes.tiling.cut import checked_tiles, splice


def in_sram_tiles(sram: Sram, copy: Copy) -> Rewrite:
    def apply(graph: Graph, chosen: Chosen) -> Graph:
        regions = [x for x in plan_tiles(graph, sram) if chosen(x.outputs[0])]
        if not regions:
            return graph
        tiled = {region: checked_tiles(region, graph.rounding) for region in regions}
        cut = splice(graph, graph.operations, tiled)
        return _write(_read(cut, sram, copy), sram, copy)

    def reach(graph: Graph) -> list[Node]:
        return [node for region in plan_tiles(graph, sram) for node in region.nodes]

    variant = f"whole tensors up to {sram.whole_share:.0%} of it"
    return Rewrite("row tiles that stay in SRAM", apply, exact=True, variant=variant, reach=reach)


def _read(graph: Graph, sram: Sram, copy: Copy) -> Graph:
    """How each tile takes its rows from a whole tensor."""
    became: dict[Node, Node] = {}
    known: set[Node] = set()
    views: dict[Node, Node] = {}  # one for each input: with two, Vela would copy all of it

    def operand(x: Node, reader: Node) -> Node:
        if (rows := _rows_taken(x)) is None:
            return x
        (whole,) = x.inputs
        if comes_in(whole):
            known.add(views.setdefault(whole, with_provenance(in_lanes(whole), x.sources, known)))
            return build.reshape(copy(build.take(views[whole], 1, rows)), x.shape)
        # With one operand in DRAM, Vela puts the other there too.
        pair = isinstance(reader.op, ops.Binary) and not any(y.constant for y in reader.inputs)
        return copy(x) if pair and sram.is_crowded_by(whole) else x

    for old in graph.nodes:
        node = old.on(*(operand(became[x], old) for x in old.inputs))
        if is_wide(node) and node.shape[1] < node.inputs[0].shape[1]:
            node = with_rows_stacked(node)
        became[old] = node if node is old else with_provenance(node, old.sources, known)
        known.add(became[old])
    return ending_in(graph, became)


def _write(graph: Graph, sram: Sram, copy: Copy) -> Graph:
    """How the tiles are joined into a whole tensor."""
    became: dict[Node, Node] = {}
    tall: dict[Node, Node] = {}
    for old in graph.nodes:
        node = old.on(*(became[x] for x in old.inputs))
        joins = old.op == ops.Concat(1) and _is_image(old)
        if isinstance(old.op, ops.Slice) and old.inputs[0] in tall:
            node = old.on(tall[old.inputs[0]])
        elif joins and goes_out(graph, old) and old.shape[3] != LANES:
            tiles = [copy(in_lanes(x)) for x in node.inputs]
            joined = build.reshape(build.concat(tiles, 1), old.shape)
            node = with_provenance(joined, old.sources, set(became.values()))
        elif joins and not goes_out(graph, old) and _only_just_fits(old, sram):
            tall[old] = _too_tall(node, sram)
            node = replace(build.take(tall[old], 1, range(old.shape[1])), sources=old.sources)
        became[old] = node
    return ending_in(graph, became)


def _only_just_fits(x: Node, sram: Sram) -> bool:
    return sram.is_crowded_by(x) and stored_bytes(x) <= sram.size_bytes


def _too_tall(joined: Node, sram: Sram) -> Node:
    """A tensor that only just fits would take the SRAM from every tile. Spare rows keep it out."""
    height, last = joined.shape[1], joined.inputs[-1]
    spare = height * sram.size_bytes // stored_bytes(joined) + 1 - height
    counts = (min(spare - start, last.shape[1]) for start in range(0, spare, last.shape[1]))
    rows = (with_provenance(build.take(last, 1, range(n)), last.sources, [last]) for n in counts)
    return joined.on(*joined.inputs, *rows)


def _is_image(x: Node) -> bool:
    return x.rank == 4 and x.element.quantized and x.element.dtype.kind == "i"


def _rows_taken(x: Node) -> range | None:
    """Of a slice that cuts nothing else."""
    if not isinstance(x.op, ops.Slice) or not _is_image(x):
        return None
    (whole,) = x.inputs
    only_rows = (x.shape[0], *x.shape[2:]) == (whole.shape[0], *whole.shape[2:])
    return x.op.ranges[1] if only_rows else None
