"""AIMET's encodings: a JSON file with the quantizer of each tensor of a float model.

Versions 0.6.1 and 1.0.0 count from zero, with real = (stored + offset) x scale. Version 2.0.0 has
the operands of ONNX's QuantizeLinear.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import onnx
from onnx import helper
from pydantic import BaseModel, BeforeValidator, Field, FiniteFloat

from camshaft.config import read_json, validate
from camshaft.errors import InputError, suggest
from camshaft.formats.onnx import protos, qonnx, source
from camshaft.formats.onnx.writer_draft import Draft
from camshaft.ir import Array

NAMES_SHOWN = 8
WIDEST = 16  # bits; a wider tensor is a bias, which takes its layer's scale, or is as good as float
_LISTED = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
Scales = Annotated[list[Annotated[FiniteFloat, Field(gt=0)]], _LISTED, Field(min_length=1)]
Offsets = Annotated[list[FiniteFloat], _LISTED]


class _Version0(BaseModel):
    bitwidth: int
    scale: Scales
    offset: Offsets


class _Version1(BaseModel):
    bw: int
    scale: Scales
    offset: Offsets


class _Version2(BaseModel):
    output_dtype: str
    y_scale: Scales
    y_zero_point: Offsets | None = None
    axis: int | None = None


@dataclass(frozen=True)
class Encoding:
    """A scale and a zero point for the tensor or for each channel. Stored values are unsigned."""

    bits: int
    scales: Array
    zeros: Array
    axis: int | None = None


def encoded(model_path: Path, path: Path) -> onnx.ModelProto:
    """The model with these quantizers. Every tensor keeps its name, but for the inputs' values."""
    encodings, model = read_encodings(path), source.inline_functions(source.load(model_path))
    graph, constants = model.graph, protos.constants_of(model.graph)
    inputs = [entry.name for entry in source.fed_inputs(model)]
    names = [*inputs, *constants, *(name for node in graph.node for name in node.output)]
    _check_names(encodings, names, f"{path}: {model_path.name}")
    wanted = {name: x for name, x in encodings.items() if x and x.bits <= WIDEST}
    if not wanted:
        raise InputError(f"{path} quantizes no tensor to {WIDEST} bits or fewer. Leave it out.")
    draft, weights = Draft(names, source.opsets(model)[""]), wanted.keys() & constants.keys()
    for name in sorted(weights):
        draft.stem, values = name, protos.array_of(constants[name])
        axis = _channel_axis(name, values.shape, wanted[name], graph, path)
        _write_weights(draft, values, wanted[name], axis)
        draft.graph.node[-1].output[:] = [name]
    fed = {name: _quantizer(draft, name, name, wanted, path) for name in inputs if name in wanted}
    for node in graph.node:
        if weights.isdisjoint(node.output):
            draft.graph.node.append(node)
            own = draft.graph.node[-1]
            own.input[:] = [fed.get(name, name) for name in node.input]
            for place, name in enumerate(node.output):
                if name in wanted:
                    draft.stem = name
                    own.output[place] = draft.fresh("float")
                    _quantizer(draft, name, own.output[place], wanted, path)
                    draft.graph.node[-1].output[:] = [name]
    for entries in (graph.input, graph.initializer):
        for index in reversed(range(len(entries))):
            if entries[index].name in weights:
                del entries[index]
    graph.ClearField("node")
    graph.node.extend(draft.graph.node)
    graph.initializer.extend(draft.graph.initializer)
    model.ir_version = max(model.ir_version, 4)  # before it, constants had to be inputs too
    if qonnx.CONTRIB not in source.opsets(model):
        model.opset_import.append(helper.make_opsetid(qonnx.CONTRIB, 1))
    return model


def read_encodings(path: Path) -> dict[str, Encoding | None]:
    """Each named tensor's encoding, or None if it stays in float."""
    document = read_json(path)
    version = str(document.get("version", "0.4.0")) if isinstance(document, dict) else "0"
    if (major := version.strip().partition(".")[0]) not in ("0", "1", "2"):
        raise InputError(f"{path} has the version {version}. Export it as 0.6.1, 1.0.0 or 2.0.0.")
    found: dict[str, Encoding | None] = {}
    entries: dict[str, Any] = {}
    for name, entry in _entries(document, major, path):
        if entries.setdefault(name, entry) != entry:
            raise InputError(f"{path} has two encodings for '{name}'. Remove one.")
        found[name] = _encoding(entry, major, f"{path}: '{name}'")
    return found


def _entries(document: Any, major: str, path: Path) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    """Each tensor's name with its tables: version 0 has one for each channel."""
    keys = ("encodings",) if major == "2" else ("activation_encodings", "param_encodings")
    kind = dict if major == "0" else list
    wrong = InputError(
        f"{path} is not laid out as AIMET's encodings of version {major}, which are under "
        f'{" and ".join(map(repr, keys))}. Check its "version", or export it again.'
    )
    if not isinstance(document, dict) or not all(isinstance(document.get(x), kind) for x in keys):
        raise wrong
    for section in (document[key] for key in keys):
        for item in section:
            named = item.get("name") if isinstance(item, dict) else None
            name, tables = (item, section[item]) if major == "0" else (named, [item])
            listed = isinstance(tables, list) and all(isinstance(x, dict) for x in tables)
            if not (isinstance(name, str) and tables and listed):
                raise wrong
            yield name, tables


