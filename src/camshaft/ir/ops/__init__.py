"""The closed set of operators, with a file for each family. `base.Op` lists an operator's parts.

Spatial operators take NHWC. Axes are never negative. Truth values are the floats 0 and 1, except
to `Exact`.
"""

# Every name that is imported here is exported.
# ruff: noqa: F401
# mypy: implicit-reexport

from typing import TypeAlias

from camshaft.ir.ops.attention import Attention
from camshaft.ir.ops.base import (
    PLACES,
    UNCLAMPED,
    Clamp,
    Clamped,
    Coupling,
    Halo,
    IntegerForm,
    MultiResult,
    Op,
    Role,
    Work,
    clamp_of,
    is_homogeneous,
    with_clamp,
)
from camshaft.ir.ops.elementwise import (
    Binary,
    Convert,
    Elementwise,
    Exact,
    Select,
    Unary,
    applies,
    is_pinned,
)
from camshaft.ir.ops.functions import BINARY, EXACT, REDUCTIONS, UNARY
from camshaft.ir.ops.indexing import GatherElements, Indexing, Scatter, Take, TopK
from camshaft.ir.ops.layers import Conv, ConvTranspose, MatMul
from camshaft.ir.ops.leaves import Constant, Input
from camshaft.ir.ops.movement import Concat, Gather, Movement, Pad, Reshape, Slice, Transpose
from camshaft.ir.ops.opaque import Opaque
from camshaft.ir.ops.reductions import ArgMax, InstanceNorm, LayerNorm, Norm, Reduce, Softmax
from camshaft.ir.ops.sampling import GridSample
from camshaft.ir.ops.spatial import AveragePool, Bilinear, MaxPool, Upsample
from camshaft.ir.ops.suppression import NonMaxSuppression

SPATIAL: TypeAlias = Conv | ConvTranspose | MaxPool | AveragePool | Upsample | Bilinear
