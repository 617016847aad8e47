"""Memory as the C kernels want it."""

import numpy as np

ALIGNMENT = 64  # also the slack that kernels may read past the end of an operand


def aligned_bytes(size_bytes: int) -> np.ndarray:
    """Zeros that start at a multiple of ALIGNMENT."""
    room = np.zeros(size_bytes + ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % ALIGNMENT :][:size_bytes]
