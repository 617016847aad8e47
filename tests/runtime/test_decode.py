"""The decoders in C give what the Python ones do, from ports of every type and layout."""

import ctypes
import json
from dataclasses import dataclass
from functools import cache
from itertools import cycle, pairwise
from math import prod

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, softmax

from camshaft import runtime
from camshaft.backends import ports as edges
from camshaft.cache import cached
from camshaft.codegen import Toolchain, host_isas
from camshaft.codegen.abi import SOURCES
from camshaft.codegen.toolchain import LINK_FLAGS
from camshaft.data.postprocess import Postprocess, decode, resolve
from camshaft.data.preprocess import Preprocess
from camshaft.ir import Graph, build, plain, quantized
from camshaft.results import Layout, Port
from camshaft.results.decoder import NMS_CANDIDATES
from camshaft.runtime import hosted
from camshaft.runtime.decode import Decoding
from camshaft.runtime.places import blocks, places
from tests.data.test_postprocess import ANCHORS, EXPORTS, SIZE, V8, heat_maps, seen, shares

OBJECT = np.dtype([("box", "4f4"), ("score", "f4"), ("class", "i4")])
TYPES = ("int8", "uint8", "int16", "uint8", "float16", "int8", "uint16", "float32")
FRAME = Preprocess(resize="letterbox").place((1080, 1920), SIZE)
NOISE = np.random.default_rng(0).normal(size=(300, 32, 48))
HEAT, _, OFFSETS = heat_maps()
OTHERS = {
    "centerpoint": (
        {"reg_0": OFFSETS, "hm_0": HEAT[:2], "reg_1": OFFSETS, "hm_1": HEAT[2:]},
        {"range": (-24, 0, 24, 16)},
    ),
    "centernet under a softmax": (heat_maps(), {"activation": "softmax"}),
    "yolov8 in halves": ([V8.T.astype(np.float16)], {}),
    "yolov8 quantized": ([np.rint(shares(V8).T * 200 - 120).clip(-128, 127).astype(np.int8)], {}),
    "yolox under a softmax": (EXPORTS["yolox transposed, in logits"], {"activation": "softmax"}),
    "segmentation in planes": ([NOISE[:11]], {}),
    "segmentation in pixels": ([NOISE[:11].transpose(1, 2, 0)], {}),
    "segmentation of many classes": ([NOISE[:, :4, :6].transpose(1, 2, 0)], {}),
    "segmentation by class numbers": ([np.abs(NOISE[0] * 200).astype(np.int64)], {}),
    "segmentation by two logits": ([NOISE[0], NOISE[1]], {"outputs": ["y0", "y1"]}),
    "segmentation by a probability": ([expit(NOISE[0])], {}),
    "classification by logits": ([NOISE[:, 0, 0]], {}),
    "classification by probabilities": ([softmax(NOISE[:3, 0, 0])], {}),
    "classification by one logit": ([NOISE[:1, 0, 0] + 2], {}),
    "classification by a number": ([np.array([3], np.int32)], {}),
    "depth": ([NOISE[0]], {}),
    "flow": ([NOISE[:2]], {}),
}


@dataclass(frozen=True)
class Case:
    number: int
    decoding: Decoding
    graph: Graph
    example: dict


