"""Fitting a plan's weights. They are kept in the cache, as fitting is the slow part of a search."""

import hashlib
import io
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from camshaft import cache
from camshaft.flow.context import Context
from camshaft.flow.job import Inputs
from camshaft.ir import Graph, Node, build, ops, quantized, remap
from camshaft.ir.digest import digest
from camshaft.quantize.convert import Converted
from camshaft.quantize.quantizer import PrecisionPlan, Quantizer
from camshaft.quantize.refit import Fitter, Track, refit, untracked

NAMESPACE = "weights"


def fits_weights(context: Context, plan: PrecisionPlan) -> bool:
    """Whether to round by the Hessian. A quick build does so only for narrow or sparse weights."""
    return bool(context.model.effort.precisions or plan.weight_bits or plan.sparse)


def with_biases_corrected(context: Context, quantizer: Quantizer, converted: Converted) -> Graph:
    job = context.job
    inputs = job.fitting(context.model.effort.bias_samples, "Running the float model")
    return refit(quantizer.graph, converted, inputs, weights=False, track=job.progress.track)


def fitter_for(context: Context, quantizer: Quantizer, first: PrecisionPlan) -> Fitter:
    """Later plans share work with the `first`. Nothing is run yet."""
    return Fitter(quantizer.graph, _inputs(context), quantizer.convert(first))


def fit(context: Context, fitter: Fitter, quantizer: Quantizer, plan: PrecisionPlan) -> Graph:
    """Quantizes by a plan, and rounds the weights by the Hessian."""
    job, inputs, converted = context.job, _inputs(context), quantizer.convert(plan)
    graphs = [fitter.graph, fitter.first.graph, converted.graph]
    teacher, first, own = map(digest, graphs)
    converted = fitter.first if own == first else converted
    seen = hashlib.sha256(b"".join(job.seen[entry.index] for entry in inputs.samples.entries))
    sparse = [layer in plan.sparse for layer in quantizer.layers]
    key = cache.code_hash(), teacher, first, own, seen.hexdigest(), sparse, inputs.grainy
    if (content := cache.read(key, NAMESPACE)) is None:
        if context.cluster:
            remote = Fitter(fitter.graph, list(inputs), fitter.first)
            with job.progress.doing("Rounding weights on the cluster"):
                content = context.cluster.call(graphs, _fitted, remote, converted, plan.sparse)
        else:
            content = _fitted(fitter, converted, plan.sparse, job.progress.track)
        cache.write(key, content, NAMESPACE)
    return _restored(converted.graph, content)  # always, so that a resumed build is the same build


def _inputs(context: Context) -> Inputs:
    inputs = context.job.fitting(context.model.effort.rounding_samples, "Running the float model")
    return replace(inputs, grainy=not context.backend.exact)


def _fitted(
    fitter: Fitter, converted: Converted, sparse: Collection[Node], track: Track = untracked
) -> bytes:
    """The new weights and biases, as an .npz file."""
    graph = fitter.fit(converted, sparse, track)
    arrays = {}
    pairs = zip(converted.graph.operations, graph.operations, strict=True)
    for place, (old, new) in enumerate(pairs):
        if isinstance(new.op, ops.Conv | ops.ConvTranspose) and old.inputs[2] is not new.inputs[2]:
            for index in (1, 2):
                arrays[f"{place}.{index}"] = new.inputs[index].value
                arrays[f"{place}.{index}.scale"] = new.inputs[index].element.scales()
    np.savez(file := io.BytesIO(), allow_pickle=False, **arrays)
    return file.getvalue()


def _restored(rough: Graph, content: bytes) -> Graph:
    places = {node: place for place, node in enumerate(rough.operations)}

    def fitted(node: Node, old: Node) -> Node:
        if f"{places.get(old)}.1" not in arrays:
            return node
        x, *constants = node.inputs
        return node.on(x, *(kept(y, f"{places[old]}.{i}") for i, y in enumerate(constants, 1)))

    def kept(constant: Node, name: str) -> Node:
        old = constant.element
        element = quantized(old.dtype, arrays[f"{name}.scale"], old.zero_point, old.bits)
        return build.constant(arrays[name], element)

    with np.load(io.BytesIO(content)) as file:
        arrays = dict(file)
    return remap(rough, fitted)
