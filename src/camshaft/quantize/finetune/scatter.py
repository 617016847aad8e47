"""The covariance of a layer's 8-bit inputs, by integer products, which are several times faster."""

from itertools import pairwise

import numpy as np
import torch

from camshaft.ir import Array

INT32_ROWS = 1 << 15  # whose sums of products cannot overflow
LEAST_INPUTS, BANDS = 256, 4


def has_fast_scatter(patches: Array) -> bool:
    """Whether it pays. With no hardware for them, PyTorch's integer products are far slower."""
    suits = patches.dtype == np.int8 and patches[0].size >= LEAST_INPUTS
    return suits and bool(torch.cpu._is_vnni_supported())


def scatter_of(patches: Array) -> Array:
    """The sums of products about the means, of int8 patches [row, ...]."""
    rows = patches.reshape(len(patches), -1)
    total = np.zeros((rows.shape[1], rows.shape[1]))
    ends = np.linspace(0, len(total), BANDS + 1).astype(int)
    for part in torch.from_numpy(rows).tensor_split(-(-len(rows) // INT32_ROWS)):
        columns = part.T.contiguous()
        for start, stop in pairwise(ends):
            total[start:stop, :stop] += torch._int_mm(columns[start:stop], columns[:stop].T).numpy()
    for start, stop in pairwise(ends):
        total[:start, start:stop] = total[start:stop, :start].T
    sums = rows.sum(axis=0, dtype=np.float64)
    total -= np.outer(sums, sums / len(rows))
    return total
