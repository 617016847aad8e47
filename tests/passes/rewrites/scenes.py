"""Small BEV, lidar and occupancy networks, each in the ways that exporters spell it."""

import numpy as np

from camshaft.formats import onnx
from camshaft.passes import simplify
from tests.formats.onnx.making import noise, parse
from tests.models import kernel


def scene(inputs, body, **constants):
    model = parse(f"({inputs}) => (y) {{ {body} }}", 17, **constants)
    return simplify(onnx.read(model))


def cells(count, *shape):
    return np.random.default_rng(count).integers(0, count, shape)


def cameras(body, channels, more="", **constants):
    """Three cameras' features `f`, of 8x12 pixels, and a head on the view `v`."""
    head = kernel(8, constants.pop("depth", channels), 3, 3)
    text = f"f = Conv(x, first)  {body}  y = Conv<pads=[1,1,1,1]>(v, head)"
    first = kernel(channels, 8, 1, 1)
    return scene(f"float[3,8,8,12] x{more}", text, first=first, head=head, **constants)


def gathered(channels=32, side=32, *, heights_last=False, computed=False):
    """Fast-BEV: two heights of each cell, from rows of features or from their columns."""
    if heights_last:
        body = """t = Transpose<perm=[1,0,2,3]>(f)  r = Reshape(t, flat)  g = Gather<axis=1>(r, lut)
            s = Reshape(g, volume)  u = Transpose<perm=[0,3,1,2]>(s)  v = Reshape(u, view)"""
        shapes = {"flat": [channels, -1], "volume": [channels, side, side, 2]}
    else:
        body = """t = Transpose<perm=[0,2,3,1]>(f)  r = Reshape(t, flat)  g = Gather(r, lut)
            s = Reshape(g, volume)  u = Transpose<perm=[0,3,1,2]>(s)  v = Reshape(u, view)"""
        shapes = {"flat": [-1, channels], "volume": [2, side, side, channels]}
    shapes |= {} if computed else {"lut": cells(288, 2 * side * side)}
    more = f", int64[{2 * side * side}] lut" if computed else ""
    return cameras(body, channels, more, depth=2 * channels, view=[1, -1, side, side], **shapes)


def sampled(channels=32, side=32, *, after="v = ReduceSum(g, zero)", reach=3, options=""):
    """Simple-BEV. With a `reach` of 3, a camera sees about a ninth of the cells."""
    grid = np.random.default_rng(0).uniform(-reach, reach, (3, side, side, 2)).astype(np.float32)
    body = f"g = GridSample{options}(f, grid)  {after}"
    return cameras(body, channels, grid=grid, zero=[0], seen=noise(3, 1, side, side))


def splatted(channels=32, side=16, *, lifted=True, crowded=False):
    """Lift-splat, whose table may put most points into a few cells, as a real one does."""
    body = "t = Transpose<perm=[0,2,3,1]>(f)"
    if lifted:
        body = """both = Conv(f, bins)  d, g = Split<axis=1>(both, sizes)  p = Softmax<axis=1>(d)
            a = Unsqueeze(p, two)  b = Unsqueeze(g, one)
            m = Mul(a, b)  t = Transpose<perm=[0,1,3,4,2]>(m)"""
    body += """ r = Reshape(t, flat)  s = ScatterElements<reduction="add">(before, table, r)
        u = Transpose(s)  v = Reshape(u, view)"""
    table = cells(side * side, 288 * (4 if lifted else 1), 1)
    table = side * side // (table + 1) - 1 if crowded else table
    return cameras(
        body,
        channels,
        bins=kernel(4 + channels, channels, 1, 1),
        sizes=[4, channels],
        one=[1],
        two=[2],
        flat=[-1, channels],
        before=noise(side * side, channels) * np.float32(crowded),
        table=np.repeat(table, channels, 1),
        view=[1, channels, side, side],
    )