def _encoding(tables: list[dict[str, Any]], major: str, where: str) -> Encoding | None:
    first, axis = tables[0], None
    kind = str(first.get("output_dtype" if major == "2" else "dtype", "int")).strip().lower()
    if first.get("block_size") or first.get("per_block_int_scale"):
        raise InputError(f"{where} is quantized by blocks, which no target runs. Use channels.")
    if kind in ("float", "float16", "bfloat16", "float32"):
        return None
    if not (integers := re.fullmatch(r"(u?)int(\d{1,2})" if major == "2" else "int", kind)):
        raise InputError(f"{where} has the type '{kind}', which no target has. Use integers.")
    if major == "0":
        channels = [validate(_Version0, table, where) for table in tables]
        bits, scales = channels[0].bitwidth, [scale for x in channels for scale in x.scale]
        zeros = -np.array([offset for x in channels for offset in x.offset])
    elif major == "1":
        one = validate(_Version1, first, where)
        bits, scales, zeros = one.bw, one.scale, -np.array(one.offset)
    else:
        two = validate(_Version2, first, where)
        bits, scales, axis = int(integers[2]), two.y_scale, two.axis
        zeros = np.array(two.y_zero_point or [0.0] * len(scales))
        zeros += 0 if integers[1] else 2 ** (bits - 1)
    if not 2 <= bits <= 32:
        raise InputError(f"{where} has {bits} bits. Give it from 2 to 32.")
    if min(scales) < 1e-37 or max(scales) > 1e37:
        raise InputError(f"{where} has a scale that float32 cannot hold.")
    if len(zeros) != len(scales):
        raise InputError(f"{where} has {len(scales)} scales, but {len(zeros)} zero points.")
    if np.any(first.get("zero_point_shift")) or (zeros != zeros.round().clip(0, 2**bits - 1)).any():
        raise InputError(
            f'{where} has a zero point that is not one of its {bits}-bit integers. An "offset" '
            "is the zero point with a minus sign."
        )
    return Encoding(bits, np.array(scales, np.float32), zeros.astype(np.int64), axis)


def _check_names(encodings: Mapping[str, object], names: list[str], where: str) -> None:
    known = set(names)
    if unknown := [name for name in encodings if name not in known]:
        listed = ", ".join(f"'{name}'" for name in unknown[:NAMES_SHOWN])
        more = f" and {len(unknown) - NAMES_SHOWN} more" if len(unknown) > NAMES_SHOWN else ""
        hint = suggest(unknown[0], names[:2000])
        raise InputError(
            f"{where} has no tensor {listed}{more}. "
            f"{f'{hint} ' if hint.startswith('Did you') else ''}"
            "Give the ONNX model that AIMET exported with these encodings."
        )


def _channel_axis(
    name: str, shape: tuple[int, ...], encoding: Encoding, graph: onnx.GraphProto, path: Path
) -> int | None:
    """Only version 2 says which it is. Otherwise it is that of the layer's output channels."""
    if (count := len(encoding.scales)) == 1:
        return None
    axes = [axis for axis, size in enumerate(shape) if size == count]
    if encoding.axis is not None:
        axes = [axis for axis in axes if encoding.axis in (axis, axis - len(shape))]
    if not axes:
        raise InputError(f"{path}: the {count} scales of '{name}' do not fit its shape {shape}.")
    for node in (node for node in graph.node if name in node.input):
        flipped = any(x.name == "transB" and x.i for x in node.attribute)
        usual = {"ConvTranspose": 1, "Gemm": int(not flipped), "MatMul": len(shape) - 1}
        if usual.get(node.op_type) in axes:
            return usual[node.op_type]
    return axes[0]


def _write_weights(draft: Draft, values: Array, encoding: Encoding, axis: int | None) -> None:
    """Symmetric weights become signed with no zero point, and 4-bit ones stay so."""
    along = [-1 if each == axis else 1 for each in range(values.ndim)]
    scales, zeros = encoding.scales.reshape(along), encoding.zeros.reshape(along)
    half = 1 << encoding.bits - 1
    steps = np.rint(values.astype(np.float32) / scales).clip(-zeros, 2 * half - 1 - zeros)
    symmetric = np.isin(zeros, (half - 1, half)).all() and steps.max(initial=0) < half
    zeros = np.zeros_like(zeros) if symmetric else zeros
    width = next(width for width in (4, 8, 16) if encoding.bits <= width)
    code = onnx.TensorProto.DataType.Value(f"{'' if symmetric else 'U'}INT{width}")
    dtype, shape = helper.tensor_dtype_to_np_dtype(code), () if axis is None else (-1,)
    draft.add(
        "DequantizeLinear",
        draft.constant((steps + zeros).astype(np.int32), dtype, "weights"),
        draft.constant(scales.reshape(shape), np.float32, "scale"),
        draft.constant(zeros.reshape(shape), dtype, "zero"),
        domain=qonnx.CONTRIB,
        axis=axis,
    )


def _quantizer(
    draft: Draft, name: str, x: str, encodings: Mapping[str, Encoding], path: Path
) -> str:
    """Adds QONNX's quantizer, which has every width, and gives its result."""
    encoding, draft.stem = encodings[name], name
    if len(encoding.scales) > 1:
        raise InputError(
            f"{path}: '{name}' has a scale for each channel, which only constants can have. "
            "Quantize activations by tensor."
        )
    numbers = encoding.scales[0], encoding.zeros[0], encoding.bits
    operands = [draft.constant(number, np.float32) for number in numbers]
    return draft.add("Quant", x, *operands, domain=qonnx.DOMAINS[0], signed=0, narrow=0)
