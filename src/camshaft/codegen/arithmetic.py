"""Lowering elementwise arithmetic, pools and reductions. The factors are those of `ir.integer`."""

from math import prod
from typing import Any

import numpy as np

from camshaft.codegen import broadcast, byte_pairs, fields, images, movement
from camshaft.codegen.byte_pairs import LEAST_SEARCHED_SUM_VALUES, NUDGES
from camshaft.codegen.fields import Fields, item, strides
from camshaft.codegen.prepare import Lookup
from camshaft.codegen.program import Builder, Ref, round_up
from camshaft.ir import FLOAT, Array, Element, Node, Rounding, integer, ops
from camshaft.ir.spline import spline_of

F32 = np.float32
GRAIN_VALUES = 4096
LONG_RUN_VALUES = 512  # from here on, a run's last partial vector hardly counts
LEAST_REPEATS = 256  # of a computed run, for copies of it to pay
KINDS = {"i": "SIGNED", "u": "UNSIGNED", "f": "REAL", "b": "TRUTH"}


def lookup(builder: Builder, node: Node, op: Lookup) -> None:
    if line := _as_line(node, op.table):
        source, y = builder.operand(node.inputs[0]), builder.result(node)
        builder.emit("rescale", node.size, GRAIN_VALUES, x=source, y=y, **line)
        builder.elementwise[node] = len(builder.steps) - 1
        return
    (x,), table = node.inputs, np.ascontiguousarray(op.table).view(np.uint8)
    if (item(x), item(node)) == (1, 2):
        table = np.concatenate([table, table[::2], table[1::2]])
    builder.emit(
        "lookup",
        node.size,
        GRAIN_VALUES,
        x=builder.exact(x),
        y=builder.result(node),
        table=builder.constant(table),
        x_item=item(x),
        y_item=item(node),
    )
    builder.elementwise[node] = len(builder.steps) - 1


def _as_line(node: Node, table: Array) -> Fields:
    """The `rescale` that gives every entry of a 16-bit table, if one does, as for a Relu."""
    (x,) = node.inputs
    if not all(fields.is_activation(each) and item(each) == 2 for each in (x, node)):
        return {}
    low, high = int(table.min()), int(table.max())
    every_value = np.arange(1 << 16, dtype=np.uint16).view(np.int16)
    if not np.array_equal(node.element.store(x.element.real(every_value)).clip(low, high), table):
        return {}
    return {
        "x_zero": x.element.zero,
        "factor": fields.factor(x.element.tensor_scale),
        "divisor": node.element.tensor_scale,
        "output": fields.output(node, Rounding.FLOAT) | {"low": low, "high": high},
    }


def spline(builder: Builder, node: Node, op: ops.Unary) -> None:
    """Any other integer function is a Lookup by now."""
    curve = spline_of(node, builder.rounding)
    assert curve
    x, table = builder.exact(node.inputs[0]), builder.constant(fields.spline_table(curve))
    builder.emit("spline", node.size, GRAIN_VALUES, x=x, y=builder.result(node), table=table)
    builder.elementwise[node] = len(builder.steps) - 1


def convert(builder: Builder, node: Node, op: ops.Convert) -> None:
    """Lowers a Convert. One between quantized types is a Lookup by now, or has an int16 side."""
    if images.takes(builder, node):
        images.lower(builder, node)
        return
    before, after = node.inputs[0].element, node.element
    rescales = before.quantized and after.quantized
    x, y = (builder.operand if rescales else builder.exact)(node.inputs[0]), builder.result(node)

    def emit(kernel: str, x: Ref, y: Ref, **arguments: Any) -> None:
        builder.emit(kernel, node.size, GRAIN_VALUES, x=x, y=y, **arguments)

    if rescales:
        factor = fields.factor(before.tensor_scale / after.tensor_scale)
        output = fields.output(node, builder.rounding)
        from_bytes = before.dtype.itemsize == 1
        emit(
            "rescale", x, y, x_zero=before.zero, from_bytes=from_bytes, factor=factor, output=output
        )
    elif before.quantized:
        item_bytes = before.dtype.itemsize
        emit("dequantize", x, y, scale=before.tensor_scale, item=item_bytes, zero=before.zero)
    elif not after.quantized:
        emit("cast", x, y, **_kind("x", before), **_kind("y", after))
    else:
        if before != FLOAT:
            source, x = x, builder.scratch(4 * node.size)
            emit("cast", source, x, **_kind("x", before), **_kind("y", FLOAT))
        output = fields.output(node, builder.rounding)
        emit("quantize", x, y, scale=after.tensor_scale, output=output)


