"""Recurrent layers whose state LiteRT keeps in variable tensors."""

import pytest

from camshaft import InputError
from camshaft.formats.tflite import read
from tests.formats.tflite.sketch import TANH, Sketch, assert_matches_litert
from tests.models import build, samples

FORGETS = r"keeps its state in a variable.*state as an input and an output"


def variable(model, *shape):
    index = model.tensor(shape)
    model[index].isVariable = True
    return index


def lstm(model, x, state, time_major=False):
    weights = [model.values(4, 4) for _ in range(8)]
    biases = [model.values(4) for _ in range(4)]
    inputs = [x, *weights, -1, -1, -1, *biases, -1, -1, *state, *[-1] * 4]
    options = {"fusedActivationFunction": TANH, "timeMajor": time_major}
    return model.op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, "UnidirectionalSequenceLSTM", **options)


@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize(("batch", "steps"), [(1, 1), (3, 1), (1, 3)])
def test_an_lstm_is_read_only_if_it_is_given_a_sequence(batch, steps, time_major, tmp_path):
    model = Sketch()
    x = model.input(*((steps, batch) if time_major else (batch, steps)), 4)
    lstm(model, x, [variable(model, batch, 4) for _ in range(2)], time_major)
    if steps > 1:
        assert_matches_litert(model.save(tmp_path))
    else:
        with pytest.raises(InputError, match=f"UNIDIRECTIONAL_SEQUENCE_LSTM.*{FORGETS}"):
            read(model.save(tmp_path))


def test_a_sequence_is_not_taken_to_be_whole_unasked(tmp_path):
    model = Sketch()
    lstm(model, model.input(1, 3, 4), [variable(model, 1, 4) for _ in range(2)])
    path, options = model.save(tmp_path), {"calibration": samples(1, 3, 4, count=64), "max_drop": 9}
    unsure = build(path, "cpu-aarch64", **options).manifest
    assert unsure["verdict"] == "unproven" and "state" in unsure["budgets"][0]["doubts"][0]
    assert build(path, "cpu-aarch64", whole_sequences=True, **options).met


def test_a_layer_that_goes_on_from_the_state_of_another_is_refused(tmp_path):
    model = Sketch()
    state = [variable(model, 1, 4) for _ in range(2)]
    lstm(model, lstm(model, model.input(1, 3, 4), state), state)
    with pytest.raises(InputError, match=FORGETS):
        read(model.save(tmp_path))


def test_a_cell_that_takes_one_step_is_refused(tmp_path):
    model = Sketch()
    weights = [model.values(4, 4), model.values(4, 4), model.values(4)]
    model.op("RNN", [model.input(1, 4), *weights, variable(model, 1, 4)], "RNN")
    with pytest.raises(InputError, match=f"RNN.*{FORGETS}"):
        read(model.save(tmp_path))
