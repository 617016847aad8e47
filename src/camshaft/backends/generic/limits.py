"""What the target's file says that the NPU cannot run."""

from typing import Annotated

from pydantic import AfterValidator, Field, PositiveInt

from camshaft.backends.exact import INDICES, INTEGERS
from camshaft.config import Settings
from camshaft.errors import suggest
from camshaft.ir import Node, Window, ops
from camshaft.ir.ops import BINARY, REDUCTIONS, UNARY

ALWAYS = ("Input", "Constant", "Reshape", "Convert")
_PLAIN = (
    "ArgMax AveragePool Bilinear Concat Conv ConvTranspose Gather GridSample InstanceNorm "
    "LayerNorm MatMul MaxPool Pad Select Slice Softmax Transpose Upsample"
)
KINDS = sorted(
    {
        *ALWAYS,
        *_PLAIN.split(),
        *(ops.Unary(function).kind for function in UNARY),
        *(ops.Binary(function).kind for function in BINARY),
        *(ops.Reduce(function, ()).kind for function in REDUCTIONS),
    }
)
_OURS_FOR_ONNX = {
    "batchnormalization": "Conv",
    "flatten": "Reshape",
    "gemm": "Conv",
    "globalaveragepool": "ReduceMean",
    "layernormalization": "LayerNorm",
    "relu": "Clip",
    "relu6": "Clip",
    "resize": "Upsample' or 'Bilinear",
    "split": "Slice",
}


def _known(kind: str) -> str:
    if kind in KINDS:
        return kind
    ours = _OURS_FOR_ONNX.get(kind.lower())
    fix = f"Write '{ours}', which it becomes." if ours else suggest(kind, KINDS)
    raise ValueError(f"there is no operator '{kind}'. {fix}")


Kinds = tuple[Annotated[str, AfterValidator(_known)], ...]


class Limits(Settings):
    """None is no limit."""

    operators: Kinds | None = None
    max_rank: Annotated[int, Field(ge=4)] | None = None
    max_kernel: PositiveInt | None = None
    max_stride: PositiveInt | None = None
    max_dilation: PositiveInt | None = None
    max_channels: PositiveInt | None = None

    def check_support(self, node: Node) -> str | None:
        op = node.op
        if isinstance(op, ops.Opaque):
            return op.reason
        if isinstance(op, ops.Exact):
            return INTEGERS
        if isinstance(op, ops.Indexing):
            return INDICES
        if op.kind in ALWAYS:
            return None
        if op.kind not in (KINDS if self.operators is None else self.operators):
            return f"{op.label} is not among the target's operators"
        tensors = (node, *node.inputs)
        sizes = {"rank": max(x.rank for x in tensors)}
        if isinstance(window := getattr(op, "window", None), Window):
            sizes |= {name: max(getattr(window, name)) for name in ("kernel", "stride", "dilation")}
            sizes["channels"] = max(x.shape[3] for x in tensors[:2])
        for name, size in sizes.items():
            if size > (limit := getattr(self, f"max_{name}") or size):
                return f"it needs a max_{name} of {size}, and the target's is {limit}"
        return None