def _kind(prefix: str, element: Element) -> Fields:
    return {f"{prefix}_kind": KINDS[element.dtype.kind], f"{prefix}_item": element.dtype.itemsize}


def binary(builder: Builder, node: Node, op: ops.Binary) -> None:
    a, b = node.inputs
    common = {
        "function": op.function.upper(),
        "a_zero": a.element.zero,
        "b_zero": b.element.zero,
        "output": fields.output(node, builder.rounding),
        **_binary_factors(node, op, builder.rounding),
    }
    paired = byte_pairs.form(builder, node, op)
    if not paired:
        common |= _as_float_sum(node, op, builder.rounding)

    def emit(refs: list[Ref], loops: list[fields.Loop]) -> None:
        """The last loop is the run."""
        *outer, (run, a_step, b_step, _) = loops
        builder.emit(
            "binary",
            prod(loop[0] for loop in outer) if run else 0,
            -(-GRAIN_VALUES // max(run, 1)),
            **dict(zip("aby", refs, strict=True)),
            run=run,
            a_moves=a_step != 0,
            b_moves=b_step != 0,
            paired=paired if a_step and b_step else {},
            nest=builder.nest(outer),
            **common,
        )
        builder.elementwise[node] = len(builder.steps) - 1

    y = builder.result(node)
    operands = broadcast.operands(builder, node, builder.operand, 2 * builder.isa.lanes)
    refs, shapes = [*(x.ref for x in operands), y], [*(x.shape for x in operands), node.shape]
    steps = [fields.broadcast_strides(shape, item(node)) for shape in shapes]
    loops = fields.merge_loops(list(zip(node.shape, *steps, strict=True)))
    loops = loops or [(1, 0, 0, 0)]
    run, *run_steps = loops[-1]
    repeats = [
        len(loops) == 2
        and prod(x.shape) == run
        and step != 0
        and (x.value is not None or loops[0][0] >= LEAST_REPEATS)
        for x, step in zip(operands, run_steps, strict=False)
    ]
    sizes = list(map(prod, shapes))
    if len(loops) == 1:
        run = min(run, GRAIN_VALUES)
    elif run < LONG_RUN_VALUES and any(repeats) and node.size in sizes[:2]:
        # A value for each of a few channels is repeated, so that runs are whole vectors.
        index, copies = repeats.index(True), round_up(-(-LONG_RUN_VALUES // run), builder.isa.lanes)
        if (value := operands[index].value) is None:
            size = run * item(node)
            refs[index], short = builder.scratch(copies * size), refs[index]
            movement.copy(builder, short, refs[index], [(copies, 0, size), (size, 1, 1)])
        else:
            refs[index] = builder.constant(np.tile(value.ravel(), copies))
        run *= copies
    else:
        emit(refs, loops)
        return
    runs, rest = divmod(node.size, run)
    row_steps = [run * item(node) if size == node.size else 0 for size in sizes]
    emit(refs, [(runs, *row_steps), (run, *run_steps)])
    emit(
        [ref + runs * step for ref, step in zip(refs, row_steps, strict=True)], [(rest, *run_steps)]
    )


def _binary_factors(node: Node, op: ops.Binary, rounding: Rounding) -> Fields:
    a, b = (x.element for x in node.inputs)
    bits = 0
    factors: list[Any] = [x.scales() / node.element.scales() for x in (a, b)]
    factors.append(integer.product_factor(a, b, node.element))
    if op.function in ("add", "sub") and rounding is Rounding.TFLITE:
        bits, *factors = integer.add_factors(node)
    names = ("a_factor", "b_factor", "factor")
    return {"bits": bits, **dict(zip(names, map(fields.factor, factors), strict=True))}


def _as_float_sum(node: Node, op: ops.Binary, rounding: Rounding) -> Fields:
    """The float rule in place of LiteRT's slower one, with factors that give all the same sums."""
    if rounding is Rounding.FLOAT or op.function != "add" or item(node) > 1:
        return {}
    if node.size < LEAST_SEARCHED_SUM_VALUES:
        return {}
    values = np.arange(-128, 128, dtype=np.int8)
    operands = [values[:, None], values]
    output = fields.output(node, rounding)
    wanted = integer.evaluate(node, operands, rounding).astype(F32) - output["zero"]
    limits = [output[key] - output["zero"] for key in ("low", "high")]
    a, b = (
        value.astype(F32) - x.element.zero for value, x in zip(operands, node.inputs, strict=True)
    )
    exact = np.array([x.element.tensor_scale / node.element.tensor_scale for x in node.inputs], F32)
    for nudges in NUDGES:
        of_a, of_b = exact + np.spacing(exact) * np.array(nudges, F32)
        if np.array_equal(np.rint(a * of_a + b * of_b).clip(*limits), wanted):
            factors = {"a_factor": fields.factor(of_a), "b_factor": fields.factor(of_b)}
            return {**factors, "output": {**output, "rule": "RULE_FLOAT"}}
    return {}


def average_pool(builder: Builder, node: Node, op: ops.AveragePool) -> None:
    spans = []
    for axis in (0, 1):
        starts = np.arange(node.shape[axis + 1]) * op.window.stride[axis] - op.window.pads[axis]
        ends = np.stack([starts, starts + op.window.kernel[axis]], axis=1)
        spans.append(ends.clip(0, node.inputs[0].shape[axis + 1]))
    (rows, columns), channels, lanes = spans, node.shape[3], builder.isa.lanes
    thin = channels * item(node) in (1, 2, 4) and 4 * channels <= lanes and node.shape[2] >= 4
    if not thin or prod(op.window.kernel) > 1 << 15:
        _emit_mean(builder, "average_pool", node, rows, columns)
        return
    offsets = np.add.outer(columns[:, 0] * channels, np.arange(channels)) * item(node)
    widths, size = np.diff(columns).repeat(channels), round_up(offsets.size, lanes)
    vectors = np.stack([np.resize(x, size).reshape(-1, lanes) for x in (offsets, widths)], 1)
    _emit_mean(builder, "average_pool", node, rows, vectors, thin_width=int(widths.max()))


def bilinear(builder: Builder, node: Node, op: ops.Bilinear) -> None:
    taps = (np.stack(integer.bilinear_taps(node, axis, builder.rounding), 1) for axis in (1, 2))
    _emit_mean(builder, "bilinear", node, *taps)


def _emit_mean(
    builder: Builder, kernel: str, node: Node, rows: Array, columns: Array, **arguments: int
) -> None:
    (x,) = node.inputs
    builder.emit(
        kernel,
        node.shape[0] * node.shape[1],
        x=builder.operand(x),
        y=builder.result(node),
        rows=builder.constant(rows, np.int32),
        columns=builder.constant(columns, np.int32),
        channels=node.shape[3],
        x_zero=x.element.zero,
        grid=fields.grid(node.shape, strides(x.shape, item(x)), strides(node.shape, item(node))),
        factor=fields.factor(x.element.tensor_scale / node.element.tensor_scale),
        output=fields.output(node, builder.rounding),
        **arguments,
    )


def reduce(builder: Builder, node: Node, op: ops.Reduce) -> None:
    (x,) = node.inputs
    builder.operand(x)
    source, count, inner = movement.reduced_together(builder, x, op.axes)
    multiplier, shift = integer.mean_factor(node)
    divisor = F32(count if op.function == "mean" else 1)
    real = F32(x.element.tensor_scale / node.element.tensor_scale) / divisor
    builder.emit(
        "reduce",
        node.size // inner,
        -(-GRAIN_VALUES // (count * inner)),
        x=source,
        y=builder.result(node),
        function="SUM" if op.function == "mean" else op.function.upper(),
        count=count,
        inner=inner,
        x_zero=x.element.zero,
        factor={"real": float(real), "multiplier": int(multiplier), "shift": int(shift)},
        output=fields.output(node, builder.rounding),
    )


def argmax(builder: Builder, node: Node, op: ops.ArgMax) -> None:
    emit_rows(builder, "argmax", node, item=item(node.inputs[0]))


def emit_rows(builder: Builder, kernel: str, node: Node, **arguments: Any) -> None:
    (x,) = node.inputs
    count = x.shape[-1]
    arguments.update(x=builder.operand(x), y=builder.result(node), count=count)
    builder.emit(kernel, x.size // count, -(-GRAIN_VALUES // count), **arguments)
