"""Ending a TFLite model at some of its tensors."""

from collections.abc import Sequence
from pathlib import Path

import flatbuffers

from camshaft.formats.inputs import check_cut, model_bytes
from camshaft.formats.tflite import flatbuffer
from camshaft.formats.tflite.flatbuffer import IDENTIFIER, AlignedBuffer, Model, listed, text


def load(path: Path, cut: Sequence[str] = ()) -> Model:
    """The model with those outputs, less the operators and inputs that they do not need."""
    model = flatbuffer.load(path)
    if not cut:
        return model
    main, operators = model.subgraphs[0], model.subgraphs[0].operators or ()
    results = {text(main.tensors[i].name): i for x in operators for i in listed(x.outputs)}
    check_cut(cut, results)
    main.outputs, main.operators = [results[name] for name in dict.fromkeys(cut)], []
    needed = set(main.outputs)
    for operator in reversed(operators):
        made = listed(operator.outputs)
        # One with no result sets a variable, which only an operator after it can read.
        if needed.intersection(made) or (not made and main.operators):
            needed.update(listed(operator.inputs))
            main.operators.insert(0, operator)
    main.inputs = [index for index in listed(main.inputs) if index in needed]
    # LiteRT looks up every operator that the file lists, even one that nothing uses.
    kept = [x for subgraph in model.subgraphs for x in subgraph.operators or ()]
    codes = sorted({operator.opcodeIndex for operator in kept})
    for operator in kept:
        operator.opcodeIndex = codes.index(operator.opcodeIndex)
    model.operatorCodes, model.signatureDefs = [model.operatorCodes[i] for i in codes], None
    return model


def runnable(path: Path, cut: Sequence[str] = ()) -> bytes:
    """What LiteRT is to open."""
    if not cut:
        return model_bytes(path)
    model, builder = load(path, cut), flatbuffers.Builder()
    model.buffers = [x if x.data is None else AlignedBuffer(x.data) for x in model.buffers or ()]
    builder.Finish(model.Pack(builder), IDENTIFIER)
    return bytes(builder.Output())
