"""Variable tensors, in which LiteRT keeps a recurrent layer's state from one call to the next.

A build has no such memory. A layer that is given a sequence is taken to start it from zero, as the
layer that it was converted from did. One that is given a single step can only be streaming.
"""

from collections.abc import Container, Sequence
from pathlib import Path

from camshaft.formats.tflite.call import TfliteCall
from camshaft.formats.tflite.cut import load
from camshaft.formats.tflite.flatbuffer import Tensor, listed

_OVER_SEQUENCES = {
    f"{direction}DIRECTIONAL_SEQUENCE_{cell}"
    for direction in ("UNI", "BI")
    for cell in ("LSTM", "RNN")
}


def has_state(path: Path, cut: Sequence[str] = ()) -> bool:
    """Whether LiteRT would go on from the last call, unless its caller resets it."""
    return any(
        index >= 0 and subgraph.tensors[index].isVariable
        for subgraph in load(path, cut).subgraphs
        for operator in subgraph.operators or ()
        for index in listed(operator.inputs)
    )


def variables(call: TfliteCall) -> list[Tensor]:
    return [entry[0] for entry in call.inputs if entry is not None and entry[0].isVariable]


def carries_state(call: TfliteCall, used_before: Container[Tensor]) -> bool:
    """Whether it needs what an earlier call, or an earlier operator, left in a variable."""
    state = variables(call)
    if not state:
        return False
    if call.op_type not in _OVER_SEQUENCES or any(tensor in used_before for tensor in state):
        return True
    return call.shape(0)[0 if call.option("timeMajor") else 1] == 1
