"""Lidar sweeps as KITTI and nuScenes store them: rows of float32, with no header."""

from pathlib import Path

import numpy as np

from camshaft import limits
from camshaft.errors import InputError

SWEEP_SUFFIXES = (".bin",)
_MOST_BYTES = 1 << 28
_FARTHEST_M = 10_000


def read_sweep(path: Path, columns: int | None) -> np.ndarray:
    """Rows of x, y, z and intensity. Unless `columns` is given, the values show their number."""
    try:
        limits.check_bytes(path, size := path.stat().st_size, _MOST_BYTES)
        values = np.fromfile(path, "<f4")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Make it readable.") from error
    counts = [columns] if columns else [5] if path.name.lower().endswith(".pcd.bin") else [5, 4]
    for count in counts:
        if size and size % (4 * count) == 0:
            rows = values.reshape(-1, count)
            rows = rows[np.isfinite(rows[:, :4]).all(axis=1)]  # a ray with no return
            near = np.abs(rows[:, :3]).max(initial=0) < _FARTHEST_M
            if len(rows) and near and (len(counts) == 1 or _is_usual(rows)):
                return np.asarray(rows[:, :4])
    raise InputError(
        f"{path} does not hold whole rows of {' or '.join(map(str, sorted(counts)))} float32 "
        "values that start with x, y, z and intensity. If it is not damaged, give the length of "
        "its rows as columns under [preprocess.pillars]."
    )


def _is_usual(rows: np.ndarray) -> bool:
    """With the wrong length of row, coordinates turn up as intensities and ring numbers."""
    rings = rows[:, 4:]
    return bool((rows[:, 3:] >= 0).all() and (rings == np.rint(rings)).all())
