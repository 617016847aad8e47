"""Many timed inferences, as the fields of a Log."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from camshaft.results.measurement import Span


def timings(times_ms: Sequence[float], span: Span, what: str) -> dict[str, Any]:
    """The median, as the first inferences also power the accelerator up."""
    return {
        "samples": len(times_ms),
        "latency_ms": float(np.median(times_ms)),
        "p99_latency_ms": float(np.percentile(times_ms, 99)),
        "max_latency_ms": max(times_ms),
        "span": span,
        "method": f"the median of {what}",
    }
