"""A damaged model is read or refused: never a traceback, a crash or a hang."""

import os
import random

import numpy as np
import pytest

from camshaft import InputError
from camshaft.execute.source import Source
from tests.formats.tflite.sketch import Sketch
from tests.formats.tflite.test_operators import CASES

ODD = (-(2**31), -2, -1, 0, 1, 2, 3, 5, 127, 255, 4096, 2**31 - 1)


def damaged(seed):
    """The change is to one byte, or to one aligned word, as most fields are."""
    chance = random.Random(seed)
    name, dtype, draw = chance.choice(CASES).values
    draw(model := Sketch(dtype), name)
    content = bytearray(model.content())
    for _ in range(chance.choice((1, 1, 2, 4))):
        place = chance.randrange(8, len(content) - 4)
        if chance.random() < 0.4:
            content[place] = chance.randrange(256)
        else:
            content[place & ~3 : (place & ~3) + 4] = np.int32(chance.choice(ODD)).tobytes()
    return content


def read_and_run(path):
    try:
        source = Source(path, {})
        source.run({x.name: np.ones(x.shape, x.element.dtype) for x in source.graph.inputs})
    except InputError as error:
        return str(error)
    return None


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_damage_at_random(tmp_path):
    refusals = []
    for seed in range(int(os.environ.get("CAMSHAFT_SEEDS", 24))):
        (path := tmp_path / f"{seed}.tflite").write_bytes(damaged(seed))
        refusals.append(read_and_run(path))
    assert None in refusals and any(refusals)
    assert all(".tflite" in each for each in refusals if each)


def test_a_model_that_aborts_litert_is_refused(tmp_path):
    model = Sketch("int8")
    model.op(
        "SOFTMAX", [model.input(1, 4)], "Softmax", beta=0.0, out={"scale": 1 / 256, "zero": -128}
    )
    assert "crashes LiteRT" in read_and_run(model.save(tmp_path))


@pytest.mark.parametrize("index", [-2, 99])
def test_an_edge_that_names_no_tensor(tmp_path, index):
    model = Sketch()
    model.op("TANH", [model.input(3)])
    model.graph.outputs = [index]
    assert "names a tensor or an operator it lacks" in read_and_run(model.save(tmp_path))


def test_an_operand_of_the_wrong_type(tmp_path):
    model = Sketch()
    model.op("MIRROR_PAD", [model.input(3), model.constant([[1, 1]], "float32")], "MirrorPad")
    assert "(MIRROR_PAD)" in read_and_run(model.save(tmp_path))


def test_more_zero_points_than_scales(tmp_path):
    model = Sketch("int8")
    model.op("TANH", [x := model.input(3)])
    model[x].quantization.zeroPoint = [0, 1, 2]
    assert "damaged" in read_and_run(model.save(tmp_path))


def test_a_slice_of_billions_is_refused_without_listing_it(tmp_path):
    model = Sketch()
    model.op("SLICE", [model.input(3), [0], [2**31 - 1]])
    assert "Slice cannot take" in read_and_run(model.save(tmp_path))
