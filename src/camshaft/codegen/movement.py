"""Lowering the operators that only pick and place values."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from math import gcd, inf, prod

import numpy as np

from camshaft.codegen import fields
from camshaft.codegen.fields import item, strides
from camshaft.codegen.program import Builder, Ref, View
from camshaft.ir import Array, Node, Shape, ops
from camshaft.ir.window import Pads

PIECE_BYTES = 16
PIECE = np.dtype([("x", "<i4"), ("y", "<i4"), ("count", "<i8"), ("indices", "i1", PIECE_BYTES)])
SHORT_RUN_BYTES = 8  # below this, shuffling a row beats copying its runs
SHUFFLED_ROW_BYTES = 1024
FEW_SHUFFLES, MOST_SHUFFLES = 4, 32  # steps for one node; more than a few must each be long
LONG_SHUFFLE_BYTES = 8192
THIN_SIDE = 4
SPREADING_KERNELS = ("conv", "patch_conv", "paired_depthwise")  # they can leave gaps between pixels


def reshape(builder: Builder, node: Node, op: ops.Reshape) -> None:
    builder.values[node] = builder.exact(node.inputs[0])


def transpose(builder: Builder, node: Node, op: ops.Transpose) -> None:
    builder.values[node] = transposed(builder, node.inputs[0], op.perm)


def transposed(builder: Builder, x: Node, perm: Sequence[int]) -> Ref:
    steps = strides(x.shape, item(x))
    loops = fields.merge_loops([(x.shape[axis], steps[axis]) for axis in perm])
    if len(loops) <= 1:
        return builder.exact(x)
    y = builder.scratch(x.nbytes)
    run = loops[-1][0] * item(x) if loops[-1][1] == item(x) else item(x)
    if run > 4 or run == 3 or not _in_tiles(builder, x, loops, run, y):
        _read_strided(builder, x, 0, loops, y)
    return y


def _in_tiles(builder: Builder, x: Node, loops: list[Shape], run: int, y: Ref) -> bool:
    """Transposes matrices whose values are runs of x, unless they are too thin to fill a tile."""
    loops = loops[:-1] if run > item(x) else loops
    y_strides = strides(tuple(count for count, _ in loops), run)
    *outer, (rows, x_stride, _, _) = (
        (count, step, 0, y_step) for (count, step), y_step in zip(loops, y_strides, strict=True)
    )
    columns, _, _, y_stride = outer.pop([step for _, step in loops].index(run))
    matrices = prod(loop[0] for loop in outer)
    thin = min(rows, columns) <= THIN_SIDE and min(rows, columns) * run < PIECE_BYTES
    small = x.nbytes <= SHUFFLED_ROW_BYTES or rows * columns * run <= PIECE_BYTES**2 // 2
    if (thin or small) and _shuffled_axis(fields.merge_loops([*loops, (run, 1)])) is not None:
        return False
    builder.emit(
        "transpose",
        matrices * -(-max(rows, columns) * run // (4 * builder.isa.lanes)),
        x=builder.operand(x),
        y=y,
        item=run,
        rows=rows,
        columns=columns,
        x_stride=x_stride,
        y_stride=y_stride,
        nest=builder.nest(outer),
    )
    return True


def spread(builder: Builder, x: Node, shape: Shape, y: Ref) -> Ref:
    """Fills y with x, broadcast to the shape."""
    loops = zip(shape, fields.broadcast_strides(x.shape, item(x)), strict=True)
    _read_strided(builder, x, 0, list(loops), y)
    return y


def reduced_together(builder: Builder, x: Node, axes: Sequence[int]) -> tuple[Ref, int, int]:
    """Lays x out as [outer, count, inner], with these axes in the middle; gives the two sizes."""
    inner_axes = range(max(axes, default=-1) + 1, x.rank)
    outer_axes = [axis for axis in range(inner_axes.start) if axis not in axes]
    moved = transposed(builder, x, [*outer_axes, *sorted(axes), *inner_axes])
    return moved, prod(x.shape[axis] for axis in axes), prod(x.shape[inner_axes.start :])


def slice_(builder: Builder, node: Node, op: ops.Slice) -> None:
    (x,) = node.inputs
    axes = list(zip(op.ranges, strides(x.shape, item(x)), strict=True))
    loops = fields.merge_loops([(len(kept), kept.step * step) for kept, step in axes])
    start = sum(kept.start * step for kept, step in axes)
    readers = builder.graph.readers
    is_run = all(step == item(x) for _, step in loops) and len(loops) <= 1
    # A copy is better where it frees the rest of x, or can go straight into a concat.
    joined = any(isinstance(reader.op, ops.Concat) for reader in readers[node])
    if is_run and len(readers[x]) > 1 and not joined:
        builder.values[node] = builder.exact(x) + start
        return

    def copy_out() -> None:
        _read_strided(builder, x, start, loops, builder.result(node))

    some_channels = node.shape[:-1] == x.shape[:-1] and op.ranges[-1].step == 1
    if some_channels and not is_run and len(readers[x]) > 1 and node.shape[-1] >= SHORT_RUN_BYTES:
        builder.views[node] = View(builder.operand(x) + start, strides(x.shape, item(x)), copy_out)
    else:
        copy_out()


def upsample(builder: Builder, node: Node, op: ops.Upsample) -> None:
    (x,) = node.inputs
    image, row, pixel, channel = zip(x.shape, strides(x.shape, item(x)), strict=True)
    loops = [image, row, (op.factors[0], 0), pixel, (op.factors[1], 0), channel]
    _read_strided(builder, x, 0, fields.merge_loops(loops), builder.result(node))


def gather(builder: Builder, node: Node, op: ops.Gather) -> None:
    (x,) = node.inputs
    run = strides(x.shape, item(x))[op.axis]
    rows, row_bytes = prod(x.shape[: op.axis]), x.shape[op.axis] * run
    indices, y = np.array(op.indices, np.int32), builder.result(node)
    if run < SHORT_RUN_BYTES and len(indices) * run <= SHUFFLED_ROW_BYTES:
        picks = np.add.outer(indices * run, np.arange(run)).ravel()
        _shuffle(builder, builder.operand(x), y, rows, row_bytes, picks)
        return
    loops = [(rows, row_bytes, 0), (len(indices), 0, indices.itemsize)]
    _gather(builder, x, op.axis, builder.constant(indices), indices.itemsize, y, run, loops)


def take(builder: Builder, node: Node, op: ops.Take) -> None:
    x, indices = node.inputs
    run = strides(x.shape, item(x))[op.axis]
    loops = [
        (prod(x.shape[: op.axis]), x.shape[op.axis] * run, 0),
        (indices.size, 0, item(indices)),
    ]
    places, y = builder.exact(indices), builder.result(node)
    _gather(builder, x, op.axis, places, item(indices), y, run, loops)


def gather_elements(builder: Builder, node: Node, op: ops.GatherElements) -> None:
    pick(builder, node, op.axis, builder.exact(node.inputs[1]), item(node.inputs[1]))


def pick(builder: Builder, node: Node, axis: int, indices: Ref, index_item: int) -> None:
    """Takes each of a node's values from its first operand, at an index of its own on `axis`."""
    x = node.inputs[0]
    x_strides = [0 if i == axis else step for i, step in enumerate(strides(x.shape, item(x)))]
    loops = list(zip(node.shape, x_strides, strides(node.shape, index_item), strict=True))
    _gather(builder, x, axis, indices, index_item, builder.result(node), item(x), loops)


