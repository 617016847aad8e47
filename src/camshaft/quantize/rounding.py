"""Rounding a layer's weights so that its output, not each weight, is nearest.

With H = L L' the covariance of the inputs, the output's error is |L' (w - q)|^2. L is triangular,
so rounding from the last weight to the first lets each one make up for those before it (GPTQ).
"""

import numpy as np

from camshaft.ir import Array
from camshaft.quantize.threads import one_thread
from camshaft.quantize.weights import to_steps

BLOCK = 64  # weights rounded between two matrix products; a multiple of 4, for sparsity


def rounding_order(variances: Array, sparse: bool) -> Array:
    """Inputs by rising variance: the strongest are rounded first, while most can still react."""
    run = 4 if sparse else 1
    order = np.argsort(variances.reshape(-1, run).sum(axis=1), kind="stable")
    return np.asarray((order[:, None] * run + np.arange(run)).ravel())


@one_thread()
def round_with_feedback(steps: Array, cholesky: Array, bits: int, sparse: bool) -> Array:
    """`steps` are weights [groups, in, out] in units of their scale; `cholesky` is L per group.

    With `sparse`, two of each four inputs get a zero: those whose loss is the least.
    """
    diagonal = np.diagonal(cholesky, axis1=1, axis2=2)
    feedback = (cholesky / diagonal[:, None, :]).swapaxes(1, 2)
    rounded, errors = np.zeros_like(steps), np.zeros_like(steps)
    kept = np.ones(steps.shape, bool)
    for start in reversed(range(0, steps.shape[1], BLOCK)):
        stop = min(start + BLOCK, steps.shape[1])
        wanted = steps[:, start:stop] + feedback[:, start:stop, stop:] @ errors[:, stop:]

        for i in reversed(range(start, stop)):
            first = i - 3 if sparse and i % 4 == 3 else i
            owed = feedback[:, first : i + 1, i + 1 : stop] @ errors[:, i + 1 : stop]
            now = wanted[:, first - start : i + 1 - start] + owed
            if first < i:
                loss = np.abs(now) * diagonal[:, first : i + 1, None]
                kept[:, first : i + 1] = loss.argsort(axis=1).argsort(axis=1) >= 2
            rounded[:, i] = to_steps(now[:, -1], bits) * kept[:, i]
            errors[:, i] = steps[:, i] - rounded[:, i]
    return rounded
