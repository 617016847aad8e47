"""What TFLite Micro's kernels run. The tests hold each row against the real ones."""

from collections.abc import Callable
from dataclasses import dataclass

from camshaft.backends.ethosu.outline import NPU_OPERATOR, Operator
from camshaft.ir.litert_unary import fixed_output

MOST_JOINED = 10


@dataclass(frozen=True)
class Kernel:
    types: tuple[str, ...]  # of the input at `data`
    most_axes: int = 6
    data: int = 0
    constants: tuple[int, ...] = ()  # the inputs that it reads when it is prepared


_F = ("float32",)
_F8 = (*_F, "int8")
_F16 = (*_F8, "int16")
_F32 = (*_F16, "int32")
_F64 = (*_F32, "int64")
_ORDERED = (*_F8, "int32", "int64")
_ANY = (*_F64, "bool", "uint8", "float16")


def _each(names: str, kernel: Kernel) -> dict[str, Kernel]:
    return dict.fromkeys(names.split(), kernel)


KERNELS = {
    **_each("CEIL COS CUMSUM EXP FLOOR FLOOR_DIV FLOOR_MOD LOG NEG ROUND SIN", Kernel(_F)),
    **_each("ADD_N L2_POOL_2D SQRT SQUARE TFLite_Detection_PostProcess", Kernel(_F)),
    **_each("ARG_MAX ARG_MIN ELU GATHER GATHER_ND HARD_SWISH LOG_SOFTMAX", Kernel(_F8)),
    **_each("BATCH_TO_SPACE_ND DEPTH_TO_SPACE SPACE_TO_BATCH_ND SPACE_TO_DEPTH", Kernel(_F8, 4)),
    **_each("MIRROR_PAD REDUCE_MAX REDUCE_MIN", Kernel(_F8)),
    **_each("L2_NORMALIZATION PRELU", Kernel(_F8, 4)),
    **_each("ABS BATCH_MATMUL FULLY_CONNECTED LEAKY_RELU LOGISTIC MEAN RELU RELU6", Kernel(_F16)),
    **_each("AVERAGE_POOL_2D CONV_2D DEPTHWISE_CONV_2D MAX_POOL_2D SOFTMAX SUM TANH", Kernel(_F16)),
    **_each("ADD DYNAMIC_UPDATE_SLICE MUL SUB UNPACK SPLIT_V", Kernel(_F32)),
    **_each("DIV SQUARED_DIFFERENCE", Kernel((*_F8, "int32"))),
    **_each("MAXIMUM MINIMUM PACK", Kernel(_F64, 7)),
    **_each("PAD PADV2", Kernel(_F32, 5, constants=(1,))),
    **_each("GREATER GREATER_EQUAL LESS LESS_EQUAL", Kernel(_ORDERED)),
    **_each("EQUAL NOT_EQUAL", Kernel((*_ORDERED, "bool"))),
    **_each("LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL", Kernel(("bool",))),
    **_each("RESHAPE SHAPE SQUEEZE", Kernel(_ANY, 8)),
    "BROADCAST_TO": Kernel(_ANY, 5, constants=(1,)),
    "CAST": Kernel((*_F32, "bool")),
    "CONCATENATION": Kernel((*_F64, "bool")),
    "DEQUANTIZE": Kernel(("int8", "uint8", "int16")),
    "EMBEDDING_LOOKUP": Kernel(_F8, data=1),
    "EXPAND_DIMS": Kernel(_F16, 8, constants=(1,)),
    "FILL": Kernel((*_F8, "int32"), data=1, constants=(0,)),
    "QUANTIZE": Kernel((*_F32, "uint8")),
    "RESIZE_BILINEAR": Kernel(_F8, constants=(1,)),
    "RESIZE_NEAREST_NEIGHBOR": Kernel(_F16, constants=(1,)),
    "REVERSE_V2": Kernel((*_F64, "bool", "uint8")),
    "RSQRT": Kernel(_F8),  # at 16 bits it runs, and is thousands of steps from LiteRT's
    "SELECT_V2": Kernel(_F16, data=1),
    "SLICE": Kernel((*_F32, "bool"), 5),
    "SPLIT": Kernel(_F32, data=1, constants=(0,)),
    "STRIDED_SLICE": Kernel((*_F32, "bool"), 4, constants=(1, 2, 3)),
    "TRANSPOSE": Kernel(_F16, 5, constants=(1,)),
    "TRANSPOSE_CONV": Kernel(_F16, data=2),
    "ZEROS_LIKE": Kernel((*_F, "int32", "int64")),
}
_METHODS = {  # where the name does not follow from the operator's
    NPU_OPERATOR: "EthosU",
    "BATCH_MATMUL": "BatchMatMul",
    "CUMSUM": "CumSum",
    "PADV2": "PadV2",
    "TFLite_Detection_PostProcess": "DetectionPostprocess",
}


