"""Mixed precision: the levels that a quantized graph could take, and the graph at each."""

from dataclasses import replace
from weakref import WeakKeyDictionary

from camshaft.flow import plans
from camshaft.flow.context import Context
from camshaft.flow.fits import fit, fits_weights, fitter_for, with_biases_corrected
from camshaft.flow.ledger import Checked
from camshaft.flow.ptq import Planned, plan_equalised
from camshaft.flow.quantized import Quantized, of_plan
from camshaft.ir import Graph, Node
from camshaft.ir.graph import ValueId
from camshaft.quantize import precision, rescales
from camshaft.quantize.noise import noise_of
from camshaft.quantize.precision import PrecisionLevel
from camshaft.quantize.quantizer import PrecisionPlan, Quantizer
from camshaft.quantize.refit import Fitter
from camshaft.report.tables import precision_in_words

_WIDE_FITTERS: WeakKeyDictionary[Quantizer, Fitter] = WeakKeyDictionary()


def wider(context: Context, planned: Planned) -> list[PrecisionLevel]:
    """The plan's own precision level, and then those with more at 16 bits and in FP16."""
    quantizer, backend = planned.quantizer, context.backend
    if 16 not in quantizer.rules.activation_bits:
        return [_level(planned)]
    free = quantizer.node_set - plans.pinned(context.job.recipe, quantizer).keys()
    allowed = plans.accepted(PrecisionPlan(quantizer.node_set), quantizer, backend).wide & free
    in_half = frozenset[Node]()
    if plans.mixes_fp16(context.job.recipe, backend.target):
        halved = PrecisionPlan(allowed, half=allowed - planned.plan.sparse)
        in_half = plans.accepted(halved, quantizer, backend).half
    found = precision.widenings(quantizer, planned.plan, allowed, backend.target.engine, in_half)
    return [_level(planned), *found]


def finer(context: Context, planned: Planned, widest: PrecisionPlan) -> list[PrecisionLevel]:
    """The levels past the widest, with doubled layers. FP16 is better, and training needs none."""
    recipe, target = context.job.recipe, context.backend.target
    if target.rules.fp16 or recipe.fine_tune:
        return []
    pins = plans.pinned(recipe, planned.quantizer)
    return list(precision.doublings(planned.quantizer, widest, pins, target.engine))


def narrower(context: Context, planned: Planned) -> list[PrecisionLevel]:
    """The levels with narrow or sparse weights, the narrowest first, and then its own."""
    quantizer, backend = planned.quantizer, context.backend
    pins = plans.pinned(context.job.recipe, quantizer)
    free = [layer for layer in quantizer.layers if layer not in pins]
    allowed = {(layer, 8) for layer in free}
    for bits in quantizer.rules.weight_bits:
        narrow = PrecisionPlan(weight_bits=dict.fromkeys(free, bits))
        allowed |= plans.accepted(narrow, quantizer, backend).weight_bits.items()
    found = precision.narrowings(quantizer, planned.plan, allowed, backend.target.engine)
    return [*reversed(list(found)), _level(planned)]


def mixed(context: Context, first: Quantized, plan: PrecisionPlan) -> Quantized:
    """Quantizes the graph of `first` by another plan."""
    assert first.planned
    planned = _without_idle_rescales(context, replace(first.planned, plan=plan))
    graph = _with_weights(context, first, planned)
    result = of_plan(context, planned, Checked(graph, first.steps))
    detail, simulated = (
        precision_in_words(result.precision),
        context.backend.simulated(result.graph),
    )
    step = context.model.probe.step("mix precisions", detail, simulated)
    return replace(result, steps=(*first.steps, step))