def deformable(levels=((16, 16),), heads=2, depth=16, queries=144, *, boxes=False, batch=1):
    """Deformable DETR's attention. With `boxes`, the offsets scale with a computed box."""
    points, width, count = 2, heads * depth, len(levels)
    constants = {
        "to_values": noise(8, width),
        "to_offsets": noise(8, heads * count * points * 2) / 32,
        "to_weights": noise(8, heads * count * points) / 4,
        "to_out": noise(width, 8),
        "centres": noise(1, queries, 1, 1, 1, 2) / 4,
        "pairs": [batch, queries, heads, count, points, 2],
        "by_head": [batch, queries, heads, count * points],
        "weighing": [batch * heads, 1, queries, count * points],
        "sampling": [batch * heads, queries, points, 2],
        "joined": [batch, width, queries],
        "gain": noise(2),
        "last": [-1],
        "one": [1],
    }
    body = """values = MatMul(x, to_values)  o = MatMul(q, to_offsets)  offsets = Reshape(o, pairs)
        a = MatMul(q, to_weights)  b = Reshape(a, by_head)  c = Softmax(b)
        d = Transpose<perm=[0,2,1,3]>(c)  weights = Reshape(d, weighing)"""
    if boxes:
        constants |= {"to_sizes": noise(8, 2) / 4, "box": [batch, queries, 1, 1, 1, 2]}
        body += " s = MatMul(q, to_sizes)  sizes = Reshape(s, box)"
    body += f" e = Mul(offsets, {'sizes' if boxes else 'gain'})  grids = Add(e, centres)"
    start = 0
    for i, (rows, columns) in enumerate(levels):
        constants |= {f"n{i}": i, f"a{i}": [start], f"b{i}": [start := start + rows * columns]}
        constants[f"image{i}"] = [batch * heads, depth, rows, columns]
        body += f""" t{i} = Slice(values, a{i}, b{i}, one)  u{i} = Transpose<perm=[0,2,1]>(t{i})
            v{i} = Reshape(u{i}, image{i})  g{i} = Gather<axis=3>(grids, n{i})
            h{i} = Transpose<perm=[0,2,1,3,4]>(g{i})  k{i} = Reshape(h{i}, sampling)
            s{i} = GridSample(v{i}, k{i})"""
    body += f""" all = Concat<axis=3>({", ".join(f"s{i}" for i in range(count))})
        m = Mul(all, weights)  r = ReduceSum<keepdims=0>(m, last)  j = Reshape(r, joined)
        p = Transpose<perm=[0,2,1]>(j)  y = MatMul(p, to_out)"""
    return scene(f"float[{batch},{start},8] x, float[{batch},{queries},8] q", body, **constants)


def encoded(pillars=256, points=8, features=9, channels=32):
    body = "a = MatMul(x, w)  b = Relu(a)  y = ReduceMax<axes=[1], keepdims=0>(b)"
    return scene(f"float[{pillars},{points},{features}] x", body, w=noise(features, channels))


def scattered(channels=32, side=96, *, blank=True):
    """PointPillars' canvas. The cells are an input."""
    body = """a = MatMul(x, w)  s = ScatterND(before, cells, a)  t = Transpose(s)
        v = Reshape(t, view)  y = Conv<strides=[2,2]>(v, head)"""
    return scene(
        "float[200,8] x, int64[200,1] cells",
        body,
        w=noise(8, channels),
        before=noise(side * side, channels) * np.float32(not blank),
        view=[1, channels, side, side],
        head=kernel(8, channels, 3, 3),
    )


def occupancy(channels=8, depth=4, *, options="pads=[1,1,1,1,1,1]", groups=1):
    body = f"""f = Conv(x, first)  v = Reshape(f, volume)  a = Conv<{options}>(v, w)  r = Relu(a)
        b = Conv<pads=[1,1,1,1,1,1], group={groups}>(r, grouped)  y = Add(b, r)"""
    return scene(
        "float[1,8,16,16] x",
        body,
        first=kernel(channels * depth, 8, 1, 1),
        volume=[1, channels, depth, 16, 16],
        w=kernel(channels, channels, 3, 3, 3),
        grouped=kernel(channels, channels // groups, 3, 3, 3),
    )


def feeds(graph):
    """Integers are indices below 256 in size, of which some repeat and some are negative."""
    random = np.random.default_rng(0)
    return {
        x.name: (
            random.uniform(-3, 3, x.shape)
            if x.element.dtype.kind == "f"
            else random.integers(-256, 256, x.shape)
        ).astype(x.element.dtype)
        for x in graph.inputs
    }
