"""Where TensorRT's profile books the time of a DLA subgraph."""

from collections.abc import Iterable

from camshaft.results.measurement import MeasuredLayer

DLA, GPU = "DLA", "GPU"
REBOOKED = "A DLA subgraph has the time of the 'from nvm' rows that wait for it."


def rebooked(rows: Iterable[MeasuredLayer]) -> tuple[tuple[MeasuredLayer, ...], tuple[str, ...]]:
    """A subgraph's own row may time only its submission. Gives the rows, and a note if one moved.

    The GPU's fused subgraphs are also named `{ForeignNode[...]}`, but no copy from nvm follows.
    """
    layers, subgraph, moved = list(rows), None, False
    for place, row in enumerate(layers):
        if row.name.startswith("{") and row.name.endswith("}") and row.placement != GPU:
            subgraph = place
        elif row.name.endswith(" from nvm") and subgraph is not None and row.ms:
            ms = (layers[subgraph].ms or 0) + row.ms
            layers[subgraph] = layers[subgraph].model_copy(update={"ms": ms, "placement": DLA})
            layers[place], moved = row.model_copy(update={"ms": 0.0}), True
    return tuple(layers), (REBOOKED,) if moved else ()
