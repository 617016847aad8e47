"""Finding the heat maps of CenterNet and CenterPoint among the outputs."""

from camshaft.data.postprocess.seen import Seen, cut, named
from camshaft.data.postprocess.settings import Postprocess
from camshaft.results.decoder import Columns, Decoder, Head

_HEAT = "hm|heat|cls|class|score"


def centernet(settings: Postprocess, seen: Seen) -> Decoder:
    """A heat map, sizes and perhaps offsets: apart, or as channels in that order."""
    grids, found = zip(*seen.maps(settings.strides), strict=True)
    tables = list(found)
    if len(tables) == 1 and (count := settings.classes or tables[0].width - 4) > 0:
        starts = range(count, tables[0].width - 1, 2)
        tables = [cut(tables[0], 0, count), *(cut(tables[0], start, 2) for start in starts)]
    # Few cells hold an object, so a heat map is lower than any other, and than its pooled copy.
    heat = min(named(tables, _HEAT), key=lambda x: seen.values(x).mean())
    pairs = [x for x in tables if x.width == 2 and x is not heat]
    if len(set(grids)) > 1 or len(pairs) not in (1, 2):
        raise seen.misfit(
            "CenterNet has a heat map, and two channels each of sizes and offsets, on one grid",
            "Check 'kind', or set 'outputs'.",
        )
    sizes = max(named(pairs, "wh|size"), key=lambda x: seen.values(x).max())
    stride = seen.stride_of(grids[0], settings.strides) or 1
    head = Head(
        grid=grids[0],
        values=heat,
        boxes=sizes,
        offsets=next((x for x in pairs if x is not sizes), None),
        unit=(stride, stride),
    )
    return _of_peaks(settings, seen, [head])


def centerpoint(settings: Postprocess, seen: Seen) -> Decoder:
    """A heat map and offsets for each group of classes, on a grid over the ground."""
    if not settings.range:
        raise seen.misfit(
            "the model does not say which ground its grid covers",
            "Set 'range' to the least x and y and the most, such as [-51.2, -51.2, 51.2, 51.2].",
        )
    shapes = {name: shape for name, shape in seen.shapes.items() if len(shape) == 3}
    first = all(shape[0] <= shape[2] for shape in shapes.values())  # the channels
    cells = range(1, 3) if first else range(2)
    tables = [seen.table(name, shape, cells) for name, shape in shapes.items()]
    heats, offsets = named(tables, _HEAT), named(tables, "reg|offset")
    if settings.outputs and len(heats) == len(tables):
        heats, offsets = tables[::2], tables[1::2]
    elif len(offsets) == len(tables):
        offsets = []
    unclear = len(heats) == len(tables) > 1 or len(offsets) not in (0, len(heats))
    if not heats or unclear or any(x.width < 2 for x in offsets):
        raise seen.misfit(
            "it is not clear which outputs are heat maps",
            "Set 'outputs' to each heat map, followed by its offsets.",
        )
    left, near, right, far = settings.range
    heads: list[Head] = []
    for position, heat in enumerate(heats):
        rows, columns = shapes[heat.output][cells.start : cells.stop]
        heads.append(
            Head(
                grid=(rows, columns),
                values=heat,
                offsets=cut(offsets[position], 0, 2) if offsets else None,
                unit=((right - left) / columns, (far - near) / rows),
                origin=(left, near),
                first_class=sum(head.values.width for head in heads),
            )
        )
    return _of_peaks(settings, seen, heads)


def _of_peaks(settings: Postprocess, seen: Seen, heads: list[Head]) -> Decoder:
    heats: list[Columns] = [head.values for head in heads]
    logits = not all(seen.are_shares(heat).all() for heat in heats)
    activation = settings.activation or ("sigmoid" if logits else "none")
    return Decoder(kind=settings.kind, heads=tuple(heads), coding="peaks", activation=activation)
