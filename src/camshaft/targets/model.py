"""What a target file holds."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from camshaft.config import Settings
from camshaft.targets.engine import Engine
from camshaft.units import parse_size_bytes


class Rules(Settings):
    """What the quantizer may do."""

    rounding: Literal["float", "tflite"] = "float"
    activation_bits: tuple[int, ...] = (8, 16)
    weight_bits: tuple[int, ...] = (8,)  # the widths that the target gains from
    symmetric_8_bit: bool = False  # whether activations can have no zero point
    symmetric_16_bit: bool = False
    # The widths at which Sigmoid, Tanh or Softmax must span exactly the function's range.
    fixed_outputs: dict[Literal["Sigmoid", "Tanh", "Softmax"], tuple[int, ...]] = {}
    fp16: bool = False
    sparsity: bool = False  # whether 2:4 sparse weights run faster
    # Its 16-bit layers are FP16. They are calibrated and simulated as 16-bit integers.
    wide_as_fp16: bool = False
    # Its compiler is given float weights, and makes each channel's largest one 127 steps.
    requantizes_weights: bool = False
    # An 8-bit sum or product needs operands of one scale, and an average keeps its input's.
    equal_scales: bool = False
    # A layer's result reaches the activation or the sum after it without being rounded.
    float_epilogues: bool = False


class Target(Settings):
    """`options` belong to the back end, which checks them; paths in them start from `folder`."""

    version: Literal[1] = 1
    name: str
    description: str = ""
    backend: str
    sram: Annotated[int, BeforeValidator(parse_size_bytes)] | None = None
    engine: Engine
    host: Engine
    rules: Rules = Rules()
    options: dict[str, Any] = {}
    sources: tuple[str, ...] = ()
    folder: Path
