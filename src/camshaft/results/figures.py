"""What every record is, and how a figure says where it came from."""

from typing import Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, computed_field

Source: TypeAlias = Literal["measured", "vendor-estimate", "model-estimate"]
PREPROCESS, DECODE = "preprocess", "decode"  # the host's stages around an inference
# Stages of their own in the program, which count as preprocessing. A number follows the last three.
RANGE_CHECK, INPUT, FILL, STATE = FEEDING = "range check", "input", "fill", "state"


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class StageLatency(Record):
    """One stage of a frame, under the name that the deployed program gives it."""

    name: str
    ms: float
    source: Source
    method: str
    max_ms: float | None = None


class Latency(Record):
    """One inference, fallbacks included. `cycles` are the accelerator's alone."""

    ms: float
    cycles: int | None
    source: Source
    method: str
    max_ms: float | None = None  # the longest of the runs, where the build timed them itself
    fallback_ms: float = 0.0
    uncosted: int = 0  # kernels and operators of unknown time, so that `ms` may be far too low
    call_ms: float = 0.0  # the part of `ms` that any model would pay
    band_ms: tuple[float, float] | None = None  # where silicon fell, for 8 in 10 unseen models
    energy_mj: float | None = None  # from assumed figures: good for ranking only
    stages: tuple[StageLatency, ...] = ()  # of a whole frame, for a build with a camera

    @property
    def around(self) -> list[StageLatency]:
        """The stages that are no part of the inference."""
        return [stage for stage in self.stages if stage.name in (PREPROCESS, DECODE)]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def frame_ms(self) -> float:
        """The inference with those stages. It is what a latency budget covers."""
        return self.ms + sum(stage.ms for stage in self.around)