def _gather(
    builder: Builder,
    x: Node,
    axis: int,
    indices: Ref,
    index_item: int,
    y: Ref,
    run: int,
    loops: Sequence[Shape],
) -> None:
    """Fills y densely with runs of x. Each loop is a count, and strides in x and in the indices."""
    counts = tuple(loop[0] for loop in loops)
    both = [(*loop, step) for loop, step in zip(loops, strides(counts, run), strict=True)]
    both = fields.merge_loops(both)
    side_by_side = bool(both) and both[-1][2] == index_item == 4
    by_lanes = side_by_side and run in (1, 2, 4) and x.nbytes < 1 << 31
    builder.emit(
        "gather",
        prod(counts),
        64,
        x=builder.operand(x) if by_lanes and run < 4 else builder.exact(x),
        y=y,
        indices=indices,
        index_item=index_item,
        size=x.shape[axis],
        x_step=strides(x.shape, item(x))[axis],
        run=run,
        by_lanes=by_lanes,
        nest=builder.nest(both),
    )


def concat(builder: Builder, node: Node, op: ops.Concat) -> None:
    """Parts that are runs of the result are made in their places there, if that is no waste.

    It would be where a part outlives the result, and so keeps all of it.
    """
    readers, lowered = builder.graph.readers, builder.values
    places = _places(builder, node)
    all_end_here = all(reader in lowered for x in node.inputs for reader in readers[x])
    for x, y in places:
        if _is_delivered(builder, node, x):
            continue
        fits = _is_run(node) and (all_end_here or len(readers[x]) == 1) and x not in builder.views
        if fits and builder.exact(x).is_all_of(x):
            builder.exact(x).buffer.inside = y
        elif not _redirected(builder, x, y, strides(node.shape, item(node))):
            _write_strided(builder, x, y, strides(node.shape, item(node)))


