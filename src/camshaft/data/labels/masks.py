"""The class of each pixel: files named as the samples are, or the rows of one array."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from camshaft.data.files import ARRAY_SUFFIXES, IMAGE_SUFFIXES, having, list_files, read_mask
from camshaft.data.labels.classes import open_label_array
from camshaft.data.labels.matching import match_in_order
from camshaft.data.labels.own_files import files_by_sample
from camshaft.data.samples import Samples
from camshaft.data.spill import Spill
from camshaft.errors import InputError
from camshaft.units import format_shape

VOID = 255
# The label ids that Cityscapes scores, in the order of their train ids.
_CITYSCAPES = {
    **{7: "road", 8: "sidewalk", 11: "building", 12: "wall", 13: "fence", 17: "pole"},
    **{19: "traffic light", 20: "traffic sign", 21: "vegetation", 22: "terrain", 23: "sky"},
    **{24: "person", 25: "rider", 26: "car", 27: "truck", 28: "bus", 31: "train"},
    **{32: "motorcycle", 33: "bicycle"},
}
_CITYSCAPES_IDS = 34
_LABEL_IDS, _TRAIN_IDS = "_labelids", "_labeltrainids"


class Planes:
    """Labels with a value for each pixel. `files` are those of a folder that may be such."""

    def __init__(
        self, path: Path, files: Sequence[Path], samples: Samples, column: str | None, what: str
    ) -> None:
        self.path, self.files, self._stack = path, {}, None
        self.indices = [entry.index for entry in samples.entries]
        self._decoded = Spill()
        if not path.is_dir():
            if path.suffix.lower() not in ARRAY_SUFFIXES:
                raise InputError(f"{path} holds no {what}s. Give a folder of them, or a .npy.")
            self._stack = open_label_array(path, column)
            match_in_order(samples, (*self._stack.shape, 0)[0], path, what)
            return
        own = {file.resolve() for file in files}
        if any(entry.path and entry.path.resolve() in own for entry in samples.entries):
            raise InputError(
                f"The {what}s in {path} are among the samples in {samples.source_name}. Keep them "
                "in folders apart."
            )
        self.files = files_by_sample(path, files, samples, what)

    def name(self, index: int) -> str:
        return f"{self.path}[{index}]" if self._stack else str(self.files[index])

    def _values(self, index: int, decode: Callable[[Path], np.ndarray]) -> np.ndarray:
        if self._stack:
            return self._stack[index]
        if (file := self.files[index]).suffix.lower() == ".npy":
            return open_label_array(file, None)[...]
        return self._decoded.get(index, lambda: decode(file))


class Masks(Planes):
    """Cityscapes' label ids become its train ids, unless they are wanted `as_stored`."""

    def __init__(
        self, path: Path, samples: Samples, column: str | None, *, as_stored: bool = False
    ) -> None:
        files = having((*IMAGE_SUFFIXES, ".npy"), list_files(path)) if path.is_dir() else []
        kinds = [_LABEL_IDS, _TRAIN_IDS] if as_stored else [_TRAIN_IDS, _LABEL_IDS]
        # Beside them lie colour images and instances. Train ids may have been made for some only.
        found = {kind: [x for x in files if _cityscapes_kind(x, kind)] for kind in kinds}
        kind = max(kinds, key=lambda kind: len(found[kind]))
        super().__init__(path, found[kind] or files, samples, column, "mask")
        usual = bool(found[kind]) and not as_stored
        self.class_names = [*_CITYSCAPES.values()] if usual else None
        self._decode = _as_train_ids if usual and kind == _LABEL_IDS else read_mask

    def read(self, index: int) -> np.ndarray:
        mask = self._values(index, self._decode)
        mask = mask.squeeze() if mask.ndim > 2 else mask
        if mask.ndim != 2 or (mask.dtype.kind == "f" and (mask != np.rint(mask)).any()):
            raise InputError(
                f"{self.name(index)} ({format_shape(mask.shape)}, {mask.dtype}) is not a mask. "
                "Give a whole class number for each row and column."
            )
        return mask.astype(np.int32)


def _cityscapes_kind(file: Path, kind: str) -> bool:
    return file.stem.lower().endswith((f"_gtfine{kind}", f"_gtcoarse{kind}"))


def _as_train_ids(file: Path) -> np.ndarray:
    mask, table = read_mask(file), np.full(_CITYSCAPES_IDS, VOID, np.uint8)
    if mask.max() >= _CITYSCAPES_IDS:
        raise InputError(
            f"{file} holds {mask.max()}, which is no label id of Cityscapes. If it holds train "
            "ids, end its name in _labelTrainIds."
        )
    table[[*_CITYSCAPES]] = range(len(_CITYSCAPES))
    return np.asarray(table[mask])
