"""What a target file holds."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator

from camshaft.config import Settings
from camshaft.targets.engine import Engine
from camshaft.units import parse_size_bytes

NOMINAL_HOST = Engine(
    name="a nominal application core",
    clock_mhz=2000,
    macs_per_cycle=16,
    elements_per_cycle=4,
    bandwidth_gb_s=10,
    call_ms=0.05,
)


def _with_8(widths: tuple[int, ...]) -> tuple[int, ...]:
    if 8 not in widths:
        raise ValueError("every build starts from 8 bits, so add 8 to the list")
    return widths


class Rules(Settings):
    """What the quantizer may do."""

    rounding: Literal["float", "tflite"] = "float"
    activation_bits: Annotated[tuple[Literal[8, 16], ...], AfterValidator(_with_8)] = (8, 16)
    # The widths that the target gains from.
    weight_bits: Annotated[tuple[Literal[8, 7, 6, 5, 4], ...], AfterValidator(_with_8)] = (8,)
    symmetric_8_bit: bool = False  # whether activations can have no zero point
    symmetric_16_bit: bool = False
    # The widths at which Sigmoid, Tanh or Softmax must span exactly the function's range.
    fixed_outputs: dict[Literal["Sigmoid", "Tanh", "Softmax"], tuple[int, ...]] = {}
    fp16: bool = False
    fp16_regions: bool = False  # whether FP16 nodes, with FP16 weights, can lie among integer ones
    sparsity: bool = False  # whether 2:4 sparse weights run faster
    # Its 16-bit layers are FP16. They are calibrated and simulated as 16-bit integers.
    wide_as_fp16: bool = False
    # Its compiler is given float weights, and makes each channel's largest one 127 steps.
    requantizes_weights: bool = False
    # An 8-bit sum or product needs operands of one scale, and an average keeps its input's.
    equal_scales: bool = False
    # A layer's result reaches the activation or the sum after it without being rounded.
    float_epilogues: bool = False
    # A 16-bit MatMul reads its right side at 8 bits.
    narrow_products: bool = False
    # A layer makes 16-bit results from 8-bit inputs as fast as it multiplies those.
    widening_layers: bool = False
    # A smooth 16-bit activation is a cubic spline, where that is within a few steps of its table.
    splines: bool = False


class Target(Settings):
    """`options` belong to the back end, which checks them; paths in them start from `folder`."""

    version: Literal[1] = 1
    name: str
    description: str = ""
    backend: str
    sram: Annotated[int, BeforeValidator(parse_size_bytes)] | None = None
    engine: Engine
    host: Engine = NOMINAL_HOST
    cpu: Engine | None = None  # where the host is no CPU
    rules: Rules = Rules()
    options: dict[str, Any] = {}
    sources: tuple[str, ...] = ()
    folder: Path

    @property
    def bare_metal(self) -> bool:
        """Whether its `core` is a microcontroller, whose firmware is the user's own."""
        return self.backend == "ethosu" or self.options.get("machine") == "cortex-m55"

    @property
    def core(self) -> Engine:
        """The one that runs a deployed model's C before and after the inference."""
        return self.cpu or (self.engine if self.backend == "cpu" else self.host)