def maker(builder: Builder, x: Node) -> int | None:
    """The index of the one convolution step that makes x, if x has only one use."""
    readers = builder.graph.readers.get(x, ())
    made_by_it = isinstance(x.op, ops.Conv) or x in builder.absorbed
    alone = len(readers) == 1 and readers[0].inputs.count(x) == 1
    if made_by_it and alone and x not in builder.graph.outputs.values():
        return builder.movable.get(builder.values[x])
    return None


def _redirected(builder: Builder, x: Node, y: Ref, y_strides: Shape, flip: int = 0) -> bool:
    """Has the `maker` of x write it straight to y, if it can."""
    index = maker(builder, x)
    if index is None:
        return False
    step = builder.steps[index]
    grid, epilogue = step.arguments["grid"], step.arguments["epilogue"]
    if y_strides != strides(x.shape, item(x)):
        together = x.shape[2] // grid["width"]
        dense = step.kernel not in SPREADING_KERNELS or "other" in epilogue
        if dense or (together > 1 and y_strides[2] != x.shape[3] * item(x)):
            return False
        image, row, pixel, _ = y_strides
        grid = grid | {"y_image": image, "y_row": row, "y_pixel": together * pixel}
    changed = {"y": y, "grid": grid, "epilogue": epilogue | {"flip": flip}}
    builder.steps[index] = replace(step, arguments={**step.arguments, **changed})
    return True


def deliver(builder: Builder, x: Node) -> None:
    """A part of an output goes to the caller's buffer at once, and so leaves the arena."""
    for node in builder.graph.readers[x]:
        if isinstance(node.op, ops.Concat) and _is_delivered(builder, node, x):
            for part, y in _places(builder, node):
                if part is x:
                    _write_strided(builder, x, y, strides(node.shape, item(node)))


def _is_delivered(builder: Builder, node: Node, x: Node) -> bool:
    readers = builder.graph.readers
    made_in_place = _is_run(node) and len(readers[x]) == 1
    return bool(x.inputs) and not readers[node] and not made_in_place


def _is_run(node: Node) -> bool:
    assert isinstance(node.op, ops.Concat)
    return prod(node.shape[: node.op.axis]) == 1


def _places(builder: Builder, node: Node) -> list[tuple[Node, Ref]]:
    assert isinstance(node.op, ops.Concat)
    y, axis = builder.values.get(node) or builder.result(node), node.op.axis
    step = strides(node.shape, item(node))[axis]
    starts = accumulate((x.shape[axis] for x in node.inputs), initial=0)
    return [(x, y + start * step) for x, start in zip(node.inputs, starts, strict=False)]


def pad(builder: Builder, node: Node, op: ops.Pad) -> None:
    y, steps = builder.result(node), strides(node.shape, item(node))
    fill = node.element.store(np.full(min(node.size, 256), op.value), builder.rounding)
    runs, rest = divmod(node.nbytes, fill.nbytes)
    source = builder.constant(fill)
    copy(builder, source, y, [(runs, 0, fill.nbytes), (fill.nbytes, 1, 1)])
    builder.copy(source, y + runs * fill.nbytes, rest)
    start = sum(before * step for (before, _), step in zip(op.widths, steps, strict=True))
    _write_strided(builder, node.inputs[0], y + start, steps)


def max_pool(builder: Builder, node: Node, op: ops.MaxPool) -> None:
    lowest = -inf if node.element.dtype.kind == "f" else np.iinfo(node.element.dtype).min
    fill = np.array(lowest, node.element.dtype)
    x, x_strides = padded_image(builder, node.inputs[0], op.window.pads, fill)
    taps = fields.tap_offsets(op.window, x_strides)
    y_strides, channels = strides(node.shape, item(node)), node.shape[3]
    grid = fields.grid(node.shape, fields.window_strides(op.window, x_strides), y_strides)
    if grid["x_pixel"] == grid["y_pixel"]:  # a whole row is then one pixel's channels
        channels, grid = channels * grid["width"], grid | {"width": 1}
    builder.emit(
        "max_pool",
        node.shape[0] * node.shape[1],
        x=x,
        y=builder.result(node),
        taps=builder.constant(taps, np.int32),
        tap_count=taps.size,
        item=item(node),
        channels=channels,
        grid=grid,
    )


