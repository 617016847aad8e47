"""The score of one class, or of one slice of the validation set."""

from camshaft.results.figures import Record


class Subscore(Record):
    name: str
    key: str | None  # of its entry under [slices]; None for a class of the whole set
    cases: int  # objects for a detector, and otherwise samples
    samples: int  # that hold a case, and are independent of each other
    ample: bool  # whether those are enough to prove anything
    reference: float
    result: float
    drop: float
    interval: tuple[float, float]  # of the drop on fresh samples: a one-sided 90% bound each
    resolution: float  # the upper bound that even a build which loses nothing would get
    max_drop: float | None = None