def registration(name: str) -> str:
    """The method of MicroMutableOpResolver that adds an operator."""
    return "Add" + _METHODS.get(name, name.title().replace("_", ""))


def lacks(operator: Operator) -> str | None:
    """The kernel that it needs, in words, if TFLite Micro would fail or give other values."""
    name, kernel = operator.name, KERNELS.get(operator.name)
    if kernel is None:
        return name
    if (dtype := operator.inputs[kernel.data].type) not in kernel.types:
        return f"{name} of {dtype}"
    if (
        axes := max(len(x.shape) for x in (*operator.inputs, *operator.outputs))
    ) > kernel.most_axes:
        return f"{name} of {axes} axes"
    if not all(operator.inputs[index].constant for index in kernel.constants):
        return f"{name} with parameters that are computed"
    form = _FORMS[name](operator) if name in _FORMS else None
    return form and f"{name} {form}"


def _cast(operator: Operator) -> str | None:
    (y,) = operator.outputs
    return None if y.type in KERNELS["CAST"].types else f"to {y.type}"


def _quantize(operator: Operator) -> str | None:
    (x,), (y,) = operator.inputs, operator.outputs
    fits = "uint8" not in (x.type, y.type) or "int8" in (x.type, y.type)
    return None if fits else f"from {x.type} to {y.type}"


def _arithmetic(operator: Operator) -> str | None:
    x = operator.inputs[0]
    return "of int32 with a scale" if x.type == "int32" and x.element.quantized else None


def _weighted(operator: Operator) -> str | None:
    x, weights = operator.inputs[KERNELS[operator.name].data], operator.inputs[1]
    fits = weights.type == ("float32" if x.type == "float32" else "int8")
    return None if fits else f"of {x.type} by {weights.type} weights"


def _indexed(operator: Operator) -> str | None:
    indices = operator.outputs[0] if operator.name.startswith("ARG") else operator.inputs[1]
    return None if indices.type == "int32" else f"with {indices.type} indices"


def _relu6(operator: Operator) -> str | None:
    """It only clamps the stored values."""
    (x,), (y,) = operator.inputs, operator.outputs
    return None if x.element == y.element else "that changes the scale"


def _tanh(operator: Operator) -> str | None:
    """It takes no notice of the output's scale."""
    y = operator.outputs[0].element
    return "to that scale" if y.quantized and y != fixed_output("Tanh", y.width) else None


def _joined(operator: Operator) -> str | None:
    return f"of over {MOST_JOINED} tensors" if len(operator.inputs) > MOST_JOINED else None


_FORMS: dict[str, Callable[[Operator], str | None]] = {
    **dict.fromkeys(("ADD", "MUL", "SUB"), _arithmetic),
    **dict.fromkeys(("ARG_MAX", "ARG_MIN", "GATHER", "GATHER_ND"), _indexed),
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"), _weighted),
    "CAST": _cast,
    "CONCATENATION": _joined,
    "QUANTIZE": _quantize,
    "RELU6": _relu6,
    "TANH": _tanh,
    "TRANSPOSE_CONV": _weighted,
}
