import numpy as np
import onnx
import pytest

import camshaft
from tests.deployment.projects import HOSTILE, frames
from tests.models import build, kernel, save


@pytest.fixture(scope="session")
def tracker(tmp_path_factory):
    """A bundle that takes an image, a state and integers, and gives floats and integers."""
    folder = tmp_path_factory.mktemp("tracker")
    text = """(float[1,3,8,10] image, float[1,4,8,10] state, int64[5] picks)
        => (float[1,4,8,10] next, float[1,4,5] picked, int64[1,1,8,10] classes) {
        seen = Conv<pads=[1,1,1,1]>(image, w0)
        recalled = Conv(state, w1)
        both = Add(seen, recalled)
        next = Tanh(both)
        rows = Reshape(next, shape)
        picked = Gather<axis=2>(rows, picks)
        classes = ArgMax<axis=1>(next)
    }"""
    weights = {"w0": kernel(4, 3, 3, 3), "w1": kernel(4, 4, 1, 1), "shape": np.array([1, 4, 80])}
    model = onnx.load(path := save(folder, text, **weights))
    model.graph.input[0].name = model.graph.node[0].input[0] = HOSTILE
    onnx.save(model, path)
    options = {"state": {"state": "next"}, "max_drop": 50, "max_latency": "10s"}
    return build(path.rename(folder / "2 Tracker.onnx"), calibration=frames(16), **options)


@pytest.fixture(scope="session")
def project(tracker, tmp_path_factory):
    return camshaft.deploy(
        tracker.path, tmp_path_factory.mktemp("a project's folder"), name="track"
    )