def padded_image(
    builder: Builder, x: Node, pads: Pads, fill: Array, offset: int = 0, *, spread: bool = True
) -> tuple[Ref, Shape]:
    """An NHWC tensor plus `offset`, in a margin of `fill` and of its type; and the strides.

    If it may be `spread`, its pixels can have gaps between them.
    """
    top, left, bottom, right = pads
    batch, height, width, channels = x.shape
    shape = (batch, top + height + bottom, left + width + right, channels)
    if shape == x.shape and fill.itemsize == item(x) and not offset:
        if x in builder.views and spread:
            return builder.views[x][:2]
        return builder.operand(x), strides(shape, item(x))
    y = builder.scratch(prod(shape) * fill.itemsize)
    y_strides = strides(shape, fill.itemsize)
    inside = y + top * y_strides[1] + left * y_strides[2]
    in_place = fill.itemsize == item(x) and _redirected(builder, x, inside, y_strides, flip=-offset)
    builder.emit(
        "pad_image",
        batch * shape[1] if any(pads) or not in_place else 0,
        4,
        x=y if in_place else builder.exact(x),
        y=y,
        in_place=in_place,
        x_item=item(x),
        y_item=fill.itemsize,
        offset=offset,
        fill=int(np.full(4, fill).view(np.int32)[0]),
        height=height,
        top=top,
        bottom=bottom,
        left=left * channels,
        length=width * channels,
        right=right * channels,
    )
    return y, y_strides


def _read_strided(builder: Builder, x: Node, start: int, loops: list[Shape], y: Ref) -> None:
    """Fills y densely from x. Each loop is a count and a stride in x."""
    loops = fields.merge_loops([*loops, (item(x), 1)]) or [(1, 1)]
    counts = tuple(count for count, _ in loops)
    y_strides = strides(counts, 1)
    if (axis := _shuffled_axis(loops)) is None:
        both = [(*loop, step) for loop, step in zip(loops, y_strides, strict=True)]
        copy(builder, builder.exact(x) + start, y, both)
        return
    # Short rows are taken several at a time, so that they fill whole pieces.
    count, row_step = loops[axis]
    together = 64 // gcd(PIECE_BYTES, y_strides[axis]) if y_strides[axis] <= PIECE_BYTES else 1
    if PIECE_BYTES < y_strides[axis] < 64:
        together = PIECE_BYTES // gcd(PIECE_BYTES, y_strides[axis])
    steps = [step for _, step in loops]
    picks = np.tensordot(steps[axis:], np.indices((together, *counts[axis + 1 :])), 1)
    rows, rest = divmod(count, together)
    for index in np.ndindex(counts[:axis]):
        source = builder.operand(x) + start + np.dot(index, steps[:axis])
        _shuffle(builder, source, y, rows, together * row_step, picks.ravel())
        source, y = source + rows * together * row_step, y + rows * picks.size
        _shuffle(builder, source, y, rest > 0, 0, picks[:rest].ravel())
        y += picks[:rest].size


def _shuffled_axis(loops: list[Shape]) -> int | None:
    """The loop over the rows that a shuffle would make of these bytes, if it beats a copy."""
    counts = tuple(count for count, _ in loops)
    run = loops[-1][0] if loops[-1][1] == 1 else 1
    axis = next(i for i, size in enumerate(strides(counts, 1)) if size <= SHUFFLED_ROW_BYTES)
    most = MOST_SHUFFLES if prod(counts[axis:]) >= LONG_SHUFFLE_BYTES else FEW_SHUFFLES
    return axis if run < SHORT_RUN_BYTES and prod(counts[:axis]) <= most else None


def _write_strided(builder: Builder, x: Node, y: Ref, y_strides: Shape) -> None:
    if x.size:
        start, x_strides, *_ = builder.views.get(x) or (builder.exact(x), strides(x.shape, item(x)))
        loops = zip(x.shape, x_strides, y_strides, strict=True)
        copy(builder, start, y, [*loops, (item(x), 1, 1)])


def copy(builder: Builder, x: Ref, y: Ref, loops: Sequence[Shape]) -> None:
    """Copies bytes. Each loop is a count, a stride in x and a stride in y."""
    loops = fields.merge_loops(loops)
    run = loops.pop()[0] if loops and loops[-1][1:] == (1, 1) else 1
    nest = builder.nest([(count, x_step, 0, y_step) for count, x_step, y_step in loops])
    tasks = prod(loop[0] for loop in loops)
    builder.emit("copy", tasks, -(-4096 // run), x=x, y=y, run=run, nest=nest)


def _shuffle(builder: Builder, x: Ref, y: Ref, rows: int, x_stride: int, picks: Array) -> None:
    """Byte i of each output row is byte picks[i] of its input row."""
    pieces = []
    for to in range(0, len(picks), PIECE_BYTES):
        wanted = picks[to : to + PIECE_BYTES]
        missing = np.unique(wanted)
        while missing.size:
            start = missing[0]
            missing = missing[missing >= start + PIECE_BYTES]
            here = (wanted >= start) & (wanted < start + PIECE_BYTES)
            indices = np.resize(np.where(here, wanted - start, -1), PIECE_BYTES)
            pieces.append((start, to, 0 if missing.size else len(wanted), indices))
    builder.emit(
        "shuffle",
        rows,
        64,
        x=x,
        y=y,
        pieces=builder.constant(np.array(pieces, PIECE)),
        piece_count=len(pieces),
        x_stride=x_stride,
        y_stride=len(picks),
    )
