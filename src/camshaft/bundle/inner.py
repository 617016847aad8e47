"""The inner tensors of the file that the vendor's compiler was given, computed here."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from camshaft.execute.host import onnx_session
from camshaft.ir import Array
from camshaft.results import Port


@dataclass(frozen=True)
class Expected:
    """A tensor's stored values. They stand for (stored - zero_point) x scale."""

    values: Array
    scale: float | Sequence[float] = 1.0
    zero_point: int | Sequence[int] = 0


def inner_names(model: Path) -> list[str]:
    """The names of the model's tensors, in the order in which they are computed."""
    if model.suffix == ".tflite":
        from camshaft.formats.tflite import flatbuffer

        graph = flatbuffer.load(model).subgraphs[0]
        made = (graph.tensors[index] for step in graph.operators for index in step.outputs)
        return [flatbuffer.text(tensor.name) for tensor in made]
    if model.suffix == ".onnx":
        import onnx

        return [name for node in onnx.load(model).graph.node for name in node.output if name]
    return []


def inner_values(
    model: Path, wanted: Collection[str], inputs: Sequence[tuple[Port, Array]]
) -> dict[str, Expected]:
    return (_litert if model.suffix == ".tflite" else _onnx)(model, wanted, inputs)


def _litert(
    model: Path, wanted: Collection[str], inputs: Sequence[tuple[Port, Array]]
) -> dict[str, Expected]:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    interpreter = Interpreter(
        model_content=model.read_bytes(),
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    interpreter.allocate_tensors()
    for tensor, (_, values) in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(tensor["index"], values)
    interpreter.invoke()
    return {
        tensor["name"]: Expected(
            interpreter.get_tensor(tensor["index"]),
            tensor["quantization"][0] or 1.0,
            tensor["quantization"][1],
        )
        for tensor in interpreter.get_tensor_details()
        if tensor["name"] in wanted
    }


def _onnx(
    path: Path, wanted: Collection[str], inputs: Sequence[tuple[Port, Array]]
) -> dict[str, Expected]:
    import onnx

    model, names = onnx.load(path), list(wanted)
    given = {entry.name for entry in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in set(names) - given)
    feeds = {}
    for entry, (port, values) in zip(model.graph.input, inputs, strict=True):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(entry.type.tensor_type.elem_type)
        if dtype != values.dtype:  # TensorRT is given a float graph, with the scales beside it
            values = (values.astype(np.float64) - port.zero_point) * port.scale
        feeds[entry.name] = np.asarray(values, dtype)
    session = onnx_session(model.SerializeToString(), optimize=False, threads=1)
    constants = {entry.name: entry for entry in model.graph.initializer}
    scales = {
        node.output[0]: [onnx.numpy_helper.to_array(constants[x]).tolist() for x in node.input[1:]]
        for node in model.graph.node
        if node.op_type == "QuantizeLinear" and set(node.input[1:]) <= constants.keys()
    }
    results = zip(names, session.run(names, feeds), strict=True)
    return {name: Expected(values, *scales.get(name, ())) for name, values in results}
