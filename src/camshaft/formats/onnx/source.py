"""Loading a model, and what it says of its inputs."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner

from camshaft import limits
from camshaft.errors import InputError
from camshaft.formats import inputs
from camshaft.formats.onnx import sizes
from camshaft.formats.onnx.values import DType
from camshaft.ir import Shape

OLDEST_OPSET = 7


def load(path: Path, *, weights: bool = True) -> onnx.ModelProto:
    data = inputs.model_bytes(path)
    if data.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the model. Run `git lfs pull`.")
    damaged = InputError(
        f"{path} is not a whole ONNX model: it is cut short, or in another format. "
        "Export or copy it again."
    )
    try:
        model = onnx.load_model_from_string(data)
    except Exception as error:  # protobuf, which has no type hints, raises its own
        if "depth" in str(error).lower():
            limits.check_nesting(limits.NESTING + 1)
        raise damaged from error
    limits.check_nodes(len(model.graph.node))
    if not model.graph.output or not model.opset_import or not _names_are_text(model.graph):
        raise damaged
    if weights:
        sizes.check_external_data(model, path)
        try:
            onnx.load_external_data_for_model(model, str(path.parent))
        except (OSError, ValueError, onnx.checker.ValidationError) as error:
            raise InputError(
                f"Cannot load the external data of {path}: {error} "
                "Put the whole weights file that was exported with the model beside it."
            ) from error
    return model


def _names_are_text(graph: onnx.GraphProto) -> bool:
    """Protobuf gives bytes for a string that is not UTF-8."""
    names = [entry.name for entry in (*graph.input, *graph.output)]
    names += [dim.dim_param for x in graph.input for dim in x.type.tensor_type.shape.dim]
    for node in graph.node:
        names += [node.name, node.op_type, node.domain, *node.input, *node.output]
        names += [entry.name for entry in node.attribute]
    return all(isinstance(name, str) for name in names)


def inline_functions(model: onnx.ModelProto) -> onnx.ModelProto:
    if not model.functions:
        return model
    try:
        return onnx.inliner.inline_local_functions(model, convert_version=True)
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise InputError(f"The model's functions cannot be inlined: {error}") from error


def opsets(model: onnx.ModelProto) -> dict[str, int]:
    versions = {domain_of(entry.domain): entry.version for entry in model.opset_import}
    version, newest = versions.setdefault("", OLDEST_OPSET), onnx.defs.onnx_opset_version()
    if not OLDEST_OPSET <= version <= newest:
        raise InputError(
            f"The model uses opset {version}. Export it at one from {OLDEST_OPSET} to {newest}."
        )
    return versions


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def fed_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """Older exporters list the weights among the inputs."""
    weights = {tensor.name for tensor in model.graph.initializer}
    weights |= {tensor.values.name for tensor in model.graph.sparse_initializer}
    return [entry for entry in model.graph.input if entry.name not in weights]


def static_shapes(model: onnx.ModelProto, given: Mapping[str, Shape]) -> dict[str, Shape]:
    entries = {entry.name: entry for entry in fed_inputs(model)}
    inputs.check_names(given, entries)
    # A size that is given for one input holds wherever else its name appears.
    named = {
        dim.dim_param: size
        for name, shape in given.items()
        for dim, size in zip(entries[name].type.tensor_type.shape.dim, shape, strict=False)
        if dim.dim_param.isidentifier()
    }
    # So does the batch size, which need not be the first axis everywhere.
    for entry in entries.values():
        for dim in entry.type.tensor_type.shape.dim[:1]:
            if dim.dim_param.isidentifier():
                named.setdefault(dim.dim_param, 1)
    return {
        name: _checked(entry, tuple(given[name])) if name in given else _completed(entry, named)
        for name, entry in entries.items()
    }


def edge_dtype(entry: onnx.ValueInfoProto) -> DType:
    code = entry.type.tensor_type.elem_type
    if code in onnx.helper.get_all_tensor_dtypes():
        dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))
        if is_plain(dtype):
            return dtype
    raise InputError(
        f"'{entry.name}' is not a tensor of floats, integers or truth values that NumPy can hold. "
        "Export the model with plain tensors as its inputs and outputs."
    )


def is_plain(dtype: DType) -> bool:
    return issubclass(dtype.type, np.number | np.bool) and dtype.kind != "c"


def declared_shape(entry: onnx.ValueInfoProto) -> tuple[int | None, ...]:
    dims = entry.type.tensor_type.shape.dim
    return tuple(dim.dim_value if dim.dim_value > 0 else None for dim in dims)


def _describe(entry: onnx.ValueInfoProto) -> str:
    dims = entry.type.tensor_type.shape.dim
    words = (str(dim.dim_value) if dim.dim_value > 0 else dim.dim_param or "?" for dim in dims)
    return f"[{', '.join(words)}]"


def _checked(entry: onnx.ValueInfoProto, shape: Shape) -> Shape:
    ranked = entry.type.tensor_type.HasField("shape")
    declared = declared_shape(entry) if ranked else shape
    return inputs.check_fit(entry.name, declared, _describe(entry), shape)


def _completed(entry: onnx.ValueInfoProto, named: Mapping[str, int]) -> Shape:
    dims = entry.type.tensor_type.shape.dim
    shape = [
        size or named.get(dim.dim_param) or (1 if axis == 0 else 0)
        for axis, (size, dim) in enumerate(zip(declared_shape(entry), dims, strict=True))
    ]
    ranked = entry.type.tensor_type.HasField("shape")
    if ranked and all(shape):
        return _checked(entry, tuple(shape))
    state = f"the dynamic shape {_describe(entry)}" if ranked else "no declared shape"
    raise inputs.needs_a_shape(entry.name, state, shape)
