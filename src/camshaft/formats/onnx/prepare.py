"""The model that both the reader and ONNX Runtime are given: cut, and in standard operators."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import onnx

from camshaft.errors import InputError
from camshaft.formats import inputs
from camshaft.formats.onnx import floats, mmcv, protos, qonnx, sizes, source


def prepared(model: onnx.ModelProto, cut: Sequence[str] = ()) -> onnx.ModelProto:
    """The model without functions, BF16, QONNX or MMCV, ended at `cut`. The given one is kept."""
    sizes.check_structure(model)
    result = source.inline_functions(model)
    if not cut and not _is_dialect(result):
        return result
    if result is model:
        result = onnx.ModelProto()
        result.CopyFrom(model)
    if cut:
        end_at(result.graph, cut)
    floats.widen_bfloat16(result.graph)
    qonnx.as_qdq(result)
    return mmcv.as_standard(result)


def runnable(model: Path | onnx.ModelProto, cut: Sequence[str] = ()) -> str | bytes:
    """What ONNX Runtime is to open: the file itself, wherever that will do."""
    if isinstance(model, onnx.ModelProto):
        return bytes(prepared(model, cut).SerializeToString())
    if not cut and not _is_dialect(source.inline_functions(source.load(model, weights=False))):
        return str(model)
    return runnable(source.load(model), cut)


def declared_inputs(path: Path, cut: Sequence[str] = ()) -> dict[str, tuple[int | None, ...]]:
    """Each input's shape, with None for a dynamic size."""
    model = source.load(Path(path), weights=False)
    if cut:
        end_at(model.graph, cut)
    return {entry.name: source.declared_shape(entry) for entry in source.fed_inputs(model)}


def end_at(graph: onnx.GraphProto, names: Sequence[str]) -> None:
    """Makes those tensors the outputs, and drops the nodes and inputs that they do not need."""
    results = [name for node in graph.node for name in node.output if name]
    for node in graph.node:
        if node.name in names and node.name not in results:
            raise InputError(
                f"--cut: '{node.name}' is a node. Name its result: {', '.join(node.output)}."
            )
    inputs.check_cut(names, results)
    known = {x.name for x in (*graph.input, *graph.initializer)}
    known |= {x.values.name for x in graph.sparse_initializer}
    needed = {name for node in protos.in_order(graph.node, names, known) for name in _names(node)}
    # The reader works out the types, as those that a file declares inside it are often stale.
    declared = {entry.name: entry for entry in graph.output}
    outputs = [declared.get(name, onnx.ValueInfoProto(name=name)) for name in dict.fromkeys(names)]
    graph.ClearField("output")
    graph.output.extend(outputs)
    for index in reversed(range(len(graph.node))):
        if needed.isdisjoint(graph.node[index].output):
            del graph.node[index]
    for entries in (graph.input, graph.initializer, graph.value_info):
        for index in reversed(range(len(entries))):
            if entries[index].name not in needed:
                del entries[index]


def _names(node: onnx.NodeProto) -> Iterator[str]:
    return filter(None, (*protos.reads(node), *node.output))


def _is_dialect(model: onnx.ModelProto) -> bool:
    foreign = (qonnx.is_quantizer(x) or mmcv.has_standard_form(x) for x in model.graph.node)
    return floats.has_bfloat16(model.graph) or any(foreign)
