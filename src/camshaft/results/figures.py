"""What every record is, and how a figure says where it came from."""

from typing import Literal, TypeAlias

from pydantic import BaseModel, ConfigDict

Source: TypeAlias = Literal["measured", "vendor-estimate", "model-estimate"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Latency(Record):
    """One inference, fallbacks included. `cycles` are the accelerator's alone."""

    ms: float
    cycles: int | None
    source: Source
    method: str
    fallback_ms: float = 0.0
    uncosted: int = 0  # kernels that `cycles` leaves out, and `ms` has by our estimate
