"""What fitting a target file to a board's measurements gave."""

from camshaft.results.figures import Record

LEAST_FOR_BAND = 9  # models: the range of so many errors holds a further one 8 times in 10


class RecalibratedBundle(Record):
    """Times of the engine and its call, without the fallbacks."""

    bundle: str
    measured_ms: float
    before_ms: float
    after_ms: float
    left_out_ms: float | None  # by a fit that saw no build of this model


class Recalibration(Record):
    file: str
    figures: dict[str, float | tuple[float, float] | None]  # by their keys in `[engine]`
    bundles: tuple[RecalibratedBundle, ...]
