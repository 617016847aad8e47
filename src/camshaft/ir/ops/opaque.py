"""The source operators that the IR only carries."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from camshaft.ir.graph import Node
from camshaft.ir.ops.base import Coupling, IntegerForm, MultiResult, Role, Work
from camshaft.ir.types import Array, Shape
from camshaft.ir.workload import UNKNOWN, Workload

_LOOKUPS = ("Gather", "GatherElements", "GatherND", "TopK", "GATHER", "GATHER_ND", "TOPK_V2")


@dataclass(frozen=True)
class Opaque(MultiResult):
    """One output of a source operator that has no form here, and so runs on the host.

    `model` is a serialized model in the source's format. Its inputs are this node's, in order.
    """

    format: Literal["onnx", "tflite"]
    op_type: str
    model: bytes = field(repr=False)
    output: int
    dims: Shape
    reason: str
    workload: Workload = UNKNOWN
    coordinates: tuple[int, ...] = field(default=(), kw_only=True)  # the inputs with that role

    integer_form = IntegerForm.NONE
    work = Work.ARITHMETIC

    @property
    def label(self) -> str:
        return self.op_type

    @property
    def call(self) -> Hashable:
        return self.model

    def shape(self, *inputs: Shape) -> Shape:
        return self.dims

    def role(self, index: int) -> Role:
        return Role.COORDINATE if index in self.coordinates else Role.VALUE

    def results(self, *inputs: Array) -> Sequence[Array]:
        raise NotImplementedError(f"{self.op_type} needs its format's runtime: see `execute`")

    def gradient(self, index: int, gradient: Array, y: Array, inputs: Sequence[Array]) -> Any:
        """A picked value is followed back. All else is unknown: noise of the same energy."""
        x = inputs[index]
        if self.op_type in _LOOKUPS and not index:
            values, places = np.unique(x, return_index=True)
            nearest = np.searchsorted(values, y.ravel()).clip(max=len(values) - 1)
            return np.bincount(places[nearest], gradient.ravel(), x.size).reshape(x.shape)
        noise = np.random.default_rng(x.size).standard_normal(x.shape, np.float32)
        return noise * np.sqrt((gradient**2).sum() / x.size)

    def coupling(self, node: Node) -> Coupling:
        return {}

    def halo(self, node: Node, axis: int) -> None:
        return None

    def macs(self, *inputs: Shape) -> int:
        return self.workload.macs

    def values(self, *inputs: Shape) -> int:
        return self.workload.values
