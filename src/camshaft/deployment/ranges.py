"""What a deployed model's range check goes by."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from camshaft.bundle.probe import stored_samples
from camshaft.config import validate
from camshaft.data import InputSpec, Preprocess
from camshaft.data.saturation import Watcher
from camshaft.results import Manifest, Port
from camshaft.results.saturation import Saturation
from camshaft.runtime import Buffer


def saturation_of(
    folder: Path, manifest: Manifest, inputs: Sequence[Buffer], ports: Sequence[Port]
) -> dict[str, Saturation]:
    """The manifest's records. Without them, the ports' ranges and the bundle's own few samples.

    A build that had no calibration holds random samples, so only an image of a known range is
    checked there.
    """
    if manifest.saturation is not None:
        return {x.input: x for x in manifest.saturation}
    ranges = {x.source: _range(x) for x in ports if np.dtype(x.dtype).kind in "iu"}
    specs = [InputSpec(x.name, x.shape, np.dtype(x.dtype)) for x in inputs]
    preprocess = validate(Preprocess, manifest.preprocess, str(folder))
    given = [x for x in specs if x.name not in {*(manifest.state or ()), *preprocess.fill}]
    watcher = Watcher(given, preprocess, manifest.from_images or manifest.camera is not None)
    records = watcher.assumed(stored_samples(folder, manifest, [x.name for x in specs]), ranges)
    if "calibration" not in manifest.origin.sha256:
        records = tuple(x for x in records if x.axis and (watcher.from_images or x.input in ranges))
    return {x.input: x for x in records}


def _range(port: Port) -> tuple[float, float]:
    limits = np.iinfo(port.dtype)
    low, high = (np.array([limits.min, limits.max], float) - port.zero_point) * port.scale
    return low, high
