"""What a build keeps for its report and for `compare`: where it came from, and its samples."""

from pydantic import ConfigDict

from camshaft.results.figures import Record


class Origin(Record):
    """What a build was made from. Paths are relative, as a bundle travels."""

    command: str  # for a shell or, where no flags can say it, in Python
    folder: str  # where to run it, in words
    recipe: str | None  # the text of the recipe file that the command names
    sha256: dict[str, str]  # of the model and, where given, calibration, validation and labels
    versions: dict[str, str]
    host: str


class View(Record):
    """One way to look at a sample or an output. It has an image, bars or a curve."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    title: str
    caption: str = ""
    picture: bytes | None = None  # JPEG
    bars: dict[str, float] = {}
    curve: tuple[float, ...] = ()


class WorstSample(Record):
    name: str
    scores: tuple[float, float] | None  # of this sample alone: the source model's, the build's
    snr_db: float  # of its worst output
    views: tuple[View, ...]


class Scored(Record):
    """A build on the samples that it was scored on.

    `resampled` holds how far its score moves on each draw of a seeded bootstrap. Builds with the
    same `pairing` had the same samples and the same draws, so their differences make a
    paired test.
    """

    pairing: str
    resampled: tuple[float, ...]
    worst: tuple[WorstSample, ...]
    chosen_by: str
