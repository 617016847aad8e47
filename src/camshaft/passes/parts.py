"""Finding the parts of a model's outputs, by the Concats that join them and by their statistics."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from camshaft.execute.deviation import Outputs
from camshaft.execute.parts import Part, span_of
from camshaft.execute.ranking import Ranking, rows_of, score_column
from camshaft.execute.unlike import Ranges, alike, kinds_of
from camshaft.ir import Array, Element, Graph, Node
from camshaft.passes import output_spans, simplify, split_outputs
from camshaft.passes.rankings import ranked_positions
from camshaft.passes.scores import full_scales, is_embedding


def parts_of(graph: Graph, samples: Sequence[Outputs]) -> list[Part]:
    """Divides the outputs into parts. `samples` are outputs of the source model."""
    ranked, scales = ranked_positions(graph), full_scales(graph)
    parts: list[Part] = []
    for name, output in split_outputs(simplify(graph)).outputs.items():
        joined = [Part(name, span) for _, span in output_spans(output)]
        if _is_real(output) and not is_embedding(output):
            values = np.stack([output.element.real(x[name]) for x in samples]).astype(np.float32)
            values = values.reshape(-1, *output.shape or (1,))
            ranges = Ranges.seen(values, scales[name])
            for positions in ranked:
                if name in positions:
                    ranges.pool_rows(positions[name])
            joined = list(_divided(joined, values, ranges, output.element))
        parts += joined
    rankings = [_ranking(positions, parts, graph, samples) for positions in ranked]
    return [
        replace(part, rankings=tuple(x for x in rankings if part.output in x.positions))
        for part in parts
    ]


def _is_real(output: Node) -> bool:
    return output.element.quantized or output.element.dtype.kind == "f"


def _divided(joined: list[Part], values: Array, ranges: Ranges, element: Element) -> Iterator[Part]:
    """Each part as its groups of like values, with their figures."""
    parts, shape = [], values.shape[1:]
    for part in joined:
        masks = alike(ranges, part.where(shape))
        parts += [Part(part.output, span_of(x), x) for x in masks] if len(masks) > 1 else [part]
    lanes = ranges.pooled([part.where(shape) for part in parts])
    for index, (part, kind) in enumerate(zip(parts, kinds_of(lanes), strict=True)):
        own = np.concatenate([part.of(sample).ravel() for sample in values])
        own = own[np.isfinite(own)]
        constant = not lanes.varies[index]
        if not own.size or (constant and part.mask is None):
            yield part
            continue
        variance = (
            np.square(own, dtype=np.float64).mean() if constant else own.var(dtype=np.float64)
        )
        yield replace(
            part,
            kind=int(kind),
            bounds=(float(lanes.low[index]), float(lanes.high[index])),
            variance=float(variance) / (element.tensor_scale**2 if element.quantized else 1) or 1.0,
            constant=constant,
        )


def _ranking(
    positions: Mapping[str, Array], parts: list[Part], graph: Graph, samples: Sequence[Outputs]
) -> Ranking:
    spreads = {name: np.zeros(graph.outputs[name].shape) for name in positions}
    for part in parts:
        if part.output in spreads and _is_real(graph.outputs[part.output]):
            own = spreads[part.output]
            own[part.where(own.shape)] = part.variance**0.5
    columns = rows_of(positions, spreads).max(axis=(0, 1))
    rows = np.concatenate([rows_of(positions, sample) for sample in samples])
    return Ranking(positions, columns, score_column(rows, columns))
