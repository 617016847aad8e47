"""The anchors of raw YOLOv5 heads, from the model that they were cut out of."""

from contextlib import suppress

import numpy as np
from scipy import special

from camshaft.data.postprocess.resolving import resolve
from camshaft.data.postprocess.seen import Seen
from camshaft.data.postprocess.settings import Postprocess
from camshaft.errors import InputError
from camshaft.results.decoder import Decoder

_MOST_LEVELS = 5


def with_anchors(settings: Postprocess, cut: Seen, whole: Seen) -> Postprocess:
    """A decoded size is its anchor times the raw one. Unless that holds, nothing is added."""
    for levels in range(1, _MOST_LEVELS + 1):
        with suppress(InputError):
            raw = resolve(settings.model_copy(update={"anchors": ((1.0,) * 6,) * levels}), cut)
            anchors = _ratios(raw, cut, resolve(Postprocess(kind="yolov5"), whole), whole)
            return settings.model_copy(update={"anchors": anchors})
    return settings


def _ratios(
    raw: Decoder, cut: Seen, decoded: Decoder, whole: Seen
) -> tuple[tuple[float, ...], ...] | None:
    final = decoded.heads[0]
    rows = [head.values.rows for head in raw.heads]
    if not final.boxes or (decoded.coding, final.values.rows) != ("centre", sum(rows)):
        return None
    sizes, found = whole.values(final.boxes)[0, :, 2:] * final.unit, []
    for head, own in zip(raw.heads, np.split(sizes, np.cumsum(rows)[:-1]), strict=True):
        assert head.boxes
        values = cut.values(head.boxes)[0, :, 2:]
        factors = (2 * (special.expit(values) if raw.activation == "sigmoid" else values)) ** 2
        own, factors = (x.reshape(3, -1, 2) for x in (own, factors))
        anchors = own.sum(axis=1, keepdims=True) / factors.sum(axis=1, keepdims=True)
        if not np.allclose(factors * anchors, own, rtol=0.01, atol=0.1):
            return None
        found.append(tuple(anchors.round(3).ravel().tolist()))
    return tuple(found)
