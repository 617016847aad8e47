"""What an input looked like in calibration, against which a deployed program checks each frame."""

from camshaft.results.figures import Record


class Figures(Record):
    """Of the values that are watched in one frame, or the worst of each over several frames."""

    at_low: float  # shares of the values that lie at an end of the range, or beyond it
    at_high: float
    at_either: float
    at_both: float  # the lesser of the first two
    contrast: float  # the mean difference of far pixels, as a share of the range
    roughness: float  # that of neighbours over that of far pixels, which is 1 for noise


class Saturation(Record):
    """An image has a range for each channel, along `axis`. Any other input has one range."""

    input: str
    axis: int | None
    low: tuple[float, ...]
    high: tuple[float, ...]
    padding: tuple[float, ...] | None  # a letterbox's value, which is not counted
    samples: int
    worst: Figures
