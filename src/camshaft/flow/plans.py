"""What precision the user asked for, as a plan that the target accepts, and back into words."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np

from camshaft.backends import Backend
from camshaft.errors import InputError, suggest
from camshaft.execute.deviation import NO_ERROR_DB
from camshaft.execute.parts import Part
from camshaft.flow.recipe import Recipe
from camshaft.ir import Graph, Node
from camshaft.quantize.divisions import BEYOND_8_BITS, divisions
from camshaft.quantize.precision import can_be_sparse, inner_layers
from camshaft.quantize.quantizer import PrecisionPlan, Quantizer
from camshaft.quantize.scales import HEADROOM
from camshaft.quantize.unlike import needing_16_bits
from camshaft.results import Precision, Sensitive
from camshaft.targets import Target

LARGEST_HALF = 65504.0


def check_request(recipe: Recipe, target: Target, graph: Graph) -> None:
    """Refuses at once what could only fail after the slow steps."""
    rules, wanted = target.rules, {recipe.precision, *recipe.layers.values()}
    if "fp16" in recipe.layers.values() and not (rules.wide_as_fp16 or mixes_fp16(recipe, target)):
        when = " while it is fine-tuned" if rules.fp16_regions else ""
        raise InputError(f"[layers]: {target.name} cannot mix FP16 with integers{when}. Use w8a16.")
    if "fp16" in wanted and not rules.fp16:
        raise InputError(f"{target.name} has no FP16. Use --precision w8a16 for the most accuracy.")
    if rules.wide_as_fp16 and any(name.endswith("a16") for name in wanted):
        raise InputError(
            f"{target.name} has no 16-bit integers. Use fp16, for the whole model or in [layers]."
        )
    if any(name.endswith("a16") for name in wanted) and 16 not in rules.activation_bits:
        raise InputError(f"{target.name} has no 16-bit activations. Use --precision w8a8.")
    changes_numbers = wanted - {"auto", "w8a8"} or recipe.sparsity or recipe.fine_tune
    if recipe.encodings and (changes_numbers or recipe.prune):
        raise InputError(
            "--encodings quantizes the model, and those numbers are kept. Leave it out to choose a "
            "precision, or to make the model sparse, prune it or fine-tune it."
        )
    if graph.quantized and changes_numbers:
        raise InputError(
            f"{recipe.model} is already quantized, and keeps its numbers. Give the float model to "
            "choose a precision, make it sparse or fine-tune it."
        )
    if graph.quantized and recipe.prune:
        raise InputError(f"{recipe.model} is already quantized. Give the float model to prune it.")
    if recipe.prune and recipe.calibration is None:
        raise InputError("Pruning needs samples to refit the model on. Add --calibration PATH.")
    if recipe.precision == "fp16" and (recipe.layers or recipe.sparsity or recipe.fine_tune):
        raise InputError(
            "An FP16 build takes no [layers], sparsity or fine-tuning. Leave them out."
        )
    names = sorted({name for node in graph.operations for name in node.sources})
    for pattern in recipe.layers:
        if not any(_matches(name, pattern) for name in names):
            raise InputError(
                f"[layers]: the model has no node '{pattern}'. {suggest(pattern, names[:2000])}"
            )


def mixes_fp16(recipe: Recipe, target: Target) -> bool:
    """Whether a plan may have nodes in FP16. Fine-tuning trains only integers."""
    return target.rules.fp16_regions and not recipe.fine_tune


def pinned(recipe: Recipe, quantizer: Quantizer) -> dict[Node, str]:
    """The precision of each node that the recipe names. Later lines win."""
    return {
        node: precision
        for pattern, precision in recipe.layers.items()
        for node in quantizer.nodes
        if any(_matches(name, pattern) for name in node.sources)
    }


def requested(
    recipe: Recipe, quantizer: Quantizer, backend: Backend, parts: Sequence[Part] = ()
) -> PrecisionPlan:
    inner, pins = inner_layers(quantizer), pinned(recipe, quantizer)
    wide = set(quantizer.nodes if recipe.precision == "w8a16" else ()) - pins.keys()
    if recipe.precision == "auto":
        wide |= (for_unlike_values(quantizer, parts) | _for_divisions(quantizer)) - pins.keys()
    if backend.target.rules.wide_as_fp16:  # what falls back runs in float anyway
        hosted = {x.id for x in backend.predicted_placement(quantizer.graph).on_host}
        wide |= {x for x in quantizer.nodes if x.id in hosted} - pins.keys()
    wide |= {node for node, name in pins.items() if name.endswith("16")}
    in_fp16 = {node for node, name in pins.items() if name == "fp16"}
    half = frozenset(in_fp16 if mixes_fp16(recipe, backend.target) else ())
    bits = dict.fromkeys(inner if recipe.precision == "w4a8" else (), 4)
    bits |= {x: 8 if x in in_fp16 else int(pins[x][1]) for x in quantizer.layers if x in pins}
    sparse = frozenset(filter(can_be_sparse, inner if recipe.sparsity else ())) - half
    plan = PrecisionPlan(quantizer.always_wide | wide, weight_bits=bits, sparse=sparse, half=half)
    return accepted(plan, quantizer, backend)


def for_unlike_values(quantizer: Quantizer, parts: Sequence[Part]) -> frozenset[Node]:
    """The nodes that work at 16 bits so that no value of an output hides behind a larger one."""
    if 16 not in quantizer.rules.activation_bits:
        return frozenset()
    return quantizer.node_set & needing_16_bits(quantizer.graph, parts)


def _for_divisions(quantizer: Quantizer) -> frozenset[Node]:
    if 16 not in quantizer.rules.activation_bits:
        return frozenset()
    return quantizer.node_set & divisions(quantizer.graph, quantizer.statistics, BEYOND_8_BITS)


def accepted(plan: PrecisionPlan, quantizer: Quantizer, backend: Backend) -> PrecisionPlan:
    """The plan, with fewer bits for each node that it would drive off the target, or overflow."""
    if plan.half:
        half = plan.half - _too_large_for_half(quantizer)
        forms = quantizer.convert(replace(plan, half=half), clip=False).quantized_of
        plan = replace(plan, half=frozenset(x for x in half if not backend.check_support(forms[x])))
    if not plan.wide and not plan.weight_bits:
        return plan
    usual, unusual = (
        quantizer.convert(each, clip=False).quantized_of for each in (PrecisionPlan(), plan)
    )
    lost = {
        x
        for x in quantizer.nodes
        if backend.check_support(unusual[x]) and not backend.check_support(usual[x])
    }
    bits = {node: bits for node, bits in plan.weight_bits.items() if node not in lost and bits < 8}
    return replace(plan, wide=plan.wide - lost, weight_bits=bits)


def _too_large_for_half(quantizer: Quantizer) -> set[Node]:
    """The nodes that make or read a value that FP16 cannot hold."""

    def reach(x: Node) -> float:
        if x in quantizer.statistics:
            return HEADROOM * max(map(abs, quantizer.statistics[x].bounds))
        return float(np.abs(x.value[np.isfinite(x.value)]).max(initial=0)) if x.constant else 0

    return {x for x in quantizer.nodes if max(map(reach, (x, *x.inputs))) > LARGEST_HALF}


def describe(plan: PrecisionPlan, quantizer: Quantizer, asked: str) -> Precision:
    bits = {node.name: bits for node, bits in plan.weight_bits.items() if bits < 8}
    mixed = asked == "auto" and (plan.wide or bits)
    return Precision(
        name="mixed" if mixed else "w8a8" if asked == "auto" else asked,
        wide_tensors=_names(plan.wide_tensors),
        wide_nodes=_names(node for node in quantizer.nodes if node in plan.wide),
        fp16_nodes=_names(node for node in quantizer.nodes if node in plan.half),
        doubled=_names(node for node in quantizer.layers if node in plan.doubled),
        weight_bits=bits,
        sparse=_names(node for node in quantizer.layers if node in plan.sparse),
    )


def sensitivities(quantizer: Quantizer) -> tuple[Sensitive, ...]:
    """The most harmful first."""
    rows = [(group[0], "activation", x.noise, x.method) for group, x in quantizer.tensors.items()]
    rows += [(layer, "weights", quantizer.weight_noise(layer, 8), "") for layer in quantizer.layers]
    total = sum(noise for _, _, noise, _ in rows)
    return tuple(
        Sensitive(
            node=node.name,
            merged=node.sources[1:],
            op=node.op.label,
            kind="weights" if kind == "weights" else "activation",
            share=noise / total,
            snr_db=min(-10 * np.log10(noise), NO_ERROR_DB),
            range_method=method or None,
        )
        for node, kind, noise, method in sorted(rows, key=lambda row: -row[2])
        if noise > 0
    )


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def _names(nodes: Iterable[Node]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(node.name for node in nodes))
