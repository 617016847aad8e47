"""A processor, as the cost model sees it."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, model_validator

from camshaft.config import Settings

# Far beyond any chip, and far enough from a float's limits that every estimate is finite.
Rate = Annotated[float, Field(ge=1e-6, le=1e9)]
Amount = Annotated[float, Field(ge=0, le=1e9)]
Count = Annotated[int, Field(ge=1, le=1 << 16, strict=True)]


class _Figures(Settings):
    model_config = ConfigDict(allow_inf_nan=False)


class MacArray(_Figures):
    """The block of a product that it takes at once. A smaller one leaves cells idle."""

    pixels: Count = 1
    inputs: Count = 1  # channels
    outputs: Count = 1


class Speed(_Figures):
    """The MAC array's rate, as a multiple of that for dense w8a8."""

    w4a8: Rate = 1
    w8a16: Rate = 0.5
    fp16: Rate = 0.5
    sparse: Rate = 2
    depthwise: Rate = 1
    stem: Rate = 1  # a layer with up to four input channels
    strided: Rate = 1
    dense_3x3: Rate = 1  # with no stride, and 32 channels or more
    matmul: Rate = 1  # a product of two activations


class Passes(_Figures):
    """What each kind of work asks of the vector unit for an element, in `elements_per_cycle`."""

    arithmetic: Amount = 1
    prelu: Amount = 0  # added to that
    divide: Amount = 0  # likewise
    result: Amount = 1  # a product's, as it leaves the array
    fused: Amount = 0  # an operator that is applied to it on the way
    operand: Amount = 0  # laying out each tensor of a product of two activations
    ragged: Amount = 0  # in place of that, where its rows end within a block of channels
    lookup: Amount = 1  # a function of one input
    silu: Amount = 0  # added to that, where it is a Sigmoid and a Mul
    wide_lookup: Amount = 0  # added to that at 16 bits, where the table is too large for registers
    pool: Amount = 1  # for each row and each column of the window
    reduce: Amount = 1  # over the channels
    reduce_pixels: Amount | None = None  # over other axes; by default, as `reduce`
    argmax: Amount | None = None  # likewise
    softmax: Amount = 3
    softmax_row: Amount = 0  # added for the first block of channels in each row
    layer_norm: Amount = 3
    bilinear: Amount = 4
    move: Amount = 1  # Concat, Slice and Pad; 0 if their operands are written in place
    realign: Amount = 1  # such a move, where it cuts a block of channels
    reshape: Amount = 0
    transpose: Amount = 1  # where the channels stay last
    shuffle: Amount = 1  # where they do not
    gather: Amount = 1  # and a Slice with steps
    dilation: Amount = 0  # rearranging the input of a dilated convolution
    wide: Amount = 1  # a factor on all of these at 16 bits, besides that for the bytes
    floats: Amount = 1  # that in floating point


class Transfers(_Figures):
    """What a byte takes of the bandwidth, where one of a long transfer takes 1."""

    weights: Amount = 1
    weights_again: Amount = 0  # for each further `output_block` of pixels
    read: Amount = 1  # of a tensor that lies in blocks of channels
    write: Amount = 1
    flat_read: Amount = 1  # of one that lies in plain rows
    thin_read: Amount = 1  # where its pixels are shorter than a burst
    flat_write: Amount = 1
    transpose: Amount = 0  # added, for each `output_block` of channels that stay last
    wide_stride: Amount = 0  # added for the input of a layer whose stride is over 3


class VendorStep(_Figures):
    """From the time that the vendor's compiler simulates to that on silicon."""

    call_ms: Amount = 0
    scale: Rate = 1
    error_band: tuple[Rate, Rate] | None = None

    @property
    def scaling(self) -> str:
        """What to add to the words for the compiler's figure."""
        return "" if self.scale == 1 else f", times {self.scale:g} for this board"


class Energy(_Figures):
    """Picojoules. The defaults are assumed, and only their ratios are to be trusted."""

    mac_pj: Amount = 0.25
    element_pj: Amount = 0.5
    sram_byte_pj: Amount = 2
    dram_byte_pj: Amount = 50


class Engine(_Figures):
    name: str = "NPU"
    clock_mhz: Rate
    macs_per_cycle: Rate  # at 8 bits; by default, one for each cell of the array
    elements_per_cycle: Rate  # for work that is not a product
    conversion_passes: Rate = 1  # how many such passes a change of width takes
    bandwidth_gb_s: Rate
    call_ms: Amount = 0.0  # the fixed cost of handing it work
    layer_cycles: Amount = 0.0  # the fixed cost of starting a layer
    group_cycles: Amount = 0.0  # and of each further image, group or block of depthwise channels
    array: MacArray = MacArray()
    dataflow: Literal["weight-stationary", "output-stationary"] = "weight-stationary"
    double_buffering: bool = True
    channel_block: Count = 1  # tensors are stored with a multiple of this many channels
    pixel_block: Count = 1  # and images with a multiple of this many rows and columns
    # The pixels and channels that a layer makes at once, where the SRAM does not decide that.
    output_block: tuple[Count, Count] | None = None
    stripe_rows: Count | None = None  # where chains of layers run on row tiles that stay in SRAM
    depthwise_macs_per_cycle: Rate | None = None  # where a unit of their own runs those layers
    fuses: tuple[str, ...] = ()  # operators that are applied to a product's results as they leave
    speed: Speed = Speed()
    passes: Passes = Passes()
    transfers: Transfers = Transfers()
    energy: Energy = Energy()
    vendor_step: VendorStep = VendorStep()
    error_band: tuple[Rate, Rate] | None = None  # silicon's time over the estimate

    @model_validator(mode="before")
    @classmethod
    def _rate_of_array(cls, values: Any) -> Any:
        array = values.get("array") if isinstance(values, dict) else None
        if not isinstance(array, dict):
            return values
        cells = 1
        for size in array.values():
            cells *= size if isinstance(size, int) and size > 0 else 1
        return {"macs_per_cycle": cells, **values}
