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


class Energy(_Figures):
    """Picojoules. The defaults are assumed, and only their ratios are to be trusted."""

    mac_pj: Amount = 0.25
    element_pj: Amount = 0.5
    sram_byte_pj: Amount = 2
    dram_byte_pj: Amount = 50


class Engine(_Figures):
    name: str
    clock_mhz: Rate
    macs_per_cycle: Rate  # at 8 bits; by default, one for each cell of the array
    elements_per_cycle: Rate  # for work that is not a product
    conversion_passes: Rate = 1  # how many such passes a change of width takes
    bandwidth_gb_s: Rate
    call_ms: Amount = 0.0  # the fixed cost of handing it work
    layer_cycles: Amount = 0.0  # the fixed cost of starting a layer
    array: MacArray = MacArray()
    dataflow: Literal["weight-stationary", "output-stationary"] = "weight-stationary"
    double_buffering: bool = True
    channel_block: Count = 1  # tensors are stored with a multiple of this many channels
    depthwise_macs_per_cycle: Rate | None = None  # where a unit of their own runs those layers
    fuses: tuple[str, ...] = ()  # operators that are applied to a product's results as they leave
    speed: Speed = Speed()
    energy: Energy = Energy()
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
