"""One small float graph for each operator, and a plain way to retype it for a test."""

from dataclasses import replace

import numpy as np

from camshaft.execute import reference
from camshaft.ir import FLOAT, INDEX, Graph, Window, build, exact, integer, ops, plain, quantized
from camshaft.ir.ops import BINARY, REDUCTIONS, UNARY

PARAMETERS = {
    "clip": (-0.5, 1.0),
    "elu": (0.5,),
    "hardsigmoid": (0.25, 0.5),
    "leaky_relu": (0.125,),
    "power": (3.0,),
}
ONLY_POSITIVE = ("log", "reciprocal", "rsqrt", "sqrt", "div", "pow")
IMAGE = (1, 10, 12, 8)


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def conv(x, out=16, kernel=(3, 3), groups=1, clamp=ops.UNCLAMPED, **window):
    weights = noise(out, *kernel, x.shape[3] // groups)
    node = build.conv(x, weights / weights[0].size ** 0.5, noise(out), Window(**window))
    return replace(node, op=replace(node.op, clamp=clamp))


def conv_transpose(x, out=4, kernel=(2, 2), stride=(2, 2), pads=(0, 0, 0, 0)):
    weights = build.constant(noise(out, *kernel, x.shape[3]) / 4)
    op = ops.ConvTranspose(Window(kernel, stride, pads=pads))
    return build.apply(op, x, weights, build.constant(noise(out)))


def operators(image=IMAGE):
    """Each by a name, on inputs that `feeds` can fill."""
    x, y = build.placeholder("x", image), build.placeholder("y", image)
    positive = build.placeholder("positive", image)
    on = build.apply
    cases = {
        "conv": conv(x, pads=(1, 1, 1, 1)),
        "conv_relu": conv(x, stride=(2, 1), pads=(0, 1, 1, 0), clamp=(0.0, np.inf)),
        "conv_clipped": conv(x, dilation=(2, 2), clamp=(0.25, 1.0)),
        "conv_groups": conv(x, groups=2),
        "conv_to_one": conv(x, out=1),
        "depthwise": conv(x, out=8, groups=8),
        "conv_transpose": conv_transpose(x),
        "conv_transpose_padded": conv_transpose(x, kernel=(3, 3), pads=(1, 1, 0, -1)),
        "conv_transpose_extended": conv_transpose(x, pads=(-1, 0, -3, 0)),
        "matmul": on(ops.MatMul(), x, build.transpose(y, (0, 1, 3, 2))),
        "matmul_constant": on(ops.MatMul(), build.constant(noise(1, 1, 5, 12)), x),
        "max_pool": on(ops.MaxPool(Window((3, 3), (2, 2), pads=(1, 1, 1, 1))), x),
        "max_pool_dilated": on(ops.MaxPool(Window((2, 2), dilation=(3, 3), pads=(2, 2, 1, 1))), x),
        "average_pool": on(ops.AveragePool(Window((3, 2), (2, 2), pads=(1, 0, 1, 1))), x),
        "bias": build.binary("add", x, noise(8)),
        "from_constant": build.binary("sub", 1.0, x),
        "slope": build.binary("prelu", x, noise(8)),
        "select": on(ops.Select(), build.unary("floor", positive), x, y),
        "arg_max": on(ops.ArgMax(), x),
        "softmax": on(ops.Softmax(), x),
        "layer_norm": on(ops.LayerNorm(2.0**-10), x),
        "instance_norm": on(ops.InstanceNorm(2.0**-10), x),
        "reshape": build.reshape(x, (2 * image[1], -1)),
        "transpose": build.transpose(x, (2, 0, 3, 1)),
        "slice": build.take(build.take(x, 3, range(1, 8, 2)), 1, range(2, 5)),
        "gather": build.take(x, 3, [3, 1, 1, 7]),
        "concat": build.concat([x, y, build.constant(noise(*image[:3], 2))], 3),
        "pad": build.pad(x, [(0, 0), (1, 2), (0, 1), (3, 0)]),
        "pad_value": build.pad(x, [(0, 0), (1, 2), (0, 1), (0, 0)], 0.5),
        "upsample": on(ops.Upsample((2, 3)), x),
    }
    grid = build.binary("mul", build.take(build.take(y, 3, range(2)), 1, range(7)), 0.4)
    cases["grid_sample"] = on(ops.GridSample(), x, grid)
    fixed = build.constant(noise(image[0], 5, 6, 2))
    cases["grid_sample_nearest"] = on(ops.GridSample("nearest", "border", True), x, fixed)
    for name in ("half_pixel", "align_corners", "asymmetric"):
        cases[f"bilinear_{name}"] = on(ops.Bilinear((20, 17), name), x)
    for name in UNARY:
        operand = positive if name in ONLY_POSITIVE else x
        cases[name] = build.unary(name, operand, *PARAMETERS.get(name, ()))
    for name in BINARY:
        cases[name] = build.binary(name, *((positive,) * 2 if name == "pow" else (x, positive)))
    for name in REDUCTIONS:
        cases[f"reduce_{name}"] = build.reduce(name, x, (1, 2))
    return cases


def host_operators():
    """Those that work on 64-bit indices or on plain integers, which no NPU is given as they are."""
    x, on = build.placeholder("x", IMAGE), build.apply
    indices = exact.cast(build.binary("mul", build.placeholder("y", IMAGE), 2), exact.INT64)
    few = build.reshape(build.take(build.take(indices, 1, [0]), 2, range(3)), (4, 6))
    cases = {
        "take": on(ops.Take(2), x, few),
        "take_channels": on(ops.Take(3), x, exact.cast(few, plain("int32"))),
        "gather_elements": on(ops.GatherElements(1), x, build.take(indices, 1, range(4))),
        "top_k": on(ops.TopK(2, 5), x),
        "top_k_indices": on(ops.TopK(3, 3, largest=False, output=1), x),
    }
    rows, places = build.reshape(x, (-1, IMAGE[3])), build.reshape(few, [-1])
    updates = build.reshape(build.take(build.placeholder("z", IMAGE), 1, range(2)), (24, -1))
    for name in ("none", "add", "mul", "max", "min"):
        cases[f"scatter_{name}"] = on(ops.Scatter(name), rows, places, updates)
    boxes, scores = build.reshape(x, (2, -1, 4)), build.placeholder("scores", (2, 3, 120))
    cases["suppression"] = on(ops.NonMaxSuppression(20, 0.25, 2.0), boxes, scores)
    cases["top_k_last"] = on(ops.TopK(3, 5), x)
    a = exact.cast(indices, plain("int32"))
    b = exact.apply("add", a.element.dtype, exact.apply("mul", a.element.dtype, a, a), 1)
    p, q = (exact.apply("less", a.element.dtype, a, bound) for bound in (2, -1))
    special = {"and": (p, q), "or": (p, q), "not": (p,), "select": (p, a, b)}
    for name in ops.EXACT:
        axes = (1, 3) if name in ("sum", "largest", "smallest") else ()
        operands = (a,) if axes else special.get(name, (a, b))
        cases[f"exact_{name}"] = exact.apply(name, a.element.dtype, *operands, axes=axes)
    return cases


def graph_of(outputs):
    nodes = Graph((), outputs).nodes
    return Graph(tuple(node for node in nodes if isinstance(node.op, ops.Input)), outputs)


def feeds(graph):
    values = {}
    for node in graph.inputs:
        rng = np.random.default_rng(list(node.name.encode()))
        low = 0.25 if node.name.startswith("positive") else -3.0
        values[node.name] = rng.uniform(low, 3.0, node.shape).astype(np.float32)
    return values


def retyped(graph, dtype, weight_bits=8):
    """Between float32 edges, in float16, or in int8 or int16 at the ranges that `feeds` give."""
    if np.dtype(dtype).kind == "f":
        elements = dict.fromkeys(graph.nodes, plain(dtype))
    else:
        elements = _calibrated(graph, np.iinfo(dtype))
    became = {}
    for node in graph.nodes:
        element, inputs = elements[node], [became[x] for x in node.inputs]
        if node.constant and node.element == INDEX:
            became[node] = node
        elif node.constant:
            became[node] = build.constant(element.store(node.value), element)
        elif node in graph.inputs:
            became[node] = build.convert(node, element)
        elif isinstance(node.op, ops.ArgMax):
            became[node] = node.on(*inputs)
        elif element.quantized and not integer.has_integer_form(node.op):
            became[node] = build.convert(
                node.on(*(build.convert(x, FLOAT) for x in inputs)), element
            )
        else:
            if element.quantized and isinstance(node.op, ops.Conv | ops.ConvTranspose):
                inputs[1:] = _weights_and_bias(node, inputs[0].element.tensor_scale, weight_bits)
            became[node] = replace(node, inputs=tuple(inputs), element=element)
    outputs = {name: build.convert(became[x], x.element) for name, x in graph.outputs.items()}
    return replace(graph, outputs=outputs)


def _calibrated(graph, limits):
    values = dict(reference.trace(graph, feeds(graph)))
    groups = {node: {node} for node in graph.nodes}  # those that must share a type
    for node in graph.operations:
        if integer.only_picks(node.op):
            group = groups[node].union(*(groups[x] for x in node.data))
            groups |= dict.fromkeys(group, group)
    elements = {}
    for node, group in groups.items():
        low = min(0, *(values[x].min() for x in group))
        high = max(1e-3, *(values[x].max() for x in group))
        function = getattr(node.op, "function", node.op.label)
        if function in ("sigmoid", "tanh", "Softmax"):  # their ranges, as accelerators fix them
            low = -1.0 if function == "tanh" else 0.0
            high = 1 - (1 - low) / (1 << limits.bits)
        scale = (high - low) / (limits.max - limits.min)
        elements[node] = quantized(limits.dtype, scale, limits.min - round(low / scale))
    return elements


def _weights_and_bias(node, input_scale, bits):
    _, weights, bias = (x.value if x.constant else None for x in node.inputs)
    scales = np.abs(weights).max(axis=(1, 2, 3)) / ((1 << bits - 1) - 1)
    elements = quantized("i1", scales, bits=bits), quantized("i4", scales * np.float32(input_scale))
    return [build.constant(e.store(v), e) for v, e in zip((weights, bias), elements, strict=True)]
