"""NonMaxSuppression at a fixed size, against ONNX Runtime on the model as it was exported."""

import numpy as np
import pytest

from camshaft import InputError
from camshaft.execute.floating import Floating
from camshaft.execute.native import Native
from camshaft.execute.source import Source
from camshaft.formats import onnx
from tests.formats.onnx.making import parse, runtime_outputs

CONSTANTS = {
    "most": [12],
    "iou": np.float32([0.3]),
    "least": np.float32([0.7]),
    "zero": [0],
    "one": [1],
    "two": 2,
    "ten": [10],
    "thirty": [30],
    "pair": [0, 2],
    "filler": np.full((30, 3), 7),
}
PICKED = """places = Gather<axis=1>(rows, pair)  kept = GatherND(boxes, places)
    score = GatherND(scores, rows)  column = Unsqueeze(score, one)"""


def model_of(tail, outputs, centres=0):
    text = f"""(float[2,30,4] boxes, float[2,3,30] scores) => ({outputs}) {{
        rows = NonMaxSuppression<center_point_box={centres}>(boxes, scores, most, iou, least)
        {tail} }}"""
    return parse(text, **CONSTANTS)


@pytest.mark.parametrize("centres", [0, 1])
@pytest.mark.parametrize(
    ("tail", "outputs", "shape"),
    [
        ("y = Identity(rows)", "int64[n,3] y", (72, 3)),
        ("y = Slice(rows, zero, ten)", "int64[n,3] y", (10, 3)),
        (
            "all = Concat<axis=0>(rows, filler)  y = Slice(all, zero, thirty)",
            "int64[n,3] y",
            (30, 3),
        ),
        (f"{PICKED}  y = Concat<axis=1>(kept, column)", "float[n,5] y", (72, 5)),
        (
            "i = Gather<axis=1>(rows, two)  y = Gather<axis=1>(boxes, i)",
            "float[2,n,4] y",
            (2, 72, 4),
        ),
    ],
)
def test_the_rows_that_are_found_come_first(tail, outputs, shape, centres, tmp_path):
    model = model_of(tail, outputs, centres)
    (path := tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    source, rng = Source(path, {}), np.random.default_rng(0)
    feeds = {x.name: rng.random(x.shape, np.float32) for x in source.graph.inputs}
    feeds["scores"] = np.round(feeds["scores"] ** 2, 1) + np.float32(0.01)  # some are equal
    found, wanted = runtime_outputs(model, feeds)["y"], source.run(feeds)["y"]
    assert wanted.shape == shape
    np.testing.assert_array_equal(wanted[tuple(map(slice, found.shape))], found)
    native = Native(onnx.read(onnx.write(source.graph)))
    assert not native.program.host_nodes
    for runner in (native, Floating(source.graph)):
        np.testing.assert_array_equal(runner.run(feeds)["y"], wanted, strict=True)


@pytest.mark.parametrize(
    "tail",
    [
        "y = Shape(rows)",
        "y = ReduceMax(rows)",
        "y = Slice(rows, one, ten)",
        "y = Gather(rows, two)",
    ],
)
def test_what_depends_on_their_count_is_refused(tail):
    with pytest.raises(InputError, match=r"'y'.*size depends on the data"):
        onnx.read(model_of(tail, "int64[] y"))