def ports_of(name, value, types, rng):
    """In parts, transposed or in the DLA's blocks of channels, as NPUs give an output."""
    if value.dtype == np.int8:
        return [Port(name=name, dtype="uint8", shape=value.shape, source=name, zero_point=128)]
    axis = int(rng.integers(value.ndim))
    cuts = {0, value.shape[axis], *rng.integers(0, min(value.shape[axis], 6), rng.integers(3))}
    ports = []
    for start, stop in pairwise(sorted(map(int, cuts))):
        part, dtype = value.take(range(start, stop), axis), next(types)
        is_own = value.dtype.kind != "f" and rng.random() < 0.5
        values = {"dtype": value.dtype.name if is_own else dtype}
        if values["dtype"] in ("int8", "uint8", "int16", "uint16"):
            limits, low, high = np.iinfo(dtype), min(part.min(), 0), max(part.max(), 1)
            scale = float(np.float32((float(high) - float(low)) / (limits.max - limits.min)))
            values |= {"scale": scale, "zero_point": round(limits.min - low / scale)}
        order, style = tuple(range(value.ndim)), rng.choice(["plain", "plain", "turned", "blocks"])
        order = tuple(map(int, rng.permutation(order))) if style == "turned" else order
        shape = part.transpose(order).shape
        if style == "blocks" and value.ndim <= 4:
            n, c, h, w = shape = (*shape, 1, 1, 1)[:4]
            strides = -(-c // 32) * h * (w + 1) * 32, h * (w + 1) * 32, (w + 1) * 32, 32
            values["layout"] = Layout(format="", lanes=32, strides=strides, elements=n * strides[0])
        values |= {"shape": shape, "transpose": order if style == "turned" else None}
        ports.append(Port(name=f"{name}_{start}", source=name, slice=(axis, start, stop), **values))
    return ports


@cache
def cases():
    rng, types, found = np.random.default_rng(0), cycle(TYPES), {}
    for name, (outputs, keys) in ({x: (y, {}) for x, y in EXPORTS.items()} | OTHERS).items():
        looked_at = seen(outputs, scales={"y0": (0.005, -120)} if "quantized" in name else {})
        keys = {"kind": name.split()[0]} | keys | ({"anchors": ANCHORS} if "v5 raw" in name else {})
        resolved, (example,) = resolve(Postprocess(**keys), looked_at), looked_at.examples
        nodes = {x: build.placeholder(x, y.shape, plain(y.dtype)) for x, y in example.items()}
        buffers = [runtime.Buffer(x, y.dtype.name, y.shape) for x, y in example.items()]
        for _ in range(2 if name in EXPORTS else 6):
            limits = {
                "score_threshold": float(rng.choice([0, 0.01, 0.01, 0.25, 0.5])),
                "nms_iou": float(rng.choice([0.01, 0.5, 0.65, 1])),
                "max_boxes": int(rng.choice([1, 17, 100, 300])),
            }
            decoder = resolved.model_copy(update=limits if resolved.coding else {})
            ports = [x for each in example.items() for x in ports_of(*each, types, rng)]
            decoding = Decoding(decoder, ports, buffers, FRAME if rng.random() < 0.3 else None)
            number = sum(map(len, found.values()))
            case = Case(number, decoding, Graph(tuple(nodes.values()), nodes), example)
            found.setdefault(name, []).append(case)
    return found


@cache
def library(isa):
    """Every case as data, so that the code is compiled once."""
    constants = ",\n".join(x.decoding.constant for own in cases().values() for x in own)
    source = f"""#include "reports.h"
    static const struct decoder decoders[] = {{{constants}}};
    void run(int number, int task, ports x, void *scratch, void *y) {{
        const struct decoder *d = decoders + number;
        if (task == 0) detect(d, x, scratch, y);
        else if (task == 3) classify(d, x, y);
        else if (task == 4) measure(d, x, y);
        else segment(d, x, task, y);
    }}"""
    toolchain = Toolchain(isa)

    def make(to):
        to.with_name("cases.c").write_text(source)
        options = f"-I{runtime.SOURCES}", f"-I{SOURCES}", "-Wall", "-Wextra", "-Werror"
        toolchain.run([*LINK_FLAGS, *options, "cases.c", "-o", to], to.parent)

    headers = [
        x.read_bytes() for folder in (runtime.SOURCES, SOURCES) for x in sorted(folder.glob("*.h"))
    ]
    return ctypes.CDLL(str(cached(".so", (toolchain.flags, source, headers), make)))


def run_in_c(case, stored, isa):
    """Also checks that nothing is written past the scratch or the result."""
    decoding, result = case.decoding, case.decoding.result
    tasks = {"detections": 0, "classes": 3, "mask": np.dtype(result.dtype).itemsize}
    sizes = decoding.scratch_bytes, result.size_bytes
    scratch, found = buffers = [np.full(size + 64, 0xFF, np.uint8) for size in sizes]
    ports = [stored[port.name].ctypes.data for port in decoding.ports]
    pointers = (ctypes.c_void_p(x.ctypes.data) for x in (scratch, found))
    task = tasks.get(result.name, 4)
    library(isa).run(case.number, task, (ctypes.c_void_p * len(ports))(*ports), *pointers)
    assert all((x[-64:] == 0xFF).all() for x in buffers)
    found = found[:-64].view(result.dtype)
    return found[1:].view(OBJECT)[: found[0]] if task in (0, 3) else found.reshape(result.shape)


def draw(value, style, rng):
    """The example's own values, of which a few make many ties."""
    value = value.astype(np.float32)
    if style == "ties":
        return rng.choice([*rng.choice(value.ravel(), 2), 0, 0.5, 1], value.shape)
    if style == "rising":  # so that each candidate displaces one
        return np.linspace(value.min(), value.max(), value.size).reshape(value.shape)
    if style == "garbage":
        return rng.uniform(value.min() - 1, value.max() + 1, value.shape)
    value = value + rng.normal(0, 0.02, value.shape)
    if style == "broken":
        odd = rng.choice([np.nan, np.inf, -np.inf, 1e30, -0.0, 1e-6], value.shape)
        return np.where(rng.random(value.shape) < 0.02, odd, value)
    return value


def store(case, style, rng):
    stored = {}
    for name, example in case.example.items():
        value = draw(example, style if example.dtype.kind == "f" else "scene", rng)
        for port in (x for x in case.decoding.all_ports if x.source == name):
            axis, start, stop = port.slice or (0, 0, 1)
            part = value.take(range(start, stop), axis)
            part = part.transpose(port.transpose or range(part.ndim)).reshape(port.shape)
            element = plain(port.dtype)
            if port.dtype in ("int8", "uint8", "int16", "uint16"):
                element = quantized(port.dtype, port.scale, port.zero_point)
            stored[port.name] = edges.pack(port, element.store(part))
    return stored


def check(case, stored, found):
    decoder, frame = case.decoding.decoder, case.decoding.frame
    wanted = decode(decoder, edges.decode(case.decoding.all_ports, stored, case.graph))
    if decoder.coding:
        boxes, scores, classes = wanted
        np.testing.assert_array_equal(found["score"], scores)
        np.testing.assert_array_equal(found["class"], classes)
        if boxes.shape[1] == 2:
            boxes = np.tile(boxes, 2)
        elif frame:
            boxes = frame.boxes_to_image(boxes)
        np.testing.assert_allclose(found["box"], boxes, 1e-6, 1e-3 if frame else 1e-9)
    elif decoder.kind != "classification":
        np.testing.assert_array_equal(found, wanted)
    elif wanted.size == 1:
        assert found["class"].tolist() in ([], [wanted.item()]) and (found["score"] >= 0.5).all()
    else:
        (values,) = wanted.astype(np.float64)
        best = [] if np.isnan(values).any() else np.argsort(-values, kind="stable")[:5]
        np.testing.assert_array_equal(found["class"], best)
        scores = softmax(values) if decoder.activation == "softmax" else values
        np.testing.assert_allclose(found["score"], scores[best], 1e-6, 1e-38)


@pytest.mark.parametrize("style", ["scene", "ties", "rising", "garbage", "broken"])
@settings(max_examples=2)
@given(seed=st.integers(0, 2**32))
def test_every_export_gives_the_python_decoders_results(style, seed):
    rng, objects = np.random.default_rng(seed), 0
    for name, own in cases().items():
        for case in own:
            with np.errstate(all="ignore"):
                stored = store(case, style, rng)
                found = run_in_c(case, stored, host_isas()[-(seed % 2)])
                try:
                    check(case, stored, found)
                except AssertionError as error:
                    raise AssertionError(f"{name}: {case.decoding.ports}") from error
            objects += len(found) if case.decoding.decoder.coding else 0
    assert objects > 1000


@pytest.mark.parametrize(
    "name", ["segmentation of many classes", "classification by logits", "flow"]
)
def test_a_stage_reports_its_result_as_json(name):
    case, printed = cases()[name][0], []
    stored = store(case, "scene", np.random.default_rng(0))
    stage, toolchain = case.decoding.stage("decode"), Toolchain(host_isas()[-1])
    (found,) = hosted.Hosted(stage, toolchain)(*(stored[x.name] for x in case.decoding.ports))
    text = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(lambda x: printed.append(x.decode()))
    number = ctypes.CFUNCTYPE(None, ctypes.c_double)(lambda x: printed.append(repr(x)))
    out = (ctypes.c_void_p * 2)(*(ctypes.cast(x, ctypes.c_void_p) for x in (text, number)))
    outputs = ctypes.c_void_p(found.ctypes.data)
    call = (ctypes.c_void_p * 8)(None, ctypes.addressof(outputs))
    ctypes.CDLL(str(hosted._library(stage, toolchain))).decode_report(call, out)
    ((key, report),) = json.loads("{" + "".join(printed).removeprefix(",") + "}").items()
    if key == "classes":
        found = found[1:].view(OBJECT)
        assert report == [{"score": x["score"], "class": x["class"]} for x in found]
    elif key == "mask":
        counts = zip(*np.unique(found, return_counts=True), strict=True)
        classes = [{"class": number, "pixels": pixels} for number, pixels in counts]
        assert report == {"height": 4, "width": 6, "classes": classes} and found.max() > 255
    else:
        np.testing.assert_allclose(report["mean"], found.mean(axis=(1, 2), dtype=float))
    check(case, stored, found)


def test_only_the_best_candidates_enter_nms():
    """All but the worst box are the same, so that one is kept only if NMS gets as far."""
    for count, kept in ((NMS_CANDIDATES, 2), (NMS_CANDIDATES + 1, 1)):
        rows = np.tile([50, 50, 20, 20, 0.9], (count, 1))
        rows[-1] = 150, 50, 20, 20, 0.8
        outputs = seen([rows])
        decoder = resolve(Postprocess(kind="yolov8", boxes="centre"), outputs)
        assert len(decode(decoder, outputs.examples[0])[0]) == kept


@given(st.lists(st.integers(1, 40), min_size=2, max_size=3), st.integers(0, 2**32))
@settings(max_examples=40)
def test_blocks_hold_each_value_of_a_table(shape, seed):
    rng, value = np.random.default_rng(seed), np.zeros((1, *shape), np.float32)
    table = places(ports_of("y", value, cycle(TYPES), rng), "y", value.shape).reshape(shape[0], -1)
    rebuilt = np.zeros_like(table)
    for x in (block for row in blocks(table) for block in row):
        i, j = np.indices((x.rows, x.columns))
        own = (x.port << 40) + x.offset + i * x.row_step + j * x.column_step
        rebuilt[x.row : x.row + x.rows, x.column : x.column + x.columns] += own
    np.testing.assert_array_equal(rebuilt, table)
    assert len(np.unique(table)) == prod(shape)