def _with_weights(context: Context, first: Quantized, planned: Planned) -> Graph:
    """Fits them. If that harmed the first build, only a new fit is tried, and it must do good."""
    assert first.planned
    quantizer, plan = planned.quantizer, planned.plan

    def unfitted() -> Graph:
        return with_biases_corrected(context, quantizer, quantizer.convert(plan))

    if not fits_weights(context, plan):
        return unfitted()
    if planned.fitter:
        fitter = _nearest_fitter(context, first, plan)
    else:
        fitter = fitter_for(context, quantizer, plan)
    if not first.planned.fit_harmed or plan.weight_bits or plan.sparse:
        return fit(context, fitter, quantizer, plan)
    if fitter is first.planned.fitter:
        return unfitted()
    return min(fit(context, fitter, quantizer, plan), unfitted(), key=context.model.steering.noise)


def _nearest_fitter(context: Context, first: Quantized, plan: PrecisionPlan) -> Fitter:
    """Large kernels keep a fitter's first weights, which suit only inputs about as noisy.

    So the first plan that is nearer to 16 bits than to 8 starts a fitter for all such plans.
    """
    assert first.planned and first.planned.fitter
    quantizer, start, fitter = first.planned.quantizer, first.planned.plan, first.planned.fitter
    if plan.wide == start.wide:
        return fitter
    most, own, least = (noise_of(quantizer, x) for x in (start, plan, _all_wide(context, first)))
    if own**2 > most * least:
        return fitter
    if quantizer not in _WIDE_FITTERS:
        _WIDE_FITTERS[quantizer] = fitter_for(context, quantizer, replace(plan, sparse=frozenset()))
    return _WIDE_FITTERS[quantizer]


def _all_wide(context: Context, first: Quantized) -> PrecisionPlan:
    """The plan that `w8a16` would build."""
    assert first.planned
    recipe = context.at("w8a16").job.recipe
    return plans.requested(recipe, first.planned.quantizer, context.backend)


def _level(planned: Planned) -> PrecisionLevel:
    return PrecisionLevel(planned.plan, noise_of(planned.quantizer, planned.plan))


def _without_idle_rescales(context: Context, planned: Planned) -> Planned:
    """At 16 bits most rescales can go, or be one product. Carries the plan to such a graph."""
    plain, plan = planned.plain, planned.plan
    if not plain:
        return planned
    origins, noise = _origins(planned.quantizer.graph, plain.graph), _level(planned).noise
    sets = plan.wide, plan.half, plan.narrow_inputs, plan.doubled
    wide, half, narrow, doubled = ({origins[node] for node in nodes} for nodes in sets)
    narrowed = {origins[x.inputs[0]] for x in plan.narrow_inputs}
    measured = plain.statistics, plain.sensitivity
    inside = frozenset(x for x in plain.rescaled if x.id in wide and x.id not in narrowed)
    needed = {x for x in inside if rescales.needed_at_16_bits(x, *measured)}
    products = frozenset(x for x in needed if rescales.can_be_a_product(x, *measured, noise))
    dropped = inside - needed
    if not dropped and not products:
        return planned
    lean = plan_equalised(context, plain, dropped, products)
    origins = _origins(lean.quantizer.graph, plain.graph)
    nodes = frozenset(node for node in lean.quantizer.nodes if origins[node] in wide)
    halves = frozenset(node for node in nodes if origins[node] in half)
    readers = frozenset(x for x in lean.quantizer.widening_layers if origins[x] in narrow)
    carried = replace(
        lean.plan, wide=nodes, wide_tensors=plan.wide_tensors, half=halves, narrow_inputs=readers
    )
    carried = plans.accepted(carried, lean.quantizer, context.backend)
    layers = (x for x in lean.quantizer.layers if origins[x] in doubled)
    return replace(lean, plan=replace(carried, doubled=carried.wide.intersection(layers)))


def _origins(equalised: Graph, plain: Graph) -> dict[Node, ValueId]:
    """The plain graph's value that each node computes. The steps of a rescale go with its last."""
    origins: dict[Node, ValueId] = {}
    for node in reversed(equalised.nodes):
        readers = () if node.id in plain.by_id else equalised.readers[node]
        origins[node] = origins[readers[0]] if readers else node.id
    return origins
