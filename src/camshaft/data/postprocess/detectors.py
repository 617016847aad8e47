"""Finding a detector's boxes and scores among its outputs, and how they are coded."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from camshaft.data.postprocess.seen import PYRAMIDS, STRIDES, Seen, cut, named
from camshaft.data.postprocess.settings import YOLOS, Postprocess
from camshaft.data.preprocess import Size
from camshaft.results.decoder import Activation, Coding, Columns, Decoder, Head

USUAL_ANCHORS = [[10, 13, 16, 30, 33, 23], [30, 61, 62, 45, 59, 119], [116, 90, 156, 198, 373, 326]]
_RAW: dict[str, Coding] = {"yolox": "yolox", "yolov5": "yolov5", "yolov8": "distances"}
_BINS = 16  # of YOLOv8's distribution for each side; YOLOv6 has one more
# By a row's width, where its box, score and class start: as Ultralytics, Paddle and YOLOv7 have it.
_FINISHED = ((6, 0, 4, 5), (6, 2, 1, 0), (7, 1, 6, 5))
_MOST_FINISHED = 1000
_MOST_OFFSET = 6  # in cells, from a sure candidate to its box's centre
_BEST = 8  # candidates of each sample


def detector(settings: Postprocess, seen: Seen) -> Decoder:
    return _Reader(settings, seen).decoder()


@dataclass(frozen=True)
class _Reader:
    """Shapes say where the values are. Where exports differ only in what those mean, the values
    decide, and without clear evidence it is the kind's usual export.
    """

    settings: Postprocess
    seen: Seen

    def decoder(self) -> Decoder:
        groups = self._lists() or self._maps()
        if not groups:
            raise self._misfit("no output holds boxes")
        heads = [self._head(grid, tables) for grid, tables in groups]
        activation, background = self._activation(heads)
        finished = heads[0].classes is not None
        raw = not finished and self.settings.kind in YOLOS and self._is_raw(heads)
        if self.settings.boxes == "raw" and not raw:
            raise self._misfit("these boxes are not those of a raw head", "Remove 'boxes'.")
        coding = _RAW[self.settings.kind] if raw else self._coding(heads)
        return Decoder(
            kind=self.settings.kind,
            heads=self._on_grids(heads) if raw else self._with_unit(heads),
            coding=coding,
            activation=activation,
            background=background,
            nms_iou=0.65 if self.settings.kind in YOLOS and not finished else 1,
        )

    def _misfit(self, problem: str, remedy: str = "Check 'kind', or set 'outputs'.") -> Exception:
        return self.seen.misfit(f'for kind = "{self.settings.kind}", {problem}', remedy)

    @property
    def _anchors(self) -> int:
        """In each cell."""
        given = self.settings.anchors
        return len(given[0]) // 2 if given else 3 if self.settings.kind == "yolov5" else 1

    def _pyramid(self, rows: int, anchors: int) -> dict[int, Size]:
        return self.seen.levels(rows, anchors, [x] if (x := self.settings.strides) else PYRAMIDS)

    def _lists(self) -> list[tuple[Size, list[Columns]]]:
        """The plain lists, by length. Maps beside them are masks, or the same boxes once more."""
        maps = {table.output for _, table in self.seen.maps(self.settings.strides)}
        shapes = {k: [x for x in v if x > 1] for k, v in self.seen.shapes.items() if k not in maps}
        shapes = {name: shape for name, shape in shapes.items() if len(shape) in (1, 2)}
        lengths = {prod(x) // 4 for x in shapes.values() if len(x) == 2 and 4 in x}
        groups: dict[int, list[Columns]] = {}
        for name, shape in shapes.items():
            axis = self._row_axis(shape, lengths)
            table = self.seen.table(name, shape, range(axis, axis + 1))
            groups.setdefault(table.rows, []).append(table)
        wide = [(n, x) for n, x in sorted(groups.items())[::-1] if max(y.width for y in x) >= 4]
        return [((1, rows), tables) for rows, tables in wide]

    def _row_axis(self, shape: Sequence[int], lengths: Collection[int]) -> int:
        """`lengths` are those of the lists of boxes. A row's width can fit a pyramid by chance."""

        def rank(axis: int) -> tuple[int, ...]:
            size, kind = shape[axis], self.settings.kind
            if kind not in YOLOS:
                return size in lengths, -axis
            strides = tuple(self._pyramid(size, self._anchors)) if size > 2 * _BINS else ()
            turned = axis if kind == "yolov8" else -axis
            return strides == PYRAMIDS[0], bool(strides), size in lengths, size, turned

        return max(range(len(shape)), key=rank)

    def _maps(self) -> list[tuple[Size, list[Columns]]]:
        groups: dict[Size, list[Columns]] = {}
        for grid, table in self.seen.maps(self.settings.strides):
            anchors, cells, width = table.shape
            if anchors == 1 and self._anchors > 1:
                if width % self._anchors:
                    raise self._misfit(f"{width} channels are not {self._anchors} anchors' values")
                width //= self._anchors
                steps = width * table.steps[2], *table.steps[1:]
                update = {"shape": (self._anchors, cells, width), "steps": steps}
                table = table.model_copy(update=update)
            groups.setdefault(grid, []).append(table)
        return sorted(groups.items(), reverse=True)

    def _head(self, grid: Size, tables: list[Columns]) -> Head:
        head = self._joined(grid, *tables) if len(tables) == 1 else self._apart(grid, tables)
        if head.classes:
            return head
        # Mask coefficients and key points follow the scores, and leave 0..1.
        shares = [*self.seen.are_shares(head.values), False].index(False)
        count = self.settings.classes or (self.settings.kind in YOLOS and shares)
        if count > head.values.width:
            raise self._misfit(f"there are only {head.values.width} classes", "Check 'classes'.")
        return head.model_copy(update={"values": cut(head.values, 0, count or None)})

    def _joined(self, grid: Size, table: Columns) -> Head:
        kind, dense = self.settings.kind, self._pyramid(table.rows, self._anchors)
        few = grid[0] == 1 and not dense and table.rows <= _MOST_FINISHED
        if few and (head := self._finished(grid, table)):
            return head
        # Ultralytics' newer YOLOv5 has the head of YOLOv8.
        newer = kind == "yolov5" and table.steps[1] == 1 and self._pyramid(table.rows, 1)
        objectness = cut(table, 4, 1) if kind in ("yolox", "yolov5") and not newer else None
        boxes = cut(table, 0, 4 * self._bins(table))
        if table.width <= (start := boxes.width + bool(objectness)):
            raise self._misfit(f"'{table.output}' has too few values for a box and its scores")
        return Head(grid=grid, boxes=boxes, values=cut(table, start), objectness=objectness)

    def _finished(self, grid: Size, table: Columns) -> Head | None:
        """For rows that each name their class. Masks' coefficients may follow."""
        for width, box, score, number in _FINISHED:
            scores, classes = cut(table, score, 1), cut(table, number, 1)
            if table.width < width or not self.seen.are_classes(classes):
                continue
            fits = table.width == width or self.seen.values(classes).max() > 1
            if fits and self.seen.are_shares(scores).all():
                return Head(grid=grid, boxes=cut(table, box, 4), values=scores, classes=classes)
        return None

    def _bins(self, table: Columns) -> int:
        """For each side of a box. Their logits lie about zero, and those of classes far under."""
        if self.settings.kind != "yolov8" or table.width <= 4 * _BINS:
            return 1
        if classes := self.settings.classes:
            return _BINS if table.width - classes == 4 * _BINS else 1
        middle = cut(table, 4, 4 * _BINS - 4)
        scores = self.seen.are_shares(middle)[0] or self.seen.values(middle).mean() < -3
        return 1 if scores else _BINS

    def _apart(self, grid: Size, tables: list[Columns]) -> Head:
        kind, seen = self.settings.kind, self.seen
        singles = [x for x in tables if x.width == 1]
        whole = [x for x in singles if grid[0] == 1 and seen.are_classes(x)]
        widths = (4, 4 * _BINS, 4 * _BINS + 4) if kind == "yolov8" else (4,)
        boxes = [x for x in tables if x.width in widths or (x.width == 5 and whole)]
        if not boxes:
            raise self._misfit("no output holds boxes")
        box = max(
            named(boxes, "box|reg|det"),
            key=lambda x: (kind == "detr" and seen.are_shares(x).all(), seen.values(x).mean()),
        )
        wide = named([x for x in tables if x.width > 1 and x is not box], "logit|score|cl|conf")
        if whole and (box.width == 5 or len(singles) > 1):
            classes = max(named(whole, "label|class"), key=lambda x: seen.values(x).max())
            others = [cut(box, 4)] if box.width == 5 else [x for x in singles if x is not classes]
            scores = named(others, "score|conf")[0]
            return Head(grid=grid, boxes=cut(box, 0, 4), values=scores, classes=classes)
        if len(wide) > 1 or not (wide or singles):
            raise self._misfit("it is not clear which output holds the scores", "Set 'outputs'.")
        scores, *others = wide + singles  # in a YOLOv8, another is only the sum of the scores
        objectness = others[0] if others and kind in ("yolox", "yolov5") else None
        return Head(grid=grid, boxes=box, values=scores, objectness=objectness)

    def _activation(self, heads: Sequence[Head]) -> tuple[Activation, bool]:
        """With whether the last class is "no object", as it is in most rows of the first DETRs."""
        given, scores = self.settings.activation, heads[0].values
        logits = not all(self.seen.are_shares(head.values).all() for head in heads)
        background = given == "softmax"
        if self.settings.kind == "detr" and scores.width > 1 and given in (None, "none"):
            values = self.seen.values(scores)
            mostly_last = (values.argmax(axis=2) == scores.width - 1).mean() > 0.5
            background = bool(
                mostly_last and np.median(values[..., -1]) > 0
                if logits
                else np.allclose(values.sum(axis=2), 1, atol=0.1)
            )
        return given or (
            "none" if not logits else "softmax" if background else "sigmoid"
        ), background

    def _boxes(self, heads: Sequence[Head]) -> np.ndarray:
        return np.hstack([self.seen.values(head.boxes) for head in heads if head.boxes])

    def _is_raw(self, heads: Sequence[Head]) -> bool:
        """Whether the boxes are still relative to their cells."""
        settings, boxes = self.settings, self._boxes(heads)
        if settings.boxes or settings.normalized is not None or boxes.shape[2] > 4:
            return settings.boxes == "raw" or boxes.shape[2] > 4
        scores = np.hstack([self.seen.values(x.objectness or x.values).max(axis=2) for x in heads])
        best = np.take_along_axis(boxes, np.argsort(-scores)[:, :_BEST, None], axis=1)
        if best[..., :2].max() > (2 * _BINS if settings.kind == "yolov8" else _MOST_OFFSET):
            return False
        if not (levels := self._levels(heads[0])):
            return settings.kind == "yolox" or bool((best[..., 2:] < 0).any())
        if self._follows_cells(boxes[:, : heads[0].values.rows], levels):
            return False
        varied = len(np.unique(boxes[0], axis=0)) > boxes.shape[1] / 2
        if settings.kind == "yolov8":
            return heads[0].grid[0] > 1 or bool(varied and boxes.max() > 2)
        return settings.kind == "yolox" or heads[0].grid[0] > 1 or varied or bool(settings.anchors)

    def _follows_cells(self, boxes: np.ndarray, levels: dict[int, Size]) -> bool:
        """Whether each box lies about as far down as its cell, wherever the anchors' axis is."""
        downs = [np.arange(rows).repeat(columns) / rows for rows, columns in levels.values()]
        anchors, found = boxes.shape[1] // sum(map(len, downs)), boxes[..., 1].mean(axis=0)
        orders = (np.hstack([spread(x, anchors) for x in downs]) for spread in (np.tile, np.repeat))
        return bool(found.std()) and any(
            np.corrcoef(x, found)[0, 1] > 0.7 for x in orders if x.any()
        )

    def _levels(self, head: Head) -> dict[int, Size]:
        """The grids that a head's rows run over."""
        strides, rows = self.settings.strides, head.values.rows
        if head.grid[0] > 1:
            return {self.seen.stride_of(head.grid, strides) or 0: head.grid}
        alone = [[stride] for stride in strides or STRIDES]
        return self._pyramid(rows, self._anchors) or self.seen.levels(rows, self._anchors, alone)

    def _on_grids(self, heads: Sequence[Head]) -> tuple[Head, ...]:
        found = [level for head in heads for level in self._by_level(head)]
        if self.settings.kind != "yolov5":
            return tuple(found)
        given, count = self.settings.anchors or (), found[0].values.shape[0]
        if len(given) != len(found) or len(given[0]) != 2 * count:
            raise self._misfit(
                "raw heads need their anchors, which the model does not hold",
                f"Set 'anchors' to {count} widths and heights for each of the strides "
                f"{[int(x.unit[0]) for x in found]}. Those of YOLOv5 on COCO are {USUAL_ANCHORS}.",
            )
        pairs = (tuple(zip(level[::2], level[1::2], strict=True)) for level in given)
        return tuple(x.model_copy(update={"anchors": y}) for x, y in zip(found, pairs, strict=True))

    def _by_level(self, head: Head) -> Iterator[Head]:
        if not (levels := self._levels(head)):
            raise self._misfit(
                f"{head.values.rows} rows are not the cells of the strides",
                "Set 'strides', or boxes = \"centre\" if the model decodes its boxes itself.",
            )
        first = 0
        for stride, grid in levels.items():
            update: dict[str, object] = {"grid": grid, "unit": (float(stride), float(stride))}
            for name in ("values", "boxes", "objectness") if head.grid[0] == 1 else ():
                if table := getattr(head, name):
                    _, row, column = table.steps
                    update[name] = table.model_copy(
                        update={
                            "shape": (self._anchors, prod(grid), table.width),
                            "steps": (prod(grid) * row, row, column),
                            "offset": table.offset + first * row,
                        }
                    )
            first += self._anchors * prod(grid)
            yield head.model_copy(update=update)

    def _coding(self, heads: Sequence[Head]) -> Coding:
        """Corners are in order in every row, but a centre is often more than the size after it."""
        if self.settings.boxes in ("centre", "corners"):
            return self.settings.boxes
        boxes = np.unique(self._boxes(heads).reshape(-1, 4), axis=0)
        ordered = (boxes[:, 2:] >= boxes[:, :2]).all(axis=1).mean()
        if heads[0].classes:
            return "corners" if ordered > 0.7 else "centre"
        return "corners" if ordered > 0.9 and len(boxes) >= 2 * _BEST else "centre"

    def _with_unit(self, heads: Sequence[Head]) -> tuple[Head, ...]:
        settings, boxes, told = self.settings, self._boxes(heads), self.seen.told_size
        normalized = settings.normalized
        if normalized is None:
            # A box may be several times as large as the image.
            most = max(2, max(self.seen.size or (0,)) / 16)
            normalized = boxes[..., :2].max() < 2 and boxes.max() < most
        unit = 1.0, 1.0
        if normalized or told:
            if not self.seen.size:
                raise self._misfit("the boxes are shares of an image, but no input takes one")
            height, width = (side / (1 if normalized else told or 1) for side in self.seen.size)
            unit = width, height
        elif settings.kind == "centernet" and self.seen.size:  # its own decoding gives cells
            in_cells = boxes[..., :2].max() < max(self.seen.size) / 4 + 1
            unit = (float(settings.strides[0] if settings.strides else 4 if in_cells else 1),) * 2
        return tuple(head.model_copy(update={"unit": unit}) for head in heads)
