"""Lowering the operators that only pick and place values."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from math import prod

import numpy as np

from camshaft.codegen import fields
from camshaft.codegen.fields import item, strides
from camshaft.codegen.program import SOURCE_KEYS, Builder, Ref, View
from camshaft.codegen.shuffles import MOST_ROW_BYTES, Source, picked_bytes, shuffle
from camshaft.ir import Array, Node, Shape, ops
from camshaft.ir.window import Pads

PIECE_BYTES = 16
SHORT_RUN_BYTES = 8  # below this, shuffling a row beats copying its runs
FEW_PLANES, MOST_PLANES = 4, 32  # of a shuffle; more than a few must each be long
LONG_SHUFFLE_BYTES = 8192
THIN_BYTES = 32
SPREADING_KERNELS = ("conv", "patch_conv", "paired_depthwise")  # they can leave gaps between pixels
ROW_KERNELS = ("thin_conv", "quantize_image")  # these, only between rows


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
    thin = min(rows, columns) <= builder.isa.lanes and min(rows, columns) * run < PIECE_BYTES
    small = x.nbytes <= MOST_ROW_BYTES or rows * columns * run <= PIECE_BYTES**2 // 2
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
    if run < SHORT_RUN_BYTES and len(indices) * run <= MOST_ROW_BYTES:
        picks = np.add.outer(indices * run, np.arange(run)).ravel()
        shuffle(builder, [Source(builder.operand(x), row_bytes, picks)], y, rows)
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
    if _is_shuffled(builder, node):
        sources = [_channels(builder, x) for x in node.inputs]
        shuffle(builder, sources, builder.values[node], node.size // node.shape[-1])
        return
    all_end_here = all(reader in lowered for x in node.inputs for reader in readers[x])
    for x, y in places:
        if _is_delivered(builder, node, x):
            continue
        fits = _is_run(node) and (all_end_here or len(readers[x]) == 1) and x not in builder.views
        if fits and builder.exact(x).is_all_of(x):
            builder.exact(x).buffer.inside = y
        elif not _redirected(builder, x, y, strides(node.shape, item(node))):
            _write_strided(builder, x, y, strides(node.shape, item(node)))


def _is_shuffled(builder: Builder, node: Node) -> bool:
    """Whether it joins channels, of which some are too few to be worth a copy for each pixel."""
    assert isinstance(node.op, ops.Concat)
    if node.op.axis < node.rank - 1 or _is_run(node) or not builder.graph.readers[node]:
        return False
    copied = (
        x for x in node.inputs if maker(builder, x) is None or x.shape[-1] < builder.isa.lanes
    )
    thin = any(x.shape[-1] * item(x) < min(picked_bytes(builder.isa), THIN_BYTES) for x in copied)
    fits = len(node.inputs) <= len(SOURCE_KEYS) and node.shape[-1] * item(node) <= MOST_ROW_BYTES
    return thin and fits and not builder.isa.across


def _channels(builder: Builder, x: Node) -> Source:
    start, x_strides, *_ = builder.views.get(x) or (builder.operand(x), strides(x.shape, item(x)))
    return Source(start, x_strides[-2], np.arange(x.shape[-1] * item(x)))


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
        dense = step.kernel not in SPREADING_KERNELS + ROW_KERNELS or "other" in epilogue
        joined = together > 1 or step.kernel in ROW_KERNELS
        if dense or (joined and y_strides[2] != x.shape[3] * item(x)):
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
    (count, row_step), steps = loops[axis], [step for _, step in loops]
    planes, picks = (
        np.tensordot(steps[part], np.indices(counts[part]), 1).ravel().astype(int)
        for part in (slice(axis), slice(axis + 1, None))
    )
    shuffle(builder, [Source(builder.operand(x) + start, row_step, picks)], y, count, list(planes))


def _shuffled_axis(loops: list[Shape]) -> int | None:
    """The loop over the rows that a shuffle would make of these bytes, if it beats a copy."""
    counts = tuple(count for count, _ in loops)
    run = loops[-1][0] if loops[-1][1] == 1 else 1
    axis = next(i for i, size in enumerate(strides(counts, 1)) if size <= MOST_ROW_BYTES)
    most = MOST_PLANES if prod(counts[axis:]) >= LONG_SHUFFLE_BYTES else FEW_PLANES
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
