import subprocess
import sys

import numpy as np

from camshaft.formats.tflite.runtime import LiteRt
from tests.formats.tflite.sketch import Sketch


def difference():
    model = Sketch()
    model.op("SUB", [model.input(2), model.input(2)], "Sub")
    return model


def test_feeds_go_by_name_or_by_order():
    runtime = LiteRt(difference().content())
    a, b = np.float32([5, 7]), np.float32([1, 2])
    assert runtime.run({"t1": b, "t0": a})["t2"].tolist() == [4, 5]
    assert runtime.run_in_order([b, a])[0].tolist() == [-4, -5]


def test_inputs_can_be_resized():
    runtime = LiteRt(difference().content(), {"t0": (3, 2)})
    (result,) = runtime.run_in_order([np.ones((2, 3), np.float32).T, np.float32([1, 2])])
    assert result.tolist() == [[0, -1]] * 3


def test_the_fast_kernels_are_quiet():
    """In a new process, because they announce themselves only once."""
    script = (
        "import sys; from camshaft.formats.tflite.runtime import LiteRt;"
        "LiteRt(sys.stdin.buffer.read(), fast=True); sys.stderr.write('still open')"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], input=difference().content(), capture_output=True
    )
    assert done.stderr == b"still open"
